import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import type { ServerResponse } from 'node:http';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { listenTo, splitReply, talk } from '../support/broker.ts';
import { type Origin, startOrigin } from '../support/origin.ts';
import { API, KEY, PATIENTLY, request, type Stage, startStage } from '../support/stage.ts';

let stage: Stage;
let plain: Origin;

const secure = () => stage.broker.secure('api.example.test');
const keptAlive = (line: string, ...headers: string[]) =>
  request(line, ...headers).replace('Connection: close\r\n', '');
const heldReply = () =>
  new Promise<ServerResponse>((resolve) => (stage.origin.handler = (_, response) => resolve(response)));

beforeAll(async () => {
  plain = await startOrigin({ plain: true });
  stage = await startStage({
    rules: [{ deny: `${API}/admin/**` }, { allow: 'http://plain.example.test/**' }],
    hosts: () => ({ 'plain.example.test': plain.address }),
  });
});
beforeEach(() => stage.reset());
afterAll(() => Promise.all([stage.close(), plain.close()]));

test.each(['/@scope%2fname', '/a/../b', '/a/%2e/b', '//a//b', '/a;v=1/b', '/a?', '/a?b=%zz&c=/../admin'])(
  'H1: %s is forwarded unchanged',
  async (path) => {
    expect(splitReply(await talk(await secure(), request(`GET ${path}`))).status).toBe(200);
    expect(stage.origin.requests[0].url).toBe(path);
  },
);

test.each(['/a/../admin', '/a%2f..%2fadmin', '/%2e/admin', '//admin', '/admin;v=1', '/a/..;/ADMIN/'])(
  'H1: %s is refused, as it could mean a denied path',
  async (path) => {
    expect((await stage.broker.curl(API + path)).status).toBe(403);
    expect(stage.origin.requests).toEqual([]);
  },
);

test('H3: Expect: 100-continue gets the go-ahead and one final status', async () => {
  const { head, body } = await stage.broker.curl(
    '-X',
    'PUT',
    '-H',
    'Expect: 100-continue',
    '-d',
    'data',
    `${API}/file`,
  );
  expect([head.match(/(?<=^HTTP\/1.1 )\d+/gm), body]).toEqual([['100', '200'], 'ok']);
  expect(stage.origin.requests).toMatchObject([
    { body: Buffer.from('data'), headers: { authorization: `Bearer ${KEY}` } },
  ]);
});

test('H3: a denied upload gets its 403 before the body is sent', async () => {
  const reply = await talk(await secure(), keptAlive('PUT /admin/file', 'Expect: 100-continue', 'Content-Length: 9'));
  expect(reply).toMatch(/^HTTP\/1.1 403/);
});

test('H5: each part of an event stream arrives before the next is sent', async () => {
  const held = heldReply();
  const socket = await secure();
  const heard = listenTo(socket);
  socket.write(request('GET /events'));
  const response = await held;
  response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders();
  await expect.poll(() => heard.text, PATIENTLY).toContain('text/event-stream');
  response.write(`data: ${KEY}\n\n`);
  await expect.poll(() => heard.text, PATIENTLY).toContain(`data: ${stage.broker.env.KEY}\n\n`);
  response.end();
  await heard.closed;
});

test('H7: HEAD keeps its length', async () => {
  stage.origin.handler = (_, response) => response.writeHead(200, { 'content-length': 12345 }).end();
  expect((await stage.broker.curl('-I', API)).head).toMatch(/^content-length: 12345\r$/im);
});

test.each(['日本.txt', 'café.txt'])('a download keeps its name, %s, after its length', async (name) => {
  const field = `Content-Disposition: attachment; filename="${name}"`;
  // Written raw, since Node would garble it at the origin too.
  stage.origin.handler = (_, { socket }) =>
    socket?.end(`HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n${field}\r\n\r\nok`);
  expect(await stage.broker.curl(API)).toMatchObject({ status: 200, head: expect.stringContaining(field), body: 'ok' });
  expect((await stage.broker.curl('--http2', API)).head).toContain(field.toLowerCase());
});

test('a 304 that states a length is passed on', async () => {
  stage.origin.handler = (_, response) => response.writeHead(304, { 'content-length': 12345 }).end();
  expect(await stage.broker.curl(API)).toMatchObject({ code: 0, status: 304 });
});

test.each([[[]], [['-H', 'Transfer-Encoding: chunked']]])('8 MiB go each way intact, with %j', async (flags) => {
  const data = randomBytes(8 << 20);
  const [sent, received] = [stage.home.write('up', data), stage.home.write('down', '')];
  stage.origin.handler = ({ body }, response) => response.end(body);
  await stage.broker.curl(...flags, '--no-include', '--data-binary', `@${sent}`, '-o', received, API);
  const digest = (bytes: Buffer) => createHash('sha256').update(bytes).digest('hex');
  expect(digest(readFileSync(received))).toBe(digest(data));
});

test('pipelined requests are judged one by one and answered in order', async () => {
  stage.origin.handler = ({ url }, response) => response.end(`<${url}>`);
  const reply = await talk(await secure(), keptAlive('GET /1') + keptAlive('GET /admin') + request('GET /2'));
  expect(reply).toMatch(/<\/1>.*denied_by_rule.*<\/2>$/s);
});

test('connections to an origin are reused', async () => {
  await stage.broker.curl(...Array.from({ length: 20 }, () => `${API}/`));
  expect(stage.origin.requests).toHaveLength(20);
  expect(new Set(stage.origin.requests.map(({ connection }) => connection)).size).toBeLessThan(10);
});

test('hop-by-hop fields and Alt-Svc stop at the broker, and other bytes pass as they are', async () => {
  stage.origin.handler = ({ headers }, response) => {
    response.writeHead(200, { 'alt-svc': 'h3=":443"', 'x-name': headers['x-name'] }).end(Buffer.from('ok'));
  };
  const reply = await talk(await secure(), request('GET /', 'Connection: x-hop', 'X-Hop: 1', 'X-Name: caf\xe9'));
  expect(stage.origin.requests[0].headers).not.toHaveProperty('x-hop');
  expect(reply).toContain('x-name: caf\xe9\r\n');
  expect(reply).not.toContain('alt-svc');
});

test.each([[[]], [['--proxytunnel']], [['--http2']], [['--http1.0']]])('plain HTTP works with %j', async (flags) => {
  expect(await stage.broker.curl(...flags, '-d', 'data', 'http://plain.example.test/a?b')).toMatchObject({
    body: 'ok',
  });
  expect(plain.requests.at(-1)).toMatchObject({ url: '/a?b', body: Buffer.from('data') });
});

test("a client that leaves midway closes the origin's stream, and the entry says so", async () => {
  const held = heldReply();
  const socket = await secure();
  socket.write(request('GET /dropped'));
  const response = await held;
  response.write('first\n');
  await once(socket, 'data');
  socket.destroy();
  await once(response, 'close');
  await expect
    .poll(async () => (await stage.home.auditEntries()).filter(({ path }) => path === '/dropped'), PATIENTLY)
    .toMatchObject([{ verdict: 'allow', status: 200, error: 'connection_closed' }]);
});

test('an origin that hangs up gives a 502, and the request is not sent again', async () => {
  stage.origin.handler = (_, response) => response.destroy();
  const { status, body } = await stage.broker.curl(API);
  expect([status, JSON.parse(body).error, stage.origin.requests.length]).toEqual([502, 'upstream_failed', 1]);
  expect(stage.broker.log()).toBe('');
});
