// A daemon in the test's own process, on the fake runtime. Its store, broker, snapshots and API are the real ones.
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { request } from 'node:https';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { deserialize } from 'node:v8';
import { pino } from 'pino';
import { afterAll, afterEach, beforeAll } from 'vitest';
import { Transport } from '../../clients/sdk/transport.ts';
import { openDatabase } from '../../core/database.ts';
import { startDaemon } from '../../orchestrator/daemon.ts';
import { freePorts } from './conda.ts';
import { FakeHost } from './fake-runtime.ts';
import { createTestHome } from './home.ts';
import { POLICY, World } from './world.ts';

/** A guest keeps the first of these only in its memory, and the second on its disk. */
const [IN_MEMORY, ON_DISK] = ['/dev/shm/note', '/home/user/note'];

export class Service extends World {
  host = new FakeHost();
  home = createTestHome();
  api = new Transport(this.home.apiSocket);
  /** These are the daemon's warnings and errors. */
  logged = [];
  #daemon;

  /** The API also listens at `url`, for callers with tokens. */
  async open(config = {}) {
    this.url = `http://127.0.0.1:${(await freePorts(1))[0]}`;
    this.configure(config);
    await this.start();
    await this.api.call('PUT', '/v1/secrets/api-key', { json: { value: this.secret } });
    await this.api.call('POST', '/v1/policies', { json: { text: POLICY } });
    return this;
  }

  configure(config) {
    const api = { listen: new URL(this.url).host };
    this.home.write('config.yaml', { pool: { size: 0 }, broker: { workers: 1 }, api, ...config });
  }

  async start() {
    const log = pino({ level: 'warn' }, { write: (line) => this.logged.push(JSON.parse(line)) });
    this.#daemon ??= await startDaemon(this.home, { log, runtime: this.host.open });
  }

  async stop() {
    await this.#daemon?.stop();
    this.#daemon = undefined;
  }

  /** Runs `meanwhile` while there is no daemon. */
  async restart(meanwhile = () => {}) {
    await this.stop();
    await meanwhile();
    await this.start();
  }

  /** Changes a sandbox's record behind the daemon's back, as a crash in mid-operation would have left it. */
  async amend(id, changes) {
    const database = openDatabase(this.home);
    const update = database.updateTable('sandboxes').set(changes).where('id', '=', id);
    await update.execute().finally(() => database.destroy());
  }

  /** Gives a client of the TCP port that holds a new token. */
  async client(claims) {
    const { token } = await this.api.call('POST', '/v1/tokens', { json: { name: 'test', ...claims } });
    return new Transport({ url: new URL(this.url), token, ca: undefined });
  }

  /** Writes the text to both of the guest's notes. */
  async note(id, note) {
    for (const path of [IN_MEMORY, ON_DISK])
      await this.api.call('PUT', `/v1/sandboxes/${id}/files/content?path=${path}`, { bytes: Readable.from([note]) });
  }

  /** Gives the note in memory and the one on disk. A missing one is null. */
  async notes(id) {
    const read = async (path) => {
      const { exitCode, stdout } = await this.exec(id, ['cat', path]);
      return exitCode === 0 ? stdout : null;
    };
    return [await read(IN_MEMORY), await read(ON_DISK)];
  }

  /**
   * Sends an HTTPS request as the sandbox's guest would, given `host.hasTraffic`. The broker's certificate is not checked.
   * Another tenant's sandbox needs its `machine`.
   */
  async fetchAs(id, url, { method = 'GET', headers = {}, body = '', machine = undefined } = {}) {
    const { address } = this.host.guests.get(machine ?? (await this.get(id)).machine);
    const { host, hostname, pathname, search } = new URL(url);
    const place = { host: address, servername: hostname, path: pathname + search };
    const sent = request({ ...place, method, headers: { host, ...headers }, agent: false, rejectUnauthorized: false });
    const [reply] = await once(sent.end(body), 'response');
    return { status: reply.statusCode, body: await text(reply) };
  }

  /** Gives the terminals of a running sandbox as its guest has them, without a call that the daemon would see. */
  async terminals(id) {
    const { processes } = deserialize(this.host.guests.get((await this.get(id)).machine).agent.saveMemory());
    return processes
      .filter(({ spec }) => spec.pty)
      .map(({ spec: { id: process, pty }, chunks, exitCode }) => ({
        ...pty,
        process,
        exitCode,
        output: chunks.map(({ data }) => data).join(''),
      }));
  }

  remove(id) {
    return this.api.call('DELETE', `/v1/sandboxes/${id}`);
  }

  /** Gives the actions that the audit log has for a sandbox. */
  async actions(id) {
    const { entries } = await this.api.call('GET', `/v1/audit?sandbox=${id}&kinds=lifecycle,admin`);
    return entries.toSorted((a, b) => a.time.localeCompare(b.time)).map(({ action }) => action);
  }

  /** Gives every guest and folder that sandboxes have here. */
  remains() {
    const snapshots = readdirSync(this.home.root).includes('snapshots') ? join(this.home.root, 'snapshots') : undefined;
    const tenants = snapshots ? readdirSync(snapshots) : [];
    return {
      guests: [...this.host.guests.keys()].toSorted(),
      machines: this.machines().toSorted(),
      snapshots: tenants.flatMap((tenant) => readdirSync(join(snapshots, tenant))),
    };
  }

  async removeAll() {
    for (const { id } of await this.list()) await this.remove(id);
  }

  async close() {
    await this.stop();
    this.host.reboot();
    this.home.remove();
  }
}

export const NOTHING = { guests: [], machines: [], snapshots: [] };

/** One daemon for the whole file. Each test starts with a sound runtime and no sandboxes. */
export function useService(config) {
  const service = new Service();
  beforeAll(async () => void (await service.open(config)));
  afterEach(async () => {
    service.host.mend();
    await service.start();
    await service.removeAll();
  });
  afterAll(() => service.close());
  return service;
}
