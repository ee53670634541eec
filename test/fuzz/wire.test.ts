// Damaged requests through a whole broker, to an origin that echoes what it gets.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { listenTo } from '../support/broker.ts';
import { API, KEY, request, startStage } from '../support/stage.ts';
import { bytesOf, fuzz, mutated } from './fuzz.ts';

/** When to hang up on a broker that waits for the rest of a request. Nothing is asserted of it. */
const GIVE_UP_MS = 50;
const KEPT = 'Host: api.example.test\r\n';
const REQUESTS = [
  request('GET /v1/a%2Fb/caf\xc3\xa9?x=1', 'Authorization: Bearer'),
  request(`GET ${API}/v1/./a`),
  `POST /a HTTP/1.1\r\n${KEPT}Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n${request('GET /admin')}`,
  `POST /b HTTP/1.1\r\n${KEPT}Content-Length: 66\r\n\r\n${request('GET /admin')}${request('GET /c')}`,
];
const WORDS = ['\r\n', '/../', '%2e', '?', '#', '\t', 'Content-Length: 0\r\n', 'Transfer-Encoding: chunked\r\n'];

let stage;
beforeAll(async () => {
  const limits = { handshakesPerSecond: 10_000, auditKiBPerMinute: 1_000_000 };
  stage = await startStage({ rules: [{ deny: `${API}/admin` }], limits });
  stage.origin.handler = ({ headers }, response) => response.end(JSON.stringify(headers));
});
afterAll(() => stage.close());

fuzz('no damaged request gets a secret back', 40, { text: mutated(REQUESTS, WORDS) }, async ({ text }) => {
  const socket = await stage.broker.secure('api.example.test');
  const heard = listenTo(socket);
  socket.write(bytesOf(text));
  await Promise.race([heard.closed, sleep(GIVE_UP_MS)]);
  socket.destroy();
  assert.ok(!heard.text.includes(KEY));
});

test('and the origin saw only methods and paths that were judged and allowed', async () => {
  expect((await stage.broker.curl(`${API}/last`)).status).toBe(200);
  await stage.broker.stop();
  const allowed = (await stage.home.auditEntries()).filter(({ verdict }) => verdict === 'allow');
  const judged = new Set(allowed.map(({ method, path }) => `${method} ${path}`));
  const seen = stage.origin.requests.map(({ method, url }) => `${method} ${url.split('?', 1)}`);
  expect(seen.filter((line) => !judged.has(line) || line.endsWith(' /admin'))).toEqual([]);
  expect(seen.length).toBeLessThanOrEqual(allowed.length);
  expect(stage.broker.log()).toBe('');
});
