// Starts the origin, the clients and every side. The proxies have one core, and all else has another.
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { createIntermediate, createLeaf, createRoot } from '../../../broker/pki/certificates.ts';
import { freePorts } from '../../support/conda.ts';
import { createTestHome } from '../../support/home.ts';
import { percentile } from '../measure.ts';
import { MODEL_HOST, startOrigin } from './nginx.ts';
import { checkAudit, startOutkey } from './outkey.ts';
import { PEERS } from './peers.ts';
import { Programs } from './programs.ts';

export class Stage {
  home = createTestHome();
  folder = this.home.root;
  programs = new Programs(this.folder);
  key = `sk_live_${randomBytes(24).toString('hex')}`;
  /** By name. Outkey is the first. */
  sides = {};
  #clients;
  #brokered = 0;

  constructor(nginxPath, [load, proxy]) {
    this.nginxPath = nginxPath;
    this.cores = { load, proxy };
  }

  async open(peers = PEERS) {
    const root = await createRoot('Benchmark');
    // A chain as long as Outkey's, since the client pays for each link.
    const leaf = await createLeaf(await createIntermediate(root), ['localhost', MODEL_HOST]);
    const texts = { ca: root.cert, caKey: root.key, cert: leaf.cert, key: leaf.key, identity: leaf.key + leaf.cert };
    this.files = Object.fromEntries(
      Object.entries(texts).map(([use, pem]) => [use, this.home.write(`${use}.crt`, pem)]),
    );
    [this.originPort] = await freePorts(1);
    await startOrigin(this);

    const load = [process.execPath, join(import.meta.dirname, 'load.js')];
    this.#clients = {
      main: this.programs.start('client', this.cores.load, load, { ipc: true }),
      // It yields its core at once, so that the quiet sandbox waits for the broker alone.
      flood: this.programs.start('flood', this.cores.load, ['chrt', '--idle', 0, ...load], { ipc: true }),
    };

    ({ busy: this.sides.Outkey, quiet: this.quiet, unlimited: this.unlimited } = await startOutkey(this));
    const common = { host: `localhost:${this.originPort}`, ca: root.cert, placeholder: this.quiet.placeholder };
    this.direct = { ...common, port: this.originPort, placeholder: this.key };
    for (const [name, { start, missing }] of Object.entries(peers)) {
      if (missing) continue;
      const [port] = await freePorts(1);
      this.sides[name] = { ...common, port, program: await start(this, port) };
    }
  }

  /** Loads one side, and gives its figures. */
  async load({ program, ...side }, { client = 'main', check, ...job }) {
    await this.#clients[client].ask({ path: '/v1/small', ...side, ...job });
    const before = program?.cpuUs();
    const { latenciesMs, bytes, seconds, tail } = await this.#clients[client].ask('begin');
    const requests = latenciesMs.length;
    // Each connection was opened with a request of its own.
    if (program === this.quiet.program) this.#brokered += requests + job.connections;
    check?.(tail);
    return {
      perSecond: requests / seconds,
      megabytesPerSecond: bytes / 1e6 / seconds,
      p50: percentile(latenciesMs, 0.5),
      p99: percentile(latenciesMs, 0.99),
      cpuUs: program ? (program.cpuUs() - before) / requests : 0,
    };
  }

  async checkAudit() {
    await this.programs.stop();
    await checkAudit(this.home, this.#brokered);
  }

  async close() {
    await this.programs.stop();
    this.home.remove();
  }
}
