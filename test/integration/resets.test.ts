// Where only the connection's end marks the message's, a cut must not look like that end.
import { once } from 'node:events';
import { createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { TLSSocket } from 'node:tls';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { childrenOf, hear } from '../support/broker.ts';
import { issueFor, listen, startProtocolStage } from '../support/protocol-stage.ts';
import { PATIENTLY } from '../support/stage.ts';

const [RAW, WEB] = ['raw.example.test', 'web.example.test'];
const LARGE = 'x'.repeat(8 << 20);
let stage, server, identity;

beforeEach(async () => {
  server = createServer((socket) => socket.on('error', () => {}));
  const address = await listen(server);
  identity = await issueFor(WEB);
  const policy = { rules: [{ allow: `http://${WEB}/**` }, { allow: `https://${WEB}/**` }], tcp: [`${RAW}:80`] };
  stage = await startProtocolStage(identity.ca, { [RAW]: address, [WEB]: address }, policy);
});
afterEach(() => stage.close().finally(() => server.close()));

async function begin(host, { method = 'GET', rest = '\r\n' } = {}) {
  const accepted = once(server, 'connection');
  const client = await stage.broker.tunnel(`${host}:80`);
  client.write(`${method} / HTTP/1.0\r\nHost: ${host}\r\n${rest}`);
  const [origin] = await accepted;
  const upload = await hear(origin, '\r\n\r\n');
  origin.write('HTTP/1.0 200 OK\r\n\r\nbegun');
  return { client, origin, upload, download: await hear(client, 'begun') };
}

const signalWorkers = (signal) => childrenOf(stage.broker.process.pid).forEach((pid) => process.kill(pid, signal));

/** The broker finds the data and the reset at once. */
async function failWhileWriting(socket, tcp = socket) {
  signalWorkers('SIGSTOP');
  socket.write('more', () => tcp.resetAndDestroy());
  await once(tcp, 'close');
  signalWorkers('SIGCONT');
}

describe.for([RAW, WEB])('a download from %s', (host) => {
  test('arrives whole at a slow client, once the origin ends it', async () => {
    const { client, origin, download } = await begin(host);
    client.on('data', () => void sleep(1, client.pause()).then(() => client.resume()));
    origin.end(LARGE);
    expect((await download.outcome).includes(LARGE)).toBe(true);
  });

  test.for([
    ['the origin fails', (origin) => origin.resetAndDestroy()],
    ['the origin fails as it writes', failWhileWriting],
    ['the broker stops', () => stage.broker.stop()],
    ['its worker is killed', () => signalWorkers('SIGKILL')],
  ])('is reset if %s', async ([, cut]) => {
    const { origin, download } = await begin(host);
    await cut(origin);
    expect(await download.outcome).toBe('broken');
  });
});

test.for([
  ['ends', (client) => client.end('and ended'), 'and ended'],
  ['fails', (client) => client.resetAndDestroy(), 'broken'],
  ['fails as it writes', failWhileWriting, 'broken'],
])('the origin of a raw upload can tell that its sender %s', async ([, finish, outcome]) => {
  const { client, upload } = await begin(RAW);
  await finish(client);
  expect(await upload.outcome).toContain(outcome);
});

test('a reply is reset if its origin fails within the upload, where only a write meets the failure', async () => {
  const rest = `Content-Length: ${2 * LARGE.length}\r\n\r\n${LARGE}`;
  const { client, origin, download } = await begin(WEB, { method: 'POST', rest });
  await expect.poll(() => origin.bytesRead, PATIENTLY).toBeGreaterThan(LARGE.length);
  signalWorkers('SIGSTOP');
  client.write('more', () => origin.resetAndDestroy());
  await once(origin, 'close');
  signalWorkers('SIGCONT');
  expect(await download.outcome).toBe('broken');
});

test('an HTTP/1.0 client that stops sending within a reply is reset', async () => {
  const { client, download } = await begin(WEB);
  client.end();
  expect(await download.outcome).toBe('broken');
});

test.for([
  ['ends', (secure) => secure.end(), true],
  ['fails as it writes', failWhileWriting, false],
])('curl can tell that a TLS origin, whose reply has no length, %s', async ([, finish, isWhole]) => {
  const fetched = stage.broker.curl(`https://${WEB}/`);
  const [tcp] = await once(server, 'connection');
  const secure = new TLSSocket(tcp, { isServer: true, ...identity.tls });
  await hear(secure, '\r\n\r\n');
  secure.write('HTTP/1.0 200 OK\r\n\r\nbegun');
  await finish(secure, tcp);
  const { code, status } = await fetched;
  expect(code === 0 && status === 200).toBe(isWhole);
});

test('the refusal of an upload arrives, though its origin closes with a reset', async () => {
  const fetched = stage.broker.curl('--data', 'unread', `http://${WEB}/`);
  const [origin] = await once(server, 'connection');
  await hear(origin, 'unread');
  origin.write('HTTP/1.0 401 No\r\n\r\nbad token', () => origin.resetAndDestroy());
  expect(await fetched).toMatchObject({ status: 401, code: 0, body: 'bad token' });
});
