// One pool closes and the next takes over, with listeners on loopback in place of a guest's.
import { createSocket } from 'node:dgram';
import { Resolver } from 'node:dns/promises';
import { once } from 'node:events';
import { closeSync, cpSync, readFileSync } from 'node:fs';
import type { ServerResponse } from 'node:http';
import { connect as connectHttp2 } from 'node:http2';
import { Agent, get } from 'node:https';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectTls } from 'node:tls';
import { pino } from 'pino';
import { afterEach, beforeEach, expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { Authority } from '../../broker/authority.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { SYNTHETIC_ADDRESS } from '../../broker/proxy/dns/answer.ts';
import { takeDescriptor } from '../../broker/workers/descriptors.ts';
import { holdSockets, InheritedSockets } from '../../broker/workers/held-sockets.ts';
import { BrokerPool } from '../../broker/workers/pool.ts';
import { loadConfig } from '../../core/config.ts';
import { type Database, openDatabase } from '../../core/database.ts';
import { readArgv } from '../../core/processes.ts';
import { eventually } from '../support/eventually.ts';
import { createTestHome, type TestHome } from '../support/home.ts';
import { type Origin, startOrigin } from '../support/origin.ts';
import { PATIENTLY } from '../support/stage.ts';

const HOST = 'api.example.test';
const SILENT = pino({ level: 'silent' });

let origin: Origin;
let home: TestHome;
let database: Database;
let authority: Authority;
let pool: BrokerPool;
let ca: string;
let ports: { tcp: number; dns: number };
let logged: { msg: string; requestsCut?: number }[];
/** The origin's replies to /slow, which a test ends itself. */
let slow: ServerResponse[];

async function openSockets() {
  const tcp = createServer().listen(0, '127.0.0.1');
  const dns = createSocket('udp4').bind(0, '127.0.0.1');
  await Promise.all([once(tcp, 'listening'), once(dns, 'listening')]);
  ports = { tcp: tcp.address().port, dns: dns.address().port };
  return { tcp, dns };
}

async function startPool(machine = 'vm-one') {
  const log = pino({}, { write: (line) => logged.push(JSON.parse(line)) });
  pool = await BrokerPool.start({ home, config: loadConfig(home), authority, log });
  const closeUnclaimed = pool.inheritSockets();
  const policy = () =>
    parsePolicy(stringify({ name: 'p', rules: [{ allow: `https://${HOST}:${ports?.tcp ?? 1}/**` }] }), 'p');
  await pool.attach({ sandbox: 'one', tenant: 'default', vmm: 'qemu', policy: policy(), machine, openSockets });
  await pool.setPolicy('one', policy());
  closeUnclaimed();
}

beforeEach(async () => {
  [logged, slow] = [[], []];
  origin = await startOrigin({ handler: ({ url }, reply) => (url === '/slow' ? slow.push(reply) : reply.end('ok')) });
  home = createTestHome({ upstream: { hosts: { [HOST]: origin.address }, ca: 'o.pem' }, broker: { workers: 1 } });
  home.write('o.pem', origin.ca);
  database = openDatabase(home);
  authority = await Authority.open({ home, config: loadConfig(home), database });
  ca = await authority.caCertificate('default');
  await startPool();
});

afterEach(async () => {
  await pool.close();
  const left = new InheritedSockets();
  left.collect(home.root, SILENT);
  left.close();
  await database.destroy();
  await origin.close();
  home.remove();
});

const tlsOptions = () => ({ host: '127.0.0.1', port: ports.tcp, servername: HOST, ca });
const holderPid = () => JSON.parse(readFileSync(join(home.root, 'held-sockets.json'), 'utf8')).pid;
const requestsCut = () => logged.findLast(({ msg }) => msg === 'the broker has stopped')?.requestsCut;

async function call(path: string, agent = new Agent()) {
  const [reply] = await once(
    get({ ...tlsOptions(), path, agent, headers: { host: `${HOST}:${ports.tcp}` } }),
    'response',
  );
  return { connection: reply.headers.connection, body: await text(reply) };
}

function openSession() {
  const createConnection = () => connectTls({ ...tlsOptions(), ALPNProtocols: ['h2'] });
  return connectHttp2(`https://${HOST}:${ports.tcp}`, { createConnection });
}

function lookUp() {
  const resolver = new Resolver({ timeout: 60_000, tries: 1 });
  resolver.setServers([`127.0.0.1:${ports.dns}`]);
  return resolver.resolve4(HOST);
}

test('requests in flight finish, lookups go on meanwhile, and new connections wait for the next pool', async () => {
  const session = openSession();
  const inFlight = [call('/slow', new Agent({ keepAlive: true })), text(session.request({ ':path': '/slow' }))];
  await expect.poll(() => slow.length, PATIENTLY).toBe(2);
  const closed = pool.close();
  await once(session, 'goaway');
  const waiting = call('/during');
  expect(await lookUp()).toEqual([SYNTHETIC_ADDRESS]);
  for (const reply of slow) reply.end('late');
  expect(await Promise.all(inFlight)).toEqual([{ connection: 'close', body: 'late' }, 'late']);
  await closed;
  expect([requestsCut(), origin.requests.length]).toEqual([0, 2]);

  const [holder, later] = [holderPid(), Promise.all([waiting, call('/between'), lookUp()])];
  await startPool();
  expect(await later).toMatchObject([{ body: 'ok' }, { body: 'ok' }, [SYNTHETIC_ADDRESS]]);
  await expect.poll(() => readArgv(holder), PATIENTLY).toEqual([]);
});

test('a client that keeps its connections busy loses no request', async () => {
  const agent = new Agent({ keepAlive: true });
  let session = openSession();
  let isOver = false;
  const repeat = async (action: () => Promise<unknown>) => {
    while (!isOver) await action().then(() => sleep(5));
  };
  const clients = Promise.all([
    repeat(async () => expect((await call('/', agent)).body).toBe('ok')),
    repeat(async () => {
      if (session.closed) session = openSession();
      expect(await text(session.request({ ':path': '/' }))).toBe('ok');
    }),
  ]);
  for (let restart = 0; restart < 3; restart++) {
    const seen = origin.requests.length;
    await Promise.race([clients, eventually(() => expect(origin.requests.length).toBeGreaterThan(seen + 20))]);
    await pool.close();
    expect(requestsCut()).toBe(0);
    await startPool();
  }
  isOver = true;
  await clients;
  agent.destroy();
  session.close();
  expect((await home.auditEntries()).filter(({ status }) => status !== 200)).toEqual([]);
});

test('idle connections are closed, and do not keep the pool until its deadline', async () => {
  const session = openSession();
  await Promise.all([call('/', new Agent({ keepAlive: true })), text(session.request({ ':path': '/' }))]);
  const goaway = once(session, 'goaway');
  // Timers fire in the order of their deadlines, so this one comes first if the pool waits for its own.
  const tooLate = sleep(9900, 'waited', { ref: false });
  expect(await Promise.race([pool.close(), tooLate])).toBeUndefined();
  expect((await goaway)[0]).toBe(0);
});

test('a stream is cut at the deadline, counted and recorded', async () => {
  const stream = call('/slow').catch((error) => error.code);
  await expect.poll(() => slow.length, PATIENTLY).toBe(1);
  slow[0].write('data: 1\n\n');
  await pool.close();
  expect([await stream, requestsCut()]).toEqual(['ECONNRESET', 1]);
  expect(await home.auditEntries()).toMatchObject([{ path: '/slow', error: 'connection_closed' }]);
});

test("another machine does not get a machine's connections, even for the same sandbox", async () => {
  await pool.close();
  const waiting = call('/').catch((error) => error.code);
  await startPool('vm-two');
  expect([await waiting, origin.requests]).toEqual(['ECONNRESET', []]);
});

test("a copy of the data directory leaves the original's sockets alone", async () => {
  await pool.close();
  const copy = createTestHome();
  onTestFinished(() => copy.remove());
  cpSync(join(home.root, 'held-sockets.json'), join(copy.root, 'held-sockets.json'));
  const inherited = new InheritedSockets();
  inherited.collect(copy.root, SILENT);
  expect(inherited.claim('vm-one')).toBeUndefined();
  const waiting = call('/');
  await startPool();
  expect((await waiting).body).toBe('ok');
});

test('if no daemon comes, the holder ends and connections are refused', async () => {
  await pool.detach('one');
  const opened = await openSockets();
  const [tcp, dns] = [takeDescriptor(opened.tcp), takeDescriptor(opened.dns)];
  await holdSockets(home.root, [{ machine: 'vm-one', tcp, dns }], 200);
  const waiting = once(connect(ports.tcp, '127.0.0.1').resume(), 'error');
  await new Promise(setImmediate);
  for (const fd of [tcp, dns]) closeSync(fd);
  expect(await waiting).toMatchObject([{ code: 'ECONNRESET' }]);
  expect(await once(connect(ports.tcp, '127.0.0.1'), 'error')).toMatchObject([{ code: 'ECONNREFUSED' }]);
  expect(readArgv(holderPid())).toEqual([]);
});
