// pgbench through the broker, beside two relays in Node. The client speaks no TLS to any of the three.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { Cgroups, joining } from '../../core/cgroups.ts';
import { setSecret } from '../support/broker.ts';
import { freePorts } from '../support/conda.ts';
import { createTestHome } from '../support/home.ts';
import { CREDENTIAL, DB, startClient, startDatabase } from '../support/postgres-stage.ts';
import { interleave } from './measure.ts';
import { allowedCores, Programs } from './proxy/programs.ts';

const PASSWORD = 'bench-Zx81mQv7Lr0a';
const ROUNDS = 5;
const GROUP = `bench-relays-${process.pid}`;
/** Short reads are the worst case for a proxy, since the server does next to nothing. */
const LOAD = ['--select-only', '--no-vacuum', '--client=8', '--transactions=2000'];

export async function* postgres() {
  const isRoot = process.getuid() === 0;
  const cgroups = isRoot ? await Cgroups.open({ isSupervised: false, parent: 'outkey-workers' }) : undefined;
  const database = await startDatabase('127.0.0.1');
  const home = createTestHome({
    upstream: { hosts: { '127.0.0.1': database.address }, ca: 'ca.pem' },
    broker: { workers: 1 },
  });
  const programs = new Programs(home.root);
  try {
    await database.query(`alter role agent password '${PASSWORD}'`);
    await pgbench(database.port, PASSWORD, ['--initialize']);
    home.write('ca.pem', database.ca);
    await setSecret(home, 'db-password', PASSWORD);
    const [port, plainPort, securePort] = await freePorts(3);
    const start = (name, prefix = []) => {
      const command = [...prefix, process.execPath, join(import.meta.dirname, `proxy/${name}.js`)];
      return programs.start(name, allowedCores()[0], command, { env: { OUTKEY_HOME: home.root }, ipc: true });
    };
    await cgroups?.create(GROUP, { cores: 1, memoryBytes: 2 ** 30, threads: 128 });
    // The scheduler shares a core between groups first, so a relay is kept apart from pgbench as a worker is.
    const asWorker = joining(cgroups?.procsFiles(GROUP) ?? [], ['setsid']);
    const broker = start('broker');
    const [plain, secure] = [start('postgres-relay', asWorker), start('postgres-relay', asWorker)];
    const rules = [{ allow: `postgres://127.0.0.1:${port}/app`, credential: 'db' }];
    const policies = { bench: stringify({ credentials: { db: CREDENTIAL }, rules }) };
    const { env } = await broker.ask({ cli: home.program, ports: { bench: port }, policies });
    await plain.ask({ port: plainPort, serverPort: database.port });
    await secure.ask({ port: securePort, serverPort: database.port, ca: database.ca, servername: DB });

    const sides = {
      outkey: () => measure(broker, port, env.PGPASSWORD),
      plain: () => measure(plain, plainPort, PASSWORD),
      secure: () => measure(secure, securePort, PASSWORD),
    };
    await interleave(1, sides);
    const found = await interleave(ROUNDS, sides);
    for (const [side, beside] of [
      ['plain', 'a TCP relay, with no TLS'],
      ['secure', 'a relay with TLS to the server'],
    ]) {
      const figures = (name) => ({ value: found.outkey[name], baseline: found[side][name], beside });
      yield { measure: 'pgbench, select only, 8 clients', unit: 'tps', ...figures('tps'), minRatio: 0.9 };
      yield { measure: "pgbench, the proxy's CPU for a transaction", unit: 'µs', ...figures('cpuUs') };
    }
  } finally {
    await programs.stop();
    await cgroups?.remove(GROUP);
    await database.close();
    home.remove();
  }
}

async function measure(proxy, port, password) {
  const before = proxy.cpuUs();
  const report = await pgbench(port, password, LOAD);
  const count = Number(/actually processed: (\d+)/.exec(report)[1]);
  return { tps: Number(/tps = ([\d.]+)/.exec(report)[1]), cpuUs: (proxy.cpuUs() - before) / count };
}

async function pgbench(port, password, args) {
  const target = `host=127.0.0.1 port=${port} user=agent dbname=app sslmode=disable`;
  const { code, stdout, stderr } = await startClient('pgbench', [...args, target], { PGPASSWORD: password }).result;
  assert.equal(code, 0, stderr);
  return stdout;
}
