import { freePorts } from './conda.ts';
import { World } from './world.ts';

/** A world that serves E2B's SDKs. `options` holds both URLs, without which an SDK calls its vendor. */
export class E2bWorld extends World {
  async open() {
    const [port] = await freePorts(1);
    this.url = `http://127.0.0.1:${port}`;
    await super.open({ e2b: { listen: `127.0.0.1:${port}` } });
    this.options = await this.keyFor('--role', 'operator', '--policy', 'agent');
    return this;
  }

  async keyFor(...flags) {
    const apiKey = await this.cli(['token', 'create', 'sdk', ...flags, '--e2b']);
    return { apiKey, apiUrl: this.url, sandboxUrl: this.url, domain: 'outkey.invalid', requestTimeoutMs: 180_000 };
  }
}
