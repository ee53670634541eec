// A forwarded port, with a server on loopback in place of a guest's.
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { get } from 'node:http';
import { connect } from 'node:net';
import { pino } from 'pino';
import { afterEach, beforeEach, expect, onTestFinished, test } from 'vitest';
import { Jail } from '../../broker/workers/jail/jail.ts';
import { Ports } from '../../orchestrator/frontends/ports/ports.ts';
import { childrenOf, hear } from '../support/broker.ts';
import { startOrigin } from '../support/origin.ts';
import { PATIENTLY } from '../support/stage.ts';

const UPGRADE = 'GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n';

const OWNER = { kind: 'owner', tenant: 'default' };

/** `open` counts the connections that keep the sandbox awake. */
let guest, open, ports, bridge;

beforeEach(async () => {
  guest = await startOrigin({ plain: true });
  const store = { ports: async () => [], putPort: async () => {} };
  open = 0;
  const sandboxes = {
    changePort: (_actor, _id, _change, work) => work(),
    async connect() {
      const socket = connect(guest.port, '127.0.0.1').on('error', () => {});
      open++;
      bridge = socket;
      return { guest: socket, end: () => (open--, socket.destroy()) };
    },
    node: { on() {} },
  };
  ports = await Ports.restore({ sandboxes, store, jail: await Jail.open('forward'), log: pino({ level: 'silent' }) });
});
afterEach(() => ports.stop().then(guest.close));

test('refused WebSockets that never hang up do not use up its connections', async () => {
  const { port } = new URL((await ports.open(OWNER, 'sb-1', 3000, {})).url);
  for (let count = 0; count < 300; count++) {
    const socket = connect({ host: '127.0.0.1', port, allowHalfOpen: true });
    onTestFinished(() => void socket.destroy());
    let reply = '';
    socket.on('data', (data) => (reply += data)).write(UPGRADE);
    await once(socket, 'end');
    expect(reply).toContain('401');
  }
});

test('opening a port again at the same host name replaces its token', async () => {
  const first = await ports.open(OWNER, 'sb-1', 3000, { listen: { host: 'localhost', port: 0 } });
  const { origin, port } = new URL(first.url);
  const second = await ports.open(OWNER, 'sb-1', 3000, { listen: { host: 'localhost', port: Number(port) } });
  expect(new URL(second.url).origin).toBe(origin);
  expect([(await fetch(first.url)).status, (await fetch(second.url)).status]).toEqual([401, 200]);
});

test("a browser is sent to a host name of the port's own, so the guest gets no other server's cookies", async () => {
  const url = new URL((await ports.open(OWNER, 'sb-1', 3000, {})).url);
  const visit = async (host) => {
    const headers = { host, 'sec-fetch-mode': 'navigate', ...(host === url.host && { cookie: 'session=elsewhere' }) };
    return (await once(get(url, { headers }), 'response'))[0].resume();
  };
  const first = await visit(url.host);
  const next = new URL(first.headers.location);
  expect([first.statusCode, first.headers['set-cookie'], guest.requests]).toEqual([307, undefined, []]);
  expect(next).toMatchObject({ hostname: expect.stringMatching(/\.localhost$/), port: url.port, search: url.search });
  expect((await visit(next.host)).statusCode).toBe(200);
});

test("a guest's replies are read in a jailed process, whose death costs only the requests that are under way", async () => {
  const { url } = await ports.open(OWNER, 'sb-1', 3000, {});
  const large = 'x'.repeat(5_000_000);
  guest.handler = ({ method }, response) => (method === 'GET' ? response.end(large) : response.write('begun'));
  expect(await (await fetch(url)).text()).toHaveLength(large.length);
  const [relay] = childrenOf(process.pid);
  expect(readFileSync(`/proc/${relay}/status`, 'utf8')).toMatch(/^Uid:\t[1-9].*^NoNewPrivs:\t1$.*^Seccomp:\t2$/ms);

  const hanging = await fetch(url, { method: 'POST' });
  process.kill(relay, 'SIGKILL');
  await expect(hanging.text()).rejects.toThrow('terminated');
  await expect.poll(() => [existsSync(`/proc/${relay}`), open], PATIENTLY).toEqual([false, 0]);
  expect(await (await fetch(url)).text()).toHaveLength(large.length);
});

test('a caller that hangs up no longer keeps the sandbox awake', async () => {
  const { url } = await ports.open(OWNER, 'sb-1', 3000, {});
  guest.handler = (_, response) => response.write('begun');
  const { body } = await fetch(url);
  expect(open).toBe(1);
  await body.cancel();
  await expect.poll(() => open, PATIENTLY).toBe(0);
});

test.for(['', 'not HTTP', 'HTTP/1.1 099 Odd\r\n\r\n'])('a guest that answers %j gives a 502', async (reply) => {
  const { url } = await ports.open(OWNER, 'sb-1', 3000, {});
  guest.handler = (_, response) => response.socket.end(reply);
  expect((await fetch(url)).status).toBe(502);
  await expect.poll(() => open, PATIENTLY).toBe(0);
});

test.for([
  ['its close', (socket) => socket.end(' and ended'), 'begun and ended'],
  ['a reset', (socket) => socket.resetAndDestroy(), 'broken'],
  ['a pause or a crash', () => bridge.destroy(), 'broken'],
])('a reply without a length, and raw TCP, look whole only if the guest ends them: %s', async ([, finish, outcome]) => {
  let served;
  guest.handler = (_, { socket }) => (served = socket).write('HTTP/1.0 200 OK\r\n\r\nbegun');
  const reply = await fetch((await ports.open(OWNER, 'sb-1', 3000, {})).url);
  finish(served);
  expect(await reply.text().catch(() => 'broken')).toBe(outcome);

  for (const [index, protocol] of ['http', 'tcp'].entries()) {
    const { port, search } = new URL((await ports.open(OWNER, 'sb-1', 3001 + index, { protocol })).url);
    const raw = connect(port, '127.0.0.1');
    raw.write(`GET /${search} HTTP/1.0\r\nHost: x\r\n\r\n`);
    const heard = await hear(raw, 'begun');
    finish(served);
    expect(await heard.outcome).toContain(outcome);
  }
  await expect.poll(() => open, PATIENTLY).toBe(0);
});
