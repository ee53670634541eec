// A whole installation: a home, its daemon, a secret, a policy and the API that the policy allows.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { Transport } from '../../clients/sdk/transport.ts';
import { killProcess, readArgv } from '../../core/processes.ts';
import { eventually } from './eventually.ts';
import { createTestHome } from './home.ts';
import { startOrigin } from './origin.ts';
import { childrenOf, folderOf, listProcesses, mountsOf } from './processes.ts';

/** vitest.config.js chooses Firecracker on a host that has KVM. */
export const VMM = process.env.OUTKEY_TEST_VMM ?? 'qemu';

/** After this command, a guest reads its files from its disk. Under gVisor it always does. */
export const DROP_CACHES = VMM === 'gvisor' ? 'true' : 'echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null';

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

  /** There is no warm pool unless `config` asks for one. `prepare` runs before anything is in the home. */
  async open(config = {}, prepare = () => {}) {
    this.origin = await startOrigin();
    this.home = createTestHome();
    prepare(this.home);
    this.configure(config);
    this.home.write('origin.pem', this.origin.ca);
    this.policy = this.home.write('agent.yaml', POLICY);
    this.api = new Transport(this.home.apiSocket);
    await this.cli(['secret', 'set', 'api-key'], `${this.secret}\n`);
    await this.cli(['policy', 'apply', this.policy]);
    await this.cli(['ls']);
    return this;
  }

  /** The next daemon reads it. */
  configure(config) {
    const hosts = { 'api.example.test': this.origin.address, ...config.upstream?.hosts };
    this.home.write('config.yaml', {
      vmm: VMM,
      pool: { size: 0 },
      ...config,
      upstream: { hosts, ca: ['origin.pem', ...(config.upstream?.ca ?? [])] },
    });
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

  /** Posts to a route of a sandbox, such as `pause`. */
  post(id, action, json = {}) {
    return this.api.call('POST', `/v1/sandboxes/${id}/${action}`, { json });
  }

  async branch(id, count = 1) {
    return (await this.post(id, 'branch', { count })).sandboxes.map((child) => child.id);
  }

  get(id) {
    return this.api.call('GET', `/v1/sandboxes/${id}`);
  }

  async checkpoints(id) {
    return (await this.api.call('GET', `/v1/sandboxes/${id}/checkpoints`)).checkpoints;
  }

  /** Gives a guest a value that only one process's memory holds, and no file. */
  async remember(id, value) {
    const keeper = 'while :; do echo "$VALUE" >/dev/shm/ask; read -r _ </dev/shm/done; done';
    await this.sh(id, `mkfifo /dev/shm/{ask,done}; (${keeper}) >/dev/null &`, { env: { VALUE: value } });
  }

  recall(id) {
    return this.sh(id, 'read -r value </dev/shm/ask; echo >/dev/shm/done; echo "$value"');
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
    await eventually(() =>
      assert.deepEqual(
        workers.flatMap((worker) => readArgv(worker.pid)),
        [],
      ),
    );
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
    // The jailer leaves no parent, but its mount names the home.
    const firecrackers = listProcesses().filter(
      ({ pid, argv }) => argv[0] === '/firecracker' && mountsOf(pid).includes(basename(this.home.root)),
    );
    // gVisor's kernel names no path, but its keeper works in the machine's folder.
    const keepers = listProcesses().filter(({ argv }) => argv[0] === 'tail');
    const kernels = listProcesses().flatMap(({ pid, argv }) => {
      const folder = argv[0] === 'runsc-sandbox' && `${this.home.root}/machines/${argv.at(-1)}`;
      const keeper = folder && keepers.find((each) => folderOf(each.pid) === folder);
      return keeper ? { pid, machine: argv.at(-1), keeper: keeper.pid } : [];
    });
    const microVms = [...childrenOf(...jails.map(({ pid }) => pid)), ...firecrackers];
    return [
      ...microVms.map(({ pid, argv }) => ({ pid, machine: argv.find((word) => word.startsWith('vm-')) })),
      ...kernels,
    ];
  }

  /** The VMM of a running sandbox. */
  async vmmOf(id) {
    const { machine } = await this.get(id);
    return this.vmms().find((vmm) => vmm.machine === machine);
  }

  async removeAll() {
    await this.cli(['ls']);
    for (const { id } of await this.list())
      await this.api.call('DELETE', `/v1/sandboxes/${id}?force=true`).catch(() => {});
  }

  /** `release` runs just before the home is removed. */
  async close(release = () => {}) {
    try {
      await this.removeAll();
      await this.cli(['down']);
    } finally {
      for (const { pid, machine } of this.vmms()) await killProcess(pid, machine);
      await this.origin.close();
      release();
      this.home.remove();
    }
  }
}
