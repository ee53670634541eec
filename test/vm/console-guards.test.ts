// The console's listener, over plain HTTP: who gets in, and how far.
import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { World } from '../support/world.ts';

const world = new World();
let own, token;

async function send(route, headers = {}, to = own) {
  const [method, path] = route.split(' ');
  const [response] = await once(
    request({ host: to.hostname, port: to.port, method, path, headers, agent: false }).end(),
    'response',
  );
  return { status: response.statusCode, headers: response.headers, body: await text(response) };
}
const bearer = (value) => ({ authorization: `Bearer ${value}` });
const statusOf = async (route, headers) => (await send(route, { ...bearer(token), ...headers })).status;
const newLink = async (...flags) => new URL(await world.cli(['console', '--no-open', ...flags]));
const codeOf = (link) => link.hash.split('=')[1];
const signIn = async (link) => JSON.parse((await send('POST /session', bearer(codeOf(link)), link)).body).token;

beforeAll(async () => {
  await world.open();
  own = await newLink();
  token = await signIn(own);
});
afterAll(() => world.close());

test('the page needs no token, and no reply can be framed, run inline script or set a cookie', async () => {
  const replies = [await send('GET /audit?host=x'), await send('GET /v1/secrets', bearer(token)), await send('GET /x')];
  expect(replies.map(({ status }) => status)).toEqual([200, 200, 401]);
  for (const { headers } of replies) {
    expect(headers['content-security-policy'].split('; ')).toEqual(
      expect.arrayContaining(["default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"]),
    );
    expect(Object.keys(headers).filter((name) => /^set-cookie|^access-control/.test(name))).toEqual([]);
  }
});

test('only a token in the Authorization header is one, and a code is not', async () => {
  const code = codeOf(await newLink());
  for (const headers of [{}, bearer('wrong'), bearer(code), { cookie: `token=${token}` }]) {
    expect((await send(`GET /v1/sandboxes?token=${token}`, headers)).status).toBe(401);
  }
  expect(await statusOf('POST /session')).toBe(401);
  expect([await statusOf('POST /session', bearer(code)), await statusOf('POST /session', bearer(code))]).toEqual([
    201, 401,
  ]);
});

test('another Host is refused, even with a token', async () => {
  for (const host of [`rebound.example.test:${own.port}`, '127.0.0.1', `127.0.0.1.example.test:${own.port}`]) {
    expect([await statusOf('GET /', { host }), await statusOf('GET /v1/sandboxes', { host })]).toEqual([403, 403]);
  }
  expect(await statusOf('GET /v1/sandboxes', { host: `localhost:${own.port}` })).toBe(200);
});

test("another origin is refused, another port's too, and cannot spend a code", async () => {
  const code = bearer(codeOf(await newLink()));
  const others = [
    { origin: 'https://example.test' },
    { origin: 'http://127.0.0.1:1' },
    { origin: 'null' },
    { 'sec-fetch-site': 'same-site' },
  ];
  for (const headers of others) {
    expect(await statusOf('GET /v1/sandboxes', headers)).toBe(403);
    expect(await statusOf('POST /session', { ...code, ...headers })).toBe(403);
  }
  expect(await statusOf('POST /session', { ...code, origin: own.origin })).toBe(201);
});

test.each([
  'POST /v1/shutdown',
  'POST /v1/policies',
  'POST /v1/sandboxes',
  'POST /v1/console/links',
  'DELETE /v1/guardrails',
  'POST /v1/sandboxes/sb-1/narrow',
  'PUT /v1/sandboxes/sb-1/ports/80',
  'GET /v1/policies/..',
  'GET /v1/policies/%2e%2e%2fsandboxes',
  'GET /assets/../../../package.json',
])('a session does not reach %s', async (route) => {
  expect(await statusOf(route)).toBe(403);
});

test('it listens only on loopback, and moving it ends every session', async () => {
  const refusal = async (listen) => (await world.home.run(['console', '--no-open', '--listen', listen])).stderr;
  expect(await refusal('0.0.0.0:0')).toContain('only on a loopback address');
  expect(await refusal(world.origin.address)).toContain('EADDRINUSE');
  expect((await newLink('--listen', own.host)).host).toBe(own.host);
  expect(await statusOf('GET /v1/sandboxes')).toBe(200);

  own = await newLink('--listen', '127.0.0.2:0');
  expect(own.hostname).toBe('127.0.0.2');
  expect(await statusOf('GET /v1/sandboxes')).toBe(401);
});
