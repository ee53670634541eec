// What curl, Node and Python all accept from a server directly, they also get through the broker.
import { spawn } from 'node:child_process';
import { hash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { get } from 'node:https';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, createServer } from 'node:tls';
import { createGzip, gunzipSync, gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { finish } from '../support/home.ts';
import { endsByClosing, oddReply, wireOf } from '../support/odd-replies.ts';
import { issueFor, listen, startProtocolStage } from '../support/protocol-stage.ts';
import { KEY } from '../support/stage.ts';

const [OPEN, KEYED] = ['open.example.test', 'keyed.example.test'];
const SEED = Number(process.env.OUTKEY_SEED ?? 20);
const REPLIES = fc.sample(oddReply, { seed: SEED, numRuns: Number(process.env.OUTKEY_RUNS ?? 100) });

const PYTHON = `
import base64, hashlib, http.client, socket, ssl, sys
host, port, ca, token, count = sys.argv[1:]
context = ssl.create_default_context(cafile=ca)
for index in range(int(count)):
    connection = http.client.HTTPSConnection("127.0.0.1", int(port), context=context, timeout=60)
    try:
        if token:
            connection.set_tunnel(host, 443, {"Proxy-Authorization": "Basic " + token})
        else:
            connection.sock = context.wrap_socket(socket.create_connection(("127.0.0.1", int(port))), server_hostname=host)
        connection.request("GET", f"/{index}", headers={"Host": host})
        reply = connection.getresponse()
        print(reply.status, reply.getheader("x-last", ""), hashlib.sha256(reply.read()).hexdigest())
    except Exception:
        print("failed")
    connection.close()
`;

let server, stage, direct, answer;

beforeAll(async () => {
  const { ca, tls } = await issueFor(OPEN, KEYED);
  server = createServer(tls, (socket) =>
    socket.on('error', () => {}).on('data', (bytes) => answer(socket.setNoDelay(), bytes.toString('latin1'))),
  );
  const address = await listen(server);
  stage = await startProtocolStage(
    ca,
    { [OPEN]: address, [KEYED]: address },
    {
      credentials: { api: { secret: 'key', env: 'KEY', inject: 'bearer' } },
      rules: [{ allow: `https://${OPEN}/**` }, { allow: `https://${KEYED}/**`, credential: 'api' }],
    },
    { limits: { handshakesPerSecond: 10_000 } },
  );
  direct = { port: server.address().port, caFile: join(stage.home.root, 'origin.pem') };
});
afterAll(() => Promise.all([stage.close(), server.close()]));

const outcome = (status, last, body) => `${status} ${last ?? ''} ${hash('sha256', body)}`;

/** Each client fetches every reply, and gives what it made of each. */
const CLIENTS = {
  async curl(host, { port, caFile, proxyUrl }) {
    const route = proxyUrl ? ['--proxy', proxyUrl] : ['--connect-to', `::127.0.0.1:${port}`];
    const folder = join(stage.home.root, `${host}-${port}`);
    const { stdout } = await finish(
      spawn('curl', [
        ...['-qs', '--cacert', caFile, ...route, '--create-dirs', '-o', `${folder}/#1`],
        ...['-w', '%{exitcode},%{http_code},%header{x-last}\n', `https://${host}/[0-${REPLIES.length - 1}]`],
      ]),
    );
    return REPLIES.map((_, index) => {
      const [code, status, last] = stdout.split('\n')[index].split(',');
      const file = `${folder}/${index}`;
      return code === '0' ? outcome(status, last, existsSync(file) ? readFileSync(file) : '') : 'failed';
    });
  },
  async node(host, { port, caFile, secure }) {
    const fetchOne = async (index) => {
      const socket = secure ? await secure(host) : connect({ port, servername: host, ca: readFileSync(caFile) });
      const request = get({ host, path: `/${index}`, defaultPort: 443, createConnection: () => socket });
      const [reply] = await once(
        request.on('error', () => {}),
        'response',
      );
      return outcome(reply.statusCode, reply.headers['x-last'], await buffer(reply).finally(() => socket.destroy()));
    };
    const outcomes = [];
    for (const index of REPLIES.keys()) outcomes.push(await fetchOne(index).catch(() => 'failed'));
    return outcomes;
  },
  async python(host, { port, caFile, proxyUrl }) {
    const token = proxyUrl ? btoa(`outkey:${new URL(proxyUrl).password}`) : '';
    const { stdout } = await finish(spawn('python3', ['-c', PYTHON, host, port, caFile, token, REPLIES.length]));
    return stdout.trimEnd().split('\n');
  },
};

const fetchAll = (host, route) => Promise.all(Object.values(CLIENTS).map((client) => client(host, route)));

test(`a reply that all three accept arrives byte for byte (seed ${SEED})`, async () => {
  // A client that cannot make sense of a reply may wait for the connection to close.
  let closes = () => true;
  answer = async (socket, request) => {
    const reply = REPLIES[/\/(\d+)/.exec(request)[1]];
    const wire = wireOf(reply);
    socket.write(wire.slice(0, reply.cut), 'latin1');
    await sleep(1);
    socket[closes(reply) ? 'end' : 'write'](wire.slice(reply.cut), 'latin1');
  };
  const [expected, ...others] = await fetchAll(OPEN, direct);
  const accepted = [...REPLIES.keys()].filter(
    (index) => expected[index] !== 'failed' && others.every((outcomes) => outcomes[index] === expected[index]),
  );
  expect(accepted.length).toBeGreaterThan(REPLIES.length / 2);

  closes = endsByClosing;
  const differences = [];
  for (const host of [OPEN, KEYED]) {
    const brokered = await fetchAll(host, stage.broker);
    for (const index of accepted) {
      const got = brokered.map((outcomes) => outcomes[index]);
      if (got.some((each) => each !== expected[index])) differences.push({ host, ...REPLIES[index], got });
    }
  }
  expect(differences).toEqual([]);
});

const OK = 'HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok';

test('O1: a 100 that nobody asked for is skipped, each time on one connection', async () => {
  answer = (socket) => socket.write(`HTTP/1.1 100 Continue\r\n\r\n${OK}`);
  const { stdout } = await stage.broker.curl(`https://${OPEN}/`, `https://${OPEN}/`);
  expect(stdout.match(/^(ok)?HTTP\/1.1 \d+/gm)).toEqual(['HTTP/1.1 200', 'okHTTP/1.1 200']);
});

test('O2: space before a colon is removed, and a folded line is joined', async () => {
  answer = (socket) => socket.write(OK.replace('\r\n', '\r\nX-Frame-Options : deny\r\nX-Folded: a :\r\n\tb\r\n'));
  expect((await stage.broker.curl(`https://${OPEN}/`)).head).toContain('X-Frame-Options: deny\r\nX-Folded: a : b\r\n');
});

test.for(['Content-Length : 3\r\nContent-Length: 2', 'Transfer-Encoding : chunked\r\nContent-Length: 2'])(
  'a head that is mended into two framings is refused: %j',
  async (fields) => {
    answer = (socket) => socket.write(`HTTP/1.1 200 OK\r\n${fields}\r\n\r\nok`);
    expect((await stage.broker.curl(`https://${OPEN}/`)).status).toBe(502);
  },
);

test.for(['--http1.1', '--http2'])('O3: a query in raw UTF-8 is forwarded as it came, with %s', async (version) => {
  const lines = [];
  answer = (socket, request) => (
    lines.push(Buffer.from(request.split('\r')[0], 'latin1').toString()),
    socket.write(OK)
  );
  const paths = ['/search?q=café', '/plain', '/?日本=語'];
  const { stdout } = await stage.broker.curl(version, ...paths.map((path) => `https://${OPEN}${path}`));
  expect(stdout.match(/\r\nok/g)).toHaveLength(3);
  expect(lines).toEqual(paths.map((path) => `GET ${path} HTTP/1.1`));
});

test.for(['--http1.1', '--http2'])('O4: a 413 before a large upload has ended arrives, with %s', async (version) => {
  const file = stage.home.write('large', Buffer.alloc(30 << 20));
  answer = (socket) =>
    socket.writable &&
    socket.pause().end('HTTP/1.1 413 Too Large\r\nContent-Length: 4\r\n\r\nless', () => socket.destroy());
  const answers = [];
  for (let round = 0; round < 12; round++)
    answers.push(await stage.broker.curl(version, '-H', 'Expect:', '-T', file, `https://${OPEN}/`));
  expect(answers.map(({ status }) => status)).toEqual(Array(12).fill(413));
});

test('an origin that closes in the middle of an upload, with no reply, gives a 502', async () => {
  answer = (socket) => socket.destroy();
  const file = stage.home.write('large', Buffer.alloc(30 << 20));
  expect((await stage.broker.curl('-H', 'Expect:', '-T', file, `https://${OPEN}/`)).status).toBe(502);
});

test('a line break that is left of an earlier reply does not keep the next head from being mended', async () => {
  answer = (socket) => socket.write(`\r\nHTTP/1.1 100 Continue\r\n\r\n${OK}`);
  expect((await stage.broker.curl(`https://${OPEN}/`)).status).toBe(200);
});

test('a connection that HTTP/1.0 calls both kept and closed is not used again', async () => {
  const used = new Set();
  answer = (socket) => {
    used.add(socket);
    socket.write('HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nConnection: close\r\nContent-Length: 0\r\n\r\n');
  };
  for (let count = 0; count < 5; count++) await stage.broker.curl(`https://${OPEN}/`);
  expect(used.size).toBe(5);
});

/** Serves `stored` as gzip from the host that has a credential, and gives what curl saved. */
async function download(stored) {
  const head = `HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: ${stored.length}\r\n\r\n`;
  answer = (socket) => socket.write(Buffer.concat([Buffer.from(head), stored]));
  const file = stage.home.write('saved', '');
  const { code } = await stage.broker.curl('-o', file, `https://${KEYED}/app.tar.gz`);
  const [saved] = readFileSync(file, 'latin1').match(/(?<=\r\n\r\n).*/s) ?? [''];
  return { code, saved: Buffer.from(saved, 'latin1') };
}

test('R1: a large stored archive that is labelled gzip arrives as it is stored', async () => {
  const stored = gzipSync(randomBytes(5 << 20), { level: 1 });
  const { code, saved } = await download(stored);
  expect([code, saved.equals(stored)]).toEqual([0, true]);
});

test('one that holds a secret far inside is broken off before any of the secret', async () => {
  const start = randomBytes(3 << 20);
  const { code, saved } = await download(gzipSync(Buffer.concat([start, Buffer.from(KEY), start]), { level: 1 }));
  expect(code).not.toBe(0);
  expect(gunzipSync(saved, { finishFlush: 2 }).length).toBeLessThanOrEqual(start.length);
  expect(await stage.entriesFor('/app.tar.gz')).toContainEqual(
    expect.objectContaining({ error: 'unscannable_reply', findings: ['echoed_secret'] }),
  );
});

test("a secret in a gzip file's name is replaced", async () => {
  const plain = gzipSync('text');
  const named = Buffer.concat([plain.subarray(0, 10), Buffer.from(`${KEY}\0`), plain.subarray(10)]).fill(8, 3, 4);
  const { saved } = await download(named);
  expect([String(gunzipSync(saved)), saved.includes(stage.broker.env.KEY)]).toEqual(['text', true]);
});

test('a secret in a gzip member behind padding is withheld', async () => {
  const { saved } = await download(Buffer.concat([gzipSync('a'), Buffer.alloc(4), gzipSync(`key key key ${KEY}`)]));
  expect(String(saved)).toContain('goes on after its compressed data');
});

test.for([
  ['text/event-stream', undefined],
  ['application/x-ndjson', undefined],
  ['application/octet-stream', 'gzip'],
])('a steady compressed stream of %s arrives before its end, and whole', async ([type, coding]) => {
  const gzip = createGzip();
  let sent = '';
  const timer = setInterval(() => (gzip.write('data: a\n\n'), gzip.flush(), (sent += 'data: a\n\n')), 20);
  answer = (socket) => {
    socket.write(`HTTP/1.1 200 OK\r\nContent-Type: ${type}\r\nContent-Encoding: gzip\r\nConnection: close\r\n\r\n`);
    gzip.pipe(socket);
  };
  const socket = await stage.broker.secure(KEYED);
  const [reply] = await once(get({ host: KEYED, defaultPort: 443, createConnection: () => socket }), 'response');
  await once(reply, 'readable');
  clearInterval(timer);
  gzip.end();
  const body = await buffer(reply);
  expect([reply.headers['content-encoding'], String(coding ? gunzipSync(body) : body)]).toEqual([coding, sent]);
});

test('R2: a 206 that answers a plain GET is withheld with the way out', async () => {
  answer = (socket) => socket.write(OK.replace('200 OK', '206 Partial Content\r\nContent-Range: items 0-1/9'));
  expect(await stage.broker.curl(`https://${KEYED}/`)).toMatchObject({
    status: 502,
    body: expect.stringContaining('permit: ranges'),
  });
});
