// A `Service` whose tests play the guests, on connections that they can hold open.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:https';
import { text } from 'node:stream/consumers';
import { afterAll, afterEach, beforeAll, vi } from 'vitest';
import { PATIENTLY } from './stage.ts';
import { SubjectService } from './subjects.ts';

const exactly = (count, list) =>
  vi.waitFor(async () => {
    const items = await list();
    assert.equal(items.length, count, `Expected ${count} of ${JSON.stringify(items)}`);
    return items;
  }, PATIENTLY);

class TrafficService extends SubjectService {
  async addressOf(id) {
    return this.host.guests.get((await this.get(id)).machine).address;
  }

  /** Starts a request as a guest, and leaves its body open. `reply` gives null if the connection is cut first. */
  async openAs(id, url, { method = 'POST', headers = {} } = {}) {
    const { host, hostname, pathname, search } = new URL(url);
    const place = { host: await this.addressOf(id), servername: hostname, path: pathname + search };
    const sent = request({ ...place, method, headers: { host, ...headers }, agent: false, rejectUnauthorized: false });
    const response = once(sent, 'response').then(([received]) => received);
    const reply = response
      .then(async (each) => ({ status: each.statusCode, body: await text(each) }))
      .catch(() => null);
    sent.on('error', () => {}).flushHeaders();
    return { sent, reply };
  }

  async statusOf(id, url, options) {
    return (await this.fetchAs(id, url, options)).status;
  }

  /** Waits until exactly this many questions are pending, and gives them. */
  async questions(count) {
    return exactly(count, () => this.owner.approvals.list());
  }

  /** Gives a sandbox's requests from the audit log, once this many have ended. */
  async entries(id, count, query = '') {
    const path = `/v1/audit?sandbox=${id}&order=oldest${query}`;
    const ended = async () => (await this.api.call('GET', path)).entries.filter(({ status, error }) => status ?? error);
    return exactly(count, ended);
  }
}

export function useTraffic(options) {
  const service = new TrafficService();
  beforeAll(() => service.openWith(options));
  afterEach(async () => {
    await service.start();
    await service.removeAll();
    await service.api.call('DELETE', '/v1/guardrails');
    service.origin.requests.length = 0;
    service.origin.handler = (_, response) => response.end('ok');
  });
  afterAll(() => service.close());
  return service;
}

export const postJson = (json) => ({
  method: 'POST',
  headers: { 'content-type': 'application/json' },
  body: JSON.stringify(json),
});
