import { toApiKey } from '../../orchestrator/frontends/e2b/api-key.ts';
import { freePorts } from './conda.ts';
import { Service } from './service.ts';

/** A daemon on the fake runtime that serves E2B's SDKs. Options hold both URLs, without which an SDK calls its vendor. */
export class E2bService extends Service {
  async open(config = {}) {
    const [port] = await freePorts(1);
    this.e2bUrl = `http://127.0.0.1:${port}`;
    await super.open({ e2b: { listen: `127.0.0.1:${port}` }, ...config });
    this.options = await this.keyFor();
    return this;
  }

  /** Without `claims`, each new key has the same name and rights as `options`. */
  async keyFor(claims = {}) {
    const rights = claims.role ? {} : { role: 'operator', policies: ['agent'] };
    const { id, token } = await this.api.call('POST', '/v1/tokens', { json: { name: 'sdk', ...rights, ...claims } });
    const urls = { apiUrl: this.e2bUrl, sandboxUrl: this.e2bUrl, domain: 'outkey.invalid' };
    return { tokenId: id, token, apiKey: toApiKey(token), ...urls };
  }

  async rest(line: string, json?: object, { apiKey } = this.options) {
    const [method, path] = line.split(' ');
    const headers = { 'x-api-key': apiKey, ...(json && { 'content-type': 'application/json' }) };
    const reply = await fetch(this.e2bUrl + path, { method, headers, body: json && JSON.stringify(json) });
    return { status: reply.status, body: await reply.json().catch(() => undefined) };
  }
}
