// A Nomad agent that is both server and client, and calls no outside address.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { condaProgram } from '../support/conda.ts';
import { eventually } from '../support/eventually.ts';
import { finish } from '../support/home.ts';

const JOB = join(import.meta.dirname, '../../deploy/outkey.nomad.hcl');
const CLOUDS = ['env_aws', 'env_gce', 'env_azure', 'env_digitalocean', 'consul', 'vault'];

export async function startNomad() {
  const binary = condaProgram('nomad').install();
  const folder = mkdtempSync(join(tmpdir(), 'outkey-nomad-'));
  const config = {
    data_dir: folder,
    bind_addr: '127.0.0.1',
    advertise: { http: '127.0.0.1', rpc: '127.0.0.1', serf: '127.0.0.1' },
    disable_update_check: true,
    consul: { auto_advertise: false, server_auto_join: false, client_auto_join: false },
    server: { enabled: true, bootstrap_expect: 1 },
    client: {
      ...{ enabled: true, network_interface: 'lo', cpu_total_compute: 10_000, meta: { outkey: 'true' } },
      ...{ alloc_mounts_dir: join(folder, 'mounts'), gc_disk_usage_threshold: 100 },
      options: { 'fingerprint.denylist': CLOUDS.join(), 'driver.allowlist': 'raw_exec' },
    },
  };
  writeFileSync(join(folder, 'agent.json'), JSON.stringify(config));
  writeFileSync(join(folder, 'driver.hcl'), 'plugin "raw_exec" {\n  config {\n    enabled = true\n  }\n}\n');
  const env = { PATH: process.env.PATH, HOME: folder, NOMAD_ADDR: 'http://127.0.0.1:4646' };
  const files = ['agent.json', 'driver.hcl'].map((name) => `-config=${join(folder, name)}`);
  // Its mounts end with it.
  const agent = spawn('unshare', ['--mount', binary, 'agent', ...files], { env, stdio: 'ignore' });

  async function nomad(...args) {
    const { code, stdout, stderr } = await finish(spawn(binary, args, { env }));
    if (code !== 0) throw new Error(`nomad ${args[0]} ${args[1]}: ${stderr}${stdout}`);
    return stdout;
  }
  const allocations = async (name) => JSON.parse(await nomad('job', 'allocs', '-json', name));
  await eventually(async () => assert.match(await nomad('node', 'status'), /ready/));

  return {
    /** Runs the job that is shipped. */
    async run(variables, secrets) {
      const pairs = Object.entries(secrets).map(([name, value]) => `${name}=${value}`);
      await nomad('var', 'put', '-force', `nomad/jobs/${variables.name}`, ...pairs);
      const file = join(folder, `${variables.name}.json`);
      writeFileSync(file, JSON.stringify(variables));
      await nomad('job', 'run', '-detach', `-var-file=${file}`, JOB);
    },
    async restart(name) {
      const running = (await allocations(name)).find(({ ClientStatus }) => ClientStatus === 'running');
      await nomad('alloc', 'restart', running.ID);
    },
    async stop(name) {
      await nomad('job', 'stop', '-detach', name);
      const isOver = ({ ClientStatus }) => ['complete', 'failed'].includes(ClientStatus);
      await eventually(async () => assert((await allocations(name)).every(isOver)));
    },
    /** What the daemons have written to stderr. */
    logs: () =>
      readdirSync(join(folder, 'alloc')).flatMap((id) => {
        const logs = join(folder, 'alloc', id, 'alloc/logs');
        return readdirSync(logs).flatMap((name) =>
          /^daemon.stderr.\d/.test(name) ? readFileSync(join(logs, name), 'utf8') : [],
        );
      }),
    async close() {
      if (agent.kill('SIGINT')) await once(agent, 'exit');
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
