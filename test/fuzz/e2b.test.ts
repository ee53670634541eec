// What arrives at E2B's port: Connect's frames, uploaded forms and sandboxes' options, and a guest's replies on its ports.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:http';
import { connect, createServer } from 'node:net';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { afterAll, beforeAll, vi } from 'vitest';
import { parseLayer } from '../../broker/policy/layers.ts';
import { OutkeyError } from '../../core/errors.ts';
import { ceilingOf, hostsOf } from '../../orchestrator/frontends/e2b/network.ts';
import { newSandbox } from '../../orchestrator/frontends/e2b/schemas.ts';
import { Agent } from '../../orchestrator/runtime/guest/agent.ts';
import { E2bService } from '../support/e2b-service.ts';
import { bytesOf, fuzz, mutated, outcomeOf, reshaped } from './fuzz.ts';

/** The fake guest keeps every process and file, so a long run needs new ones. */
const CALLS_PER_SANDBOX = 500;
const service = new E2bService();
let [sandbox, calls, answer] = [undefined, 0, ''];
const guest = createServer((socket) => socket.on('error', () => {}).once('data', () => socket.end(bytesOf(answer))));

beforeAll(async () => {
  await Promise.all([service.open(), once(guest.listen(0, '127.0.0.1'), 'listening')]);
  vi.spyOn(Agent.prototype, 'bridge').mockImplementation(() =>
    connect(guest.address().port, '127.0.0.1').on('error', () => {}),
  );
});
afterAll(() => service.close().finally(() => guest.close()));

/** Gives the status and the body, which is undefined if it broke off. Nothing may make the daemon log an error. */
async function post(path, headers, body) {
  if (calls++ % CALLS_PER_SANDBOX === 0) {
    await service.removeAll();
    vi.mocked(Agent.prototype.bridge).mockClear();
    sandbox = (await service.rest('POST /sandboxes', { timeout: 86_400 })).body;
  }
  const tokens = { 'x-access-token': sandbox.envdAccessToken, 'e2b-traffic-access-token': sandbox.trafficAccessToken };
  const all = { 'e2b-sandbox-id': sandbox.sandboxID, ...tokens, ...headers };
  const sent = request(service.e2bUrl + path, { method: 'POST', headers: all, agent: false }).end(bytesOf(body));
  const [reply] = await once(
    sent.on('error', () => {}),
    'response',
  ).catch(() => []);
  const bytes = reply && (await buffer(reply).catch(() => undefined));
  assert.deepEqual(
    service.logged.splice(0).filter(({ level }) => level >= 50),
    [],
  );
  return { status: reply?.statusCode, headers: reply?.headers, text: bytes?.toString('latin1') };
}

const framed = (text) => `\0\0\0${String.fromCharCode(text.length >> 8, text.length & 255)}${text}`;
const bodies = (document) => reshaped([document]).map((json) => Buffer.from(json).toString('latin1'));
const JSON_WORDS = ['"', '\\', '{', '[', '\x02', '\x01'];
const START = { process: { cmd: 'echo', args: ['a'], envs: { A: 'b' }, cwd: '~' }, tag: 't', stdin: false };
const INPUT = [{ start: { process: { pid: 1 } } }, { data: { input: { stdin: 'YQ==' } } }];
const STREAM = 'application/connect+json';
const call = (path, type, body) =>
  fc.record({ path: fc.constant(path), type: fc.constant(type), body: mutated(body, JSON_WORDS) });

fuzz(
  "a Connect message gets a whole reply, and is never taken for the daemon's fault",
  100,
  {
    rpc: fc.oneof(
      call('/process.Process/Start', STREAM, bodies(START).map(framed)),
      call(
        '/process.Process/StreamInput',
        STREAM,
        fc.tuple(...INPUT.map(bodies)).map((all) => all.map(framed).join('')),
      ),
      call(
        '/process.Process/SendSignal',
        'application/json',
        bodies({ process: { tag: 't' }, signal: 'SIGNAL_SIGKILL' }),
      ),
      call('/filesystem.Filesystem/ListDir', 'application/json', bodies({ path: '/home', depth: 2 })),
    ),
  },
  async ({ rpc: { path, type, body } }) => {
    const { status, text } = await post(path, { 'content-type': type, 'connect-timeout-ms': '10000' }, body);
    assert.ok(status < 500 && text !== undefined, `${status} ${text}`);
    // Connect's protocol prescribes `internal` for a compressed message that names no encoding.
    assert.doesNotMatch(text, /"code":"(internal|unknown)"(?!,"message":"received compressed envelope)/);
  },
);

const part = (name) => `--b\r\nContent-Disposition: form-data; name="file"; filename="${name}"\r\n\r\ncontent\r\n`;

fuzz(
  'an uploaded form is written or refused',
  60,
  { body: mutated([`${part('a.txt')}${part('/tmp/b.txt')}--b--\r\n`], ['\r\n', '--b', '"', ';', '=', "*=utf-8''%"]) },
  async ({ body }) => {
    const { status, text } = await post('/files', { 'content-type': 'multipart/form-data; boundary=b' }, body);
    assert.ok(status < 500 && JSON.parse(text), `${status} ${text}`);
  },
);

const REPLIES = [
  'HTTP/1.1 200 OK\r\nContent-Length: 4\r\nSet-Cookie: outkey_1=a\r\n\r\nbody',
  'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: a\r\n\r\n4\r\nbody\r\n0\r\n\r\n',
  'HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 404 No\r\n\r\nbody',
];

fuzz(
  "a guest's reply on a port is passed on or broken off, sets no cookie of Outkey's, and does not end the relay",
  60,
  { reply: mutated(REPLIES, ['\r\n', ': ', '101', '204', 'Upgrade: a\r\nConnection: upgrade\r\n']) },
  async ({ reply }) => {
    answer = reply;
    const { headers } = await post('/', { 'e2b-sandbox-port': '8000' }, '');
    for (const cookie of headers?.['set-cookie'] ?? []) assert.doesNotMatch(cookie, /^outkey_/);
  },
);

const hosts = fc.array(mutated(['api.example.test', '*.example.test', '192.0.2.1/32'], ['*', '.', '/', ':', '0x']), {
  maxLength: 2,
});

fuzz(
  "a sandbox's network options are refused, or narrow it to the hosts that they name",
  100,
  { allowOut: hosts },
  async ({ allowOut }) => {
    const { network } = newSandbox.parse({ network: { allowOut, denyOut: ['0.0.0.0/0'] } });
    await outcomeOf(() => {
      const { text } = ceilingOf({ name: 'token:a:b' }, hostsOf(network));
      const { rules } = parseLayer('narrowing', text, 'allowOut');
      assert.ok(rules.length <= 2 * (allowOut.length + 1));
      for (const { pattern } of rules) assert.ok([80, 443].includes(pattern.port) && pattern.host !== '*');
    }, OutkeyError);
  },
);
