// A whole installation: a home, its daemon, a secret, a policy and the API that the policy allows.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Transport } from '../../clients/sdk/transport.ts';
import { killProcess, listProcesses } from '../../orchestrator/host/processes.ts';
import { eventually } from './eventually.ts';
import { createTestHome } from './home.ts';
import { startOrigin } from './origin.ts';

export const POLICY = `version: 1
name: agent
credentials:
  api: { secret: api-key, env: API_KEY, inject: bearer }
rules:
  - allow: GET,POST https://api.example.test/v1/**
    credential: api
`;

export class World {
  secret = `sk_live_${randomBytes(16).toString('hex')}`;

  async open(config = {}) {
    this.origin = await startOrigin();
    const hosts = { 'api.example.test': this.origin.address, ...config.upstream?.hosts };
    this.home = createTestHome({ vmm: 'qemu', ...config, upstream: { hosts, ca: ['origin.pem'] } });
    this.home.write('origin.pem', this.origin.ca);
    this.policy = this.home.write('agent.yaml', POLICY);
    this.api = new Transport(this.home.apiSocket);
    await this.cli(['secret', 'set', 'api-key'], `${this.secret}\n`);
    await this.cli(['policy', 'apply', this.policy]);
    await this.cli(['ls']);
    return this;
  }

  /** Runs a command of the CLI that must succeed, and returns its stdout without the final newline. */
  async cli(args, stdin) {
    const { code, stdout, stderr } = await this.home.run(args, { stdin });
    if (code !== 0) throw new Error(`outkey ${args.join(' ')} exited with ${code}: ${stderr}`);
    return stdout.trimEnd();
  }

  async create(json = {}) {
    return (await this.api.call('POST', '/v1/sandboxes', { json: { policy: 'agent', ...json } })).id;
  }

  exec(id, command, options = {}) {
    return this.api.call('POST', `/v1/sandboxes/${id}/exec`, { json: { command, ...options } });
  }

  /** Runs a script that must succeed, and returns its stdout without the final newline. */
  async sh(id, script, options) {
    const { exitCode, stdout, stderr } = await this.exec(id, ['bash', '-ec', script], options);
    if (exitCode !== 0) throw new Error(`${script} exited with ${exitCode}: ${stderr}`);
    return stdout.trimEnd();
  }

  async list() {
    return (await this.api.call('GET', '/v1/sandboxes')).sandboxes;
  }

  async daemonPid() {
    return (await this.api.call('GET', '/healthz')).pid;
  }

  async killDaemon() {
    const pid = await this.daemonPid();
    const workers = childrenOf(pid).filter(({ argv }) => argv[0] === process.execPath);
    await killProcess(pid, 'serve');
    await eventually(() => assert.deepEqual(workers.filter(isAlive), []));
  }

  /** The folders of this home's VMs. */
  machines() {
    const directory = join(this.home.root, 'machines');
    return existsSync(directory) ? readdirSync(directory) : [];
  }

  /** The VMM processes that have this home's files, whether or not their folder is still there. */
  vmms() {
    const jails = listProcesses().filter(({ argv }) =>
      argv.some((word) => word.startsWith(`${this.home.root}/machines/`)),
    );
    return jails
      .flatMap(({ pid }) => childrenOf(pid))
      .map(({ pid, argv }) => ({ pid, machine: argv.find((word) => word.startsWith('vm-')) }));
  }

  /** The VMM of a running sandbox. */
  async vmmOf(id) {
    const { machine } = await this.api.call('GET', `/v1/sandboxes/${id}`);
    return this.vmms().find((vmm) => vmm.machine === machine);
  }

  async removeAll() {
    await this.cli(['ls']);
    for (const { id } of await this.list()) await this.api.call('DELETE', `/v1/sandboxes/${id}`).catch(() => {});
  }

  async close() {
    try {
      await this.removeAll();
      await this.cli(['down']);
    } finally {
      for (const { pid, machine } of this.vmms()) await killProcess(pid, machine);
      await this.origin.close();
      this.home.remove();
    }
  }
}

export function childrenOf(parent) {
  return listProcesses().filter(({ pid, argv }) => argv.length > 0 && parentOf(pid) === parent);
}

function parentOf(pid) {
  try {
    return Number(readFileSync(`/proc/${pid}/status`, 'utf8').match(/^PPid:\s*(\d+)/m)[1]);
  } catch {
    return undefined;
  }
}

function isAlive({ pid }) {
  return listProcesses().some((found) => found.pid === pid && found.argv.length > 0);
}
