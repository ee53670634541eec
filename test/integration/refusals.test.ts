import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { childrenOf, listenTo, splitReply, talk } from '../support/broker.ts';
import { startOrigin } from '../support/origin.ts';
import { API, PATIENTLY, request, type Stage, type StageOptions, startStage } from '../support/stage.ts';

describe('with the default limits', () => {
  let stage: Stage;
  const inTunnel = (bytes: string) => async () => talk(await stage.broker.secure('api.example.test'), bytes);
  const byCurl =
    (...args: string[]) =>
    async () =>
      (await stage.broker.curl(...args)).stdout;
  const atProxy = (bytes: string) => () => talk(connect(stage.broker.port, '127.0.0.1'), bytes);

  beforeAll(async () => {
    const gone = await startOrigin();
    stage = await startStage({
      rules: [
        { deny: `${API}/admin`, id: 'no-admin', reason: 'People do that — not agents.' },
        { allow: 'https://narrow.example.test/public/**' },
        { allow: 'https://gone.example.test/**' },
      ],
      hosts: () => ({ 'gone.example.test': gone.address }),
    });
    await gone.close();
  });
  afterAll(() => stage.close());

  test.each([
    ['denied_by_rule', 403, byCurl(`${API}/admin`)],
    ['no_matching_rule', 403, byCurl('https://other.example.test/')],
    ['ambiguous_path', 403, byCurl('https://narrow.example.test/public/%2e%2e/private')],
    ['foreign_key', 403, byCurl('-u', 'them:theirs', API)],
    ['host_mismatch', 403, byCurl('-H', 'Host: other.example.test', API)],
    ['invalid_host', 403, byCurl('-H', 'Host: a b', API)],
    ['unsupported_request', 403, byCurl('-H', 'X-HTTP-Method-Override: DELETE', API)],
    ['unsupported_request', 403, byCurl('-H', 'Connection: upgrade', '-H', 'Upgrade: spdy/3.1', API)],
    ['unsupported_request', 403, byCurl('-H', 'Expect: miracles', API)],
    ['unsupported_request', 403, inTunnel(request('CONNECT api.example.test:443'))],
    ['request_too_large', 431, inTunnel(request('GET /', `X-Big: ${'a'.repeat(70_000)}`))],
    ['request_too_large', 431, inTunnel(request(`GET /${'a'.repeat(9000)}`))],
    ['request_too_large', 431, inTunnel(request('GET /', ...Array(3000).fill('X-Many: 1')))],
    ['malformed_request', 400, inTunnel(request('POST /', 'Content-Length: 1', 'Transfer-Encoding: chunked'))],
    ['malformed_request', 400, inTunnel(request('POST /', 'Content-Length: 1', 'Content-Length: 2'))],
    ['malformed_request', 400, inTunnel(`${request('POST /', 'Transfer-Encoding: chunked')}zz\r\n`)],
    ['malformed_request', 400, inTunnel(request('GET /', 'X-Folded: a', ' b'))],
    ['malformed_request', 400, inTunnel(request('GET /a#/b'))],
    ['malformed_request', 400, inTunnel(request('OPTIONS *'))],
    ['malformed_request', 400, inTunnel('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n')],
    ['proxy_token_required', 407, atProxy(request('CONNECT api.example.test:443'))],
    [
      'proxy_token_required',
      407,
      atProxy(request(`GET ${API}/`, `Proxy-Authorization: Basic ${btoa('outkey:guess')}`)),
    ],
    ['upstream_unreachable', 502, byCurl('-d', 'data', 'https://gone.example.test/')],
  ])('P3: %s (%i) leaves one entry, with the id that the client saw [%#]', async (error, status, send) => {
    const before = (await stage.home.auditEntries()).length;
    const reply = splitReply(await send());
    const { message, ...body } = JSON.parse(reply.body);
    expect([reply.status, body.error, message]).toEqual([status, error, expect.stringContaining(body.reason)]);
    expect(Object.keys(body)).toEqual(['error', 'reason', 'rule', 'requestId']);
    const verdict = status < 500 ? 'deny' : 'allow';
    expect((await stage.home.auditEntries()).slice(before)).toMatchObject([{ ...body, status, verdict }]);
    expect(stage.origin.requests).toEqual([]);
  });

  test("a refusal gives the rule's id and reason, or null if none matched", async () => {
    const denied = JSON.parse((await stage.broker.curl(`${API}/admin`)).body);
    expect(denied).toMatchObject({ rule: 'no-admin', reason: 'People do that — not agents.' });
    expect(JSON.parse((await stage.broker.curl('https://other.example.test/')).body).rule).toBeNull();
  });

  test('another protocol is dropped and recorded', async () => {
    expect(await talk(await stage.broker.tunnel('db.example.test:5432'), '\0\0\0\b')).toBe('');
    expect((await stage.home.auditEntries()).at(-1)).toMatchObject({
      error: 'unknown_protocol',
      host: 'db.example.test',
      port: 5432,
    });
  });

  test('damaged requests and handshakes never bring the worker down', async () => {
    const worker = childrenOf(stage.broker.process.pid);
    const valid = `${request('POST /a?b=c', 'Transfer-Encoding: chunked', 'Authorization: Bearer')}1\r\na\r\n0\r\n\r\n`;
    const junk = fc.uint8Array({ maxLength: 12 }).map((bytes) => Buffer.from(bytes).toString('latin1'));
    const damage = fc.record({ at: fc.nat(valid.length), cut: fc.nat(6), junk });
    for (const { at, cut, junk: bytes } of fc.sample(damage, { seed: 1, numRuns: 60 })) {
      const secure = await stage.broker.secure('api.example.test');
      await listenTo(secure.end(valid.slice(0, at) + bytes + valid.slice(at + cut), 'latin1')).closed;
      const tunnel = await stage.broker.tunnel('api.example.test:443');
      await listenTo(tunnel.end(`\x16\x03\x01\x00${String.fromCharCode(bytes.length)}${bytes}`, 'latin1')).closed;
    }
    expect((await stage.broker.curl(API)).status).toBe(200);
    expect([childrenOf(stage.broker.process.pid), stage.broker.log()]).toEqual([worker, '']);
  });
});

async function stageWith(options: StageOptions) {
  const stage = await startStage(options);
  onTestFinished(() => stage.close());
  return stage;
}

test('a loopback address is dialled only if the operator names it', async () => {
  const listener = await startOrigin({ plain: true });
  onTestFinished(() => listener.close());
  const urls = [`http://${listener.address}/`, `http://localhost:${listener.port}/`];
  const rules = urls.map((allow) => ({ allow }));

  const guarded = await stageWith({ rules });
  for (const url of urls) expect((await guarded.broker.curl(url)).status).toBe(403);
  const refused = { verdict: 'deny', status: 403, error: 'address_refused' };
  expect(await guarded.home.auditEntries()).toMatchObject([refused, refused]);
  expect(listener.requests).toEqual([]);

  const named = await stageWith({ rules, allowAddresses: ['127.0.0.0/8', '::1'] });
  for (const url of urls) expect((await named.broker.curl(url)).body).toBe('ok');
});

test('connections past the limit are dropped, until one closes', async () => {
  const { broker, home } = await stageWith({ limits: { connections: 2 } });
  const open = [await broker.secure('api.example.test'), await broker.secure('api.example.test')];
  expect((await broker.curl(API)).code).not.toBe(0);
  expect(await home.auditEntries()).toMatchObject([{ error: 'too_many_connections' }]);
  for (const socket of open) socket.destroy();
  await expect.poll(async () => (await broker.curl(API)).body, PATIENTLY).toBe('ok');
});

test('dials that their clients have abandoned still count against the limit', async () => {
  const dialled = [];
  const silent = createServer((socket) => dialled.push(socket)).listen(0, '127.0.0.1');
  await once(silent, 'listening');
  const hosts = () => ({ 'api.example.test': `127.0.0.1:${silent.address().port}` });
  const { broker } = await stageWith({ hosts, limits: { connections: 2 } });
  const abandon = async () => (await broker.curl('--max-time', '0.5', API)).body;
  await expect.poll(abandon, PATIENTLY).toContain('4 connections to origins');
  for (const socket of dialled) socket.destroy();
  silent.close();
});

test.each([
  ['too_many_certificates', { certificatesPerMinute: 2 }],
  ['too_many_handshakes', { handshakesPerSecond: 1 }],
])('a burst of handshakes meets %s', async (error, limits) => {
  const { broker, home } = await stageWith({ limits });
  const burst = Array.from({ length: 40 }, async (_, index) => (await broker.secure(`h${index}.example.test`)).end());
  await Promise.allSettled(burst);
  expect(await home.auditEntries()).toContainEqual(expect.objectContaining({ error }));
});

test('refusals past the audit budget are counted, and stop no allowed request', async () => {
  const { broker, home } = await stageWith({ limits: { auditKiBPerMinute: 16 } });
  await broker.curl(...Array(30).fill('https://other.example.test/'));
  expect((await broker.curl(API)).status).toBe(200);
  await broker.stop();
  const denials = (await home.auditEntries()).filter(({ verdict }) => verdict === 'deny');
  expect(denials.length).toBeLessThan(30);
  expect(denials.reduce((total, { counts }) => total + (counts?.no_matching_rule ?? 1), 0)).toBe(30);
});

test('requests past the audit budget get a 429, and are not sent', async () => {
  const { broker, home, origin } = await stageWith({ limits: { auditKiBPerMinute: 1 } });
  const { stdout } = await broker.curl(...Array(20).fill(`${API}/`));
  expect(stdout).toMatch(/429.*retry-after.*audit_budget/s);
  expect((await home.auditEntries()).filter(({ verdict }) => verdict === 'allow')).toHaveLength(origin.requests.length);
});
