// Ports and cells through E2B's listener. Servers on loopback stand in for those in the fake guest.
import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { connect, createServer as createRawServer } from 'node:net';
import { text } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { toApiKey } from '../../orchestrator/frontends/e2b/api-key.ts';
import { GuestPorts } from '../../orchestrator/frontends/e2b/guest-ports.ts';
import { Agent } from '../../orchestrator/runtime/guest/agent.ts';
import { E2bEntryStore } from '../../orchestrator/store/e2b-entries.ts';
import { hear } from '../support/broker.ts';
import { freePorts } from '../support/conda.ts';
import { startOrigin } from '../support/origin.ts';
import { Service } from '../support/service.ts';

const [WEB, TLS, GARBAGE, CLOSED] = [8000, 8443, 8001, 8002];
const TOKEN = 'e2b-traffic-access-token';
const service = new Service();
let port, key, secure;

const web = createServer(async (incoming, response) => {
  const { method, url, headers } = incoming;
  if (url === '/stream') return void response.write('first', () => web.emit('streaming', response));
  if (url === '/endless')
    return void response.socket.write('HTTP/1.0 200 OK\r\n\r\nfirst', () => web.emit('streaming', response));
  response.end(JSON.stringify({ method, url, headers, body: await text(incoming) }));
}).on('upgrade', ({ headers }, socket) => {
  socket.write(
    `HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: websocket\r\nx-saw: ${Object.keys(headers)}\r\n\r\n`,
  );
  socket.on('error', () => {}).pipe(socket);
});
const garbage = createRawServer((socket) =>
  socket
    .on('error', () => {})
    .resume()
    .end('nonsense\r\n\r\n'),
);

const settings = (more) => ({ e2b: { listen: `127.0.0.1:${port}`, domain: 'boxes.test', ...more } });
const issue = () =>
  service.api.call('POST', '/v1/tokens', { json: { name: 'sdk', role: 'operator', policies: ['agent'] } });

beforeAll(async () => {
  [port] = await freePorts(1);
  secure = await startOrigin();
  for (const server of [web, garbage]) await once(server.listen(0, '127.0.0.1'), 'listening');
  const servers = { [WEB]: web.address().port, [TLS]: secure.port, [GARBAGE]: garbage.address().port };
  const { bridge } = Agent.prototype;
  vi.spyOn(Agent.prototype, 'bridge').mockImplementation(function (wanted) {
    if (!servers[wanted]) return bridge.call(this, wanted);
    return connect({ host: '127.0.0.1', port: servers[wanted] }).on('error', () => {});
  });
  await service.open(settings());
  key = toApiKey((await issue()).token);
});
afterAll(async () => {
  await service.close();
  await secure.close();
  web.close().closeAllConnections();
  garbage.close();
});

function send(line, headers) {
  const [method, path] = line.split(' ');
  return request({ host: '127.0.0.1', port, method, path, headers, agent: false });
}

async function call(line, headers, body) {
  const [reply] = await once(send(line, headers).end(body), 'response');
  const said = await text(reply);
  return { status: reply.statusCode, headers: reply.headers, text: said, json: () => JSON.parse(said) };
}

const rest = (line, json, apiKey = key) =>
  call(line, { 'x-api-key': apiKey, ...(json && { 'content-type': 'application/json' }) }, JSON.stringify(json));

async function create(options = {}, apiKey = key) {
  const made = (await rest('POST /sandboxes', { templateID: 'base', ...options }, apiKey)).json();
  const byHost = (wanted) => ({ host: `${wanted}-${made.sandboxID}.${made.domain}` });
  const at = (wanted) => ({ ...byHost(wanted), [TOKEN]: made.trafficAccessToken });
  return { ...made, id: made.sandboxID, byHost, at };
}

test("a port is reached by name or by headers, before any path of Outkey's own, and is sent no token", async () => {
  const { id, at, envdAccessToken, trafficAccessToken } = await create();
  const ours = { 'x-access-token': envdAccessToken, 'x-api-key': key, cookie: 'outkey_1=a; theme=dark' };
  const byHeaders = { 'e2b-sandbox-id': id, 'e2b-sandbox-port': WEB, [TOKEN]: trafficAccessToken };
  for (const target of [at(WEB), byHeaders]) {
    const reply = await call('POST /sandboxes?a=%20', { ...target, ...ours, authorization: 'Bearer theirs' }, 'body');
    expect(reply.json()).toMatchObject({ method: 'POST', url: '/sandboxes?a=%20', body: 'body' });
    expect(reply.json().headers).toMatchObject({ authorization: 'Bearer theirs', cookie: 'theme=dark' });
    expect(reply.text).not.toMatch(/tok-|e2b/);
  }
  const large = 'é'.repeat(2_000_000);
  const chunked = await call(
    'PUT /files',
    { ...at(WEB), 'transfer-encoding': 'chunked', 'x-api-key': 'theirs' },
    large,
  );
  expect([chunked.json().body === large, chunked.json().headers['x-api-key']]).toEqual([true, 'theirs']);
  expect((await call('GET /health', { ...at(49_983), 'x-access-token': envdAccessToken })).status).toBe(204);
});

test('streams and WebSockets pass both ways, and end with either side or with the key', async () => {
  const token = await issue();
  const { at } = await create({}, toApiKey(token.token));
  const streaming = once(web, 'streaming');
  const [reply] = await once(send('GET /stream', at(WEB)).end(), 'response');
  expect(String(await once(reply, 'data'))).toBe('first');
  const [response] = await streaming;
  reply.destroy();
  await once(response, 'close');

  const [broken] = await Promise.all([
    once(send('GET /stream', at(WEB)).end(), 'response'),
    once(web, 'streaming').then(([own]) => own.destroy()),
  ]);
  await expect(text(broken[0])).rejects.toThrow('aborted');

  const upgrade = { connection: 'upgrade', upgrade: 'websocket' };
  const [head, socket] = await once(send('GET /', { ...at(WEB), ...upgrade }).end(), 'upgrade');
  expect(head.headers['x-saw']).not.toContain('e2b');
  socket.write('ping');
  expect(String(await once(socket, 'data'))).toBe('ping');
  await service.api.call('DELETE', `/v1/tokens/${token.id}`);
  await once(socket, 'close');
  expect((await call('GET /', { ...at(WEB), ...upgrade })).status).toBe(403);
});

test.for([
  ['end', 'first'],
  ['resetAndDestroy', 'broken'],
])('a reply without a length is whole only if the guest closes it: %s', async ([how, outcome]) => {
  const { at } = await create();
  const [[reply], [{ socket }]] = await Promise.all([
    once(send('GET /endless', at(WEB)).end(), 'response'),
    once(web, 'streaming'),
  ]);
  socket[how]();
  expect(await text(reply).catch(() => 'broken')).toBe(outcome);

  const { host, [TOKEN]: token } = at(WEB);
  const old = connect(port, '127.0.0.1');
  old.write(`GET /endless HTTP/1.0\r\nhost: ${host}\r\n${TOKEN}: ${token}\r\n\r\n`);
  const [heard, [second]] = await Promise.all([hear(old, 'first'), once(web, 'streaming')]);
  second.socket[how]();
  expect(await heard.outcome).toContain(outcome);
});

test('an offer of another protocol is declined, and an idle connection outlasts those that the SDKs keep', async () => {
  const { at } = await create();
  const h2c = { connection: 'Upgrade, HTTP2-Settings', upgrade: 'h2c', 'http2-settings': '' };
  expect((await call('POST /', { ...at(WEB), ...h2c }, 'body')).json().body).toBe('body');
  expect((await call('GET /sandboxes', { 'x-api-key': key, ...h2c })).status).toBe(200);
  const { headers } = await call('GET /sandboxes', { 'x-api-key': key, connection: 'keep-alive' });
  expect(Number(/\d+/.exec(headers['keep-alive']))).toBeGreaterThan(300);
});

test('requests that are sent behind another pile up neither before nor after their caller leaves', async () => {
  const { at } = await create();
  const serve = vi.spyOn(GuestPorts.prototype, 'serve');
  const { host, [TOKEN]: token } = at(WEB);
  const socket = connect(port, '127.0.0.1');
  socket.write(`GET /stream HTTP/1.1\r\nhost: ${host}\r\n${TOKEN}: ${token}\r\n\r\n`);
  await once(socket, 'readable');
  socket.write(`GET / HTTP/1.1\r\nhost: ${host}\r\n\r\n`.repeat(10_000));
  await setTimeout(1000);
  expect.soft(serve.mock.calls.length).toBeLessThan(3000);
  serve.mockRestore();
  socket.destroy();
  web.closeAllConnections();
  await service.restart();
  expect(service.logged.filter(({ callsCut }) => callsCut > 0)).toEqual([]);
});

test('the options of a create mask the host and choose TLS, and a fork has tokens of its own', async () => {
  const { id, at, trafficAccessToken } = await create({
    network: { maskRequestHost: 'localhost:${PORT}', httpsPorts: [TLS] },
  });
  const { headers } = (await call('GET /', at(WEB))).json();
  expect(headers).toMatchObject({ host: `localhost:${WEB}`, 'x-forwarded-host': `${WEB}-${id}.boxes.test` });
  expect((await call('GET /', at(TLS))).text).toBe('ok');
  expect((await rest(`POST /sandboxes/${id}/connect`, {})).json().trafficAccessToken).toBe(trafficAccessToken);
  expect((await rest(`GET /sandboxes/${id}`)).text).not.toContain(trafficAccessToken);
  const [{ sandbox: fork }] = (await rest(`POST /sandboxes/${id}/fork`, {})).json();
  const host = `${WEB}-${fork.sandboxID}.boxes.test`;
  expect((await call('GET /', { host, [TOKEN]: trafficAccessToken })).status).toBe(403);
  expect((await call('GET /', { host, [TOKEN]: fork.trafficAccessToken })).status).toBe(200);
});

test('a closed or garbled port, and a paused or killed sandbox, are 502, unless a request may wake it', async () => {
  const [{ id, at }, napping] = [await create(), await create({ autoPause: true, autoResume: { enabled: true } })];
  for (const wanted of [CLOSED, GARBAGE]) expect((await call('GET /', at(wanted))).status).toBe(502);
  for (const wanted of [0, 70_000]) expect((await call('GET /', at(wanted))).status).toBe(400);
  for (const each of [id, napping.id]) await rest(`POST /sandboxes/${each}/pause`, {});
  expect([(await call('GET /', at(WEB))).status, (await call('GET /', napping.at(WEB))).status]).toEqual([502, 200]);
  await rest(`DELETE /sandboxes/${id}`);
  expect((await call('GET /', at(WEB))).json()).toEqual({
    code: 502,
    sandboxId: id,
    message: 'The sandbox was not found',
  });
});

test('a cell needs the access token, its lines are ASCII, and neither a failure nor a kill looks like its end', async () => {
  const { id, at, envdAccessToken, trafficAccessToken } = await create();
  const headers = { ...at(49_999), 'content-type': 'application/json' };
  const allowed = { ...headers, 'x-access-token': envdAccessToken };
  const execute = (json, given = allowed) => call('POST /execute', given, JSON.stringify(json));
  const linesOf = (reply) =>
    reply.text
      .trimEnd()
      .split('\n')
      .map((line) => JSON.parse(line));

  for (const given of [headers, { ...headers, 'x-access-token': trafficAccessToken }])
    expect((await execute({ code: '1' }, given)).status).toBe(401);
  expect((await call('GET /contexts', headers)).json()).toEqual([
    { id: 'default', language: 'python', cwd: '/home/user' },
  ]);
  expect((await call('POST /contexts/default/restart', headers)).status).toBe(200);
  expect((await execute({ code: '1', context_id: 'missing' })).status).toBe(404);
  expect((await execute({ code: '1', context_id: 'default', language: 'python' })).status).toBe(400);

  const reply = await execute({ code: "'é\u2028😀'", context_id: null, language: null, env_vars: null });
  expect(reply.text).toMatch(/^[\n -~]+$/);
  expect(linesOf(reply).slice(1)).toEqual([
    { type: 'number_of_executions', execution_count: 1 },
    { type: 'result', is_main_result: true, text: 'é\u2028😀' },
    { type: 'end_of_execution' },
  ]);
  expect(linesOf(await execute({ code: 'raw:' })).at(-1)).toMatchObject({
    type: 'error',
    name: 'UnexpectedEndOfExecution',
  });

  const [hanging] = await once(send('POST /execute', allowed).end('{"code":"hang"}'), 'response');
  await Promise.all([expect(text(hanging)).rejects.toThrow('aborted'), rest(`DELETE /sandboxes/${id}`)]);
  const health = await call('GET /health', { ...allowed, ...at(49_983) });
  expect([health.status, health.text]).toEqual([502, expect.stringContaining('was not found')]);
});

test("a port is public only with the operator's leave, the creator's, and a key that still stands", async () => {
  const token = await issue();
  const open = await create({ network: { allowPublicTraffic: true } }, toApiKey(token.token));
  const [usual, closed] = [await create(), await create({ network: { allowPublicTraffic: false } })];
  const statuses = () =>
    Promise.all([open, usual, closed].map(async ({ byHost }) => (await call('GET /', byHost(WEB))).status));
  expect(await statuses()).toEqual([403, 403, 403]);
  expect((await call('GET /', { ...usual.byHost(WEB), [TOKEN]: usual.envdAccessToken })).status).toBe(403);

  await service.restart(() => service.configure(settings({ publicPorts: true })));
  expect(await statuses()).toEqual([200, 200, 403]);
  const refusal = await call('GET /contexts', { ...usual.byHost(49_999), connection: 'keep-alive' });
  expect.soft([refusal.status, refusal.headers.connection]).toEqual([403, 'close']);
  expect((await call('GET /health', usual.byHost(49_983))).status).toBe(401);
  expect((await call('GET /', { host: `${WEB}-${await service.create()}.boxes.test` })).status).toBe(502);
  await service.api.call('DELETE', `/v1/tokens/${token.id}`);
  expect(await statuses()).toEqual([403, 200, 403]);
});

test('a sandbox of a release that ignored allowPublicTraffic is never public', async () => {
  const { add } = E2bEntryStore.prototype;
  const withoutTraffic = (row) => ({ ...row, entry: JSON.stringify({ ...JSON.parse(row.entry), traffic: undefined }) });
  vi.spyOn(E2bEntryStore.prototype, 'add').mockImplementationOnce(function (rows) {
    return add.call(this, rows.map(withoutTraffic));
  });
  const { at, byHost } = await create({ network: { allowPublicTraffic: false } });
  await service.restart(() => service.configure(settings({ publicPorts: true })));
  expect([(await call('GET /', byHost(WEB))).status, (await call('GET /', at(WEB))).status]).toEqual([403, 200]);
});
