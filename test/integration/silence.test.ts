// The broker's timeouts, on a clock that the test moves.
import { once } from 'node:events';
import { createSecureServer } from 'node:http2';
import { createServer } from 'node:https';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { listenTo } from '../support/broker.ts';
import { eventually } from '../support/eventually.ts';
import { issueFor, listen, startProtocolStage } from '../support/protocol-stage.ts';
import { workerOf } from '../support/worker.ts';

const [OLD, NEW] = ['h1.example.test', 'h2.example.test'];
let stage, servers, held;

beforeEach(async () => {
  vi.stubEnv('NODE_OPTIONS', `--import=${new URL('../support/age-timers.js', import.meta.url)}`);
  const { ca, tls } = await issueFor(OLD, NEW);
  held = [];
  const serve = ({ url }, response) => {
    if (url === '/quick') return response.end('ok');
    if (url === '/midway') response.write('begun\n');
    return held.push(response);
  };
  servers = [createServer(tls, serve), createSecureServer(tls, serve)];
  stage = await startProtocolStage(
    ca,
    { [OLD]: await listen(servers[0]), [NEW]: await listen(servers[1]) },
    {
      credentials: { api: { secret: 'key', inject: 'bearer' } },
      rules: [{ allow: 'https://*.example.test/**', credential: 'api' }],
    },
  );
});
afterEach(() => stage.close().finally(() => servers.forEach((server) => server.close())));

async function skipMinutes(minutes) {
  const skips = () => stage.broker.log().split('time skipped').length;
  for (let left = minutes; left > 0; left -= 5) {
    const before = skips();
    process.kill(workerOf(stage.broker), 'SIGUSR2');
    await eventually(() => expect(skips()).toBe(before + 1));
  }
}

/** In each pairing of versions, a call that is silent before its reply's head, and one that is silent after it. */
async function startCalls() {
  const urls = [OLD, NEW].flatMap((host) => [`https://${host}/head`, `https://${host}/midway`]);
  const calls = ['--http1.1', '--http2'].flatMap((flag) => urls.map((url) => stage.broker.curl(flag, url)));
  await eventually(() => expect(held).toHaveLength(calls.length));
  return calls;
}

test('a model call that is silent for ten minutes survives', async () => {
  const calls = await startCalls();
  await skipMinutes(10);
  for (const response of held) response.end('done');
  const whole = { code: 0, status: 200, body: expect.stringMatching(/done$/) };
  expect(await Promise.all(calls)).toMatchObject(calls.map(() => whole));
});

test('one that is silent for twenty is ended and recorded', async () => {
  const calls = await startCalls();
  await skipMinutes(20);
  expect((await Promise.all(calls)).filter(({ code, status }) => code === 0 && status === 200)).toEqual([]);
  const failed = { error: expect.stringMatching(/^(upstream_failed|connection_closed)$/) };
  await eventually(async () => expect(await stage.home.auditEntries()).toMatchObject(calls.map(() => failed)));
});

test.for([
  ['nothing', (broker) => broker.tunnel(`${OLD}:443`), ''],
  ['half a handshake', (broker) => broker.tunnel(`${OLD}:443`), '\x16\x03\x01\x02\x00\x01'],
  ['half a head', (broker) => broker.secure(OLD), `GET / HTTP/1.1\r\nHost: ${OLD}\r\nX-Slow: `],
])('a client that sends %s is dropped and recorded, and holds up no other', async ([, open, bytes]) => {
  const socket = await open(stage.broker);
  const { closed } = listenTo(socket);
  await new Promise((resolve) => socket.write(bytes, resolve));
  expect((await stage.broker.curl(`https://${OLD}/quick`)).body).toBe('ok');
  await skipMinutes(5);
  await closed;
  expect(await stage.entriesFor(null)).toMatchObject([{ host: OLD, error: 'timeout' }]);
});

test('a client that stalls within a body is dropped and recorded', async () => {
  const socket = await stage.broker.secure(OLD);
  const { closed } = listenTo(socket);
  socket.write(`PUT /stalled HTTP/1.1\r\nHost: ${OLD}\r\nContent-Length: 9\r\n\r\nhalf`);
  await once(servers[0], 'request');
  await skipMinutes(20);
  await closed;
  await eventually(async () =>
    expect(await stage.entriesFor('/stalled')).toMatchObject([{ error: 'connection_closed' }]),
  );
});
