// A `Service` whose broker reaches mock hosts, for the tests of subjects and consent.
import { stringify } from 'yaml';
import { freePorts } from './conda.ts';
import { startOrigin } from './origin.ts';
import { Service } from './service.ts';
import { ownerOf } from './teams.ts';

export const API = 'https://api.example.test';

export class SubjectService extends Service {
  /** One origin serves all of `hosts`. `openId` is a provider from openid.ts. */
  async openWith({ hosts = [], openId = undefined, config = {} } = {}) {
    this.host.hasTraffic = true;
    const names = ['api.example.test', ...hosts];
    this.origin = await startOrigin({ hosts: names });
    this.home.write('roots.pem', [this.origin.ca, openId?.ca ?? ''].join('\n'));
    const mapped = { ...Object.fromEntries(names.map((name) => [name, this.origin.address])), ...openId?.hosts };
    this.e2bUrl = `http://127.0.0.1:${(await freePorts(1))[0]}`;
    await this.open({
      upstream: { hosts: mapped, ca: 'roots.pem' },
      e2b: { listen: new URL(this.e2bUrl).host },
      ...config,
    });
    this.owner = ownerOf(this);
    return this;
  }

  apply(policy) {
    return this.owner.policies.apply(stringify({ version: 1, ...policy }));
  }

  async close() {
    await super.close();
    await this.origin.close();
  }
}

export const formOf = ({ body }) => Object.fromEntries(new URLSearchParams(String(body)));
export const bearerOf = ({ headers }) => headers.authorization?.replace(/^Bearer /, '');

export function sendJson(response, json, status = 200, headers = {}) {
  response.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(json));
}
