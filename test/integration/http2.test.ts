import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { constants, createSecureServer } from 'node:http2';
import { createServer } from 'node:https';
import { buffer, text } from 'node:stream/consumers';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { talk } from '../support/broker.ts';
import { eventually } from '../support/eventually.ts';
import { issueFor, listen, startProtocolStage } from '../support/protocol-stage.ts';
import { KEY } from '../support/stage.ts';

const [OLD, NEW] = ['h1.example.test', 'h2.example.test'];
let stage, servers, handler, seen;

beforeAll(async () => {
  const { ca, tls } = await issueFor(OLD, NEW);
  const serve = (request, response) => {
    seen.push({ version: request.httpVersion, url: request.url, headers: request.headers });
    handler(
      request.on('error', () => {}),
      response,
    );
  };
  servers = [createServer(tls, serve), createSecureServer(tls, serve)];
  stage = await startProtocolStage(
    ca,
    { [OLD]: await listen(servers[0]), [NEW]: await listen(servers[1]) },
    {
      credentials: { api: { secret: 'key', env: 'KEY', inject: 'bearer' } },
      rules: [
        { allow: 'https://*.example.test/**', credential: 'api', permit: 'cookies' },
        { deny: 'DELETE https://*.example.test/**' },
      ],
    },
  );
});
afterAll(() => stage.close().finally(() => servers.forEach((server) => server.close())));
beforeEach(() => {
  seen = [];
  handler = (_, response) => response.end('ok');
});

async function ask(session, headers, body) {
  const stream = session.request(headers, { endStream: body === undefined });
  if (body !== undefined) stream.end(body);
  let trailers;
  stream.once('trailers', (fields) => (trailers = fields));
  const [[head], content] = await Promise.all([once(stream, 'response'), buffer(stream)]);
  return { status: head[':status'], head, content, trailers };
}

test.for([
  ['--http1.1', OLD, '1.1'],
  ['--http1.1', NEW, '2.0'],
  ['--http2', OLD, '1.1'],
  ['--http2', NEW, '2.0'],
])(
  'curl %s reaches %s: the key goes in, 3 MiB go both ways, and the echo is scrubbed',
  async ([flag, host, version]) => {
    const sent = randomBytes(3 * 2 ** 19).toString('hex');
    handler = async (request, response) => {
      const body = await buffer(request);
      response.writeHead(200, { 'x-echo': request.headers.authorization, 'alt-svc': 'h3=":443"' }).end(`${body}${KEY}`);
    };
    const { head, body } = await stage.broker.curl(
      flag,
      '--data-binary',
      `@${stage.home.write('body', sent)}`,
      `https://${host}/a%2Fb?c=d`,
    );
    expect(seen).toMatchObject([{ version, url: '/a%2Fb?c=d', headers: { authorization: `Bearer ${KEY}` } }]);
    expect(head).toMatch(flag === '--http2' ? /^HTTP\/2 200/m : /^HTTP\/1.1 200/m);
    expect(head).toContain(`Bearer ${stage.broker.env.KEY}`);
    expect(head).not.toContain('alt-svc');
    expect(body === sent + stage.broker.env.KEY).toBe(true);
  },
);

test.for([OLD, NEW])('trailers from %s arrive scrubbed, over either version', async (host) => {
  handler = (_, response) => {
    response.write('body');
    response.addTrailers({ 'x-sum': `of ${KEY}` });
    response.end();
  };
  const { content, trailers } = await ask(await stage.http2(host), { ':path': '/', te: 'trailers' });
  expect([String(content), trailers['x-sum']]).toEqual(['body', `of ${stage.broker.env.KEY}`]);
  const reply = await talk(
    await stage.broker.secure(host),
    `GET / HTTP/1.1\r\nHost: ${host}\r\nConnection: close\r\n\r\n`,
  );
  expect(reply).toContain(`0\r\nx-sum: of ${stage.broker.env.KEY}\r\n\r\n`);
});

test('each stream of a connection is judged on its own, and a slow one holds up no other', async () => {
  const held = [];
  handler = ({ url }, response) => (url === '/slow' ? held.push(response) : response.end('ok'));
  const session = await stage.http2(OLD);
  const slow = ask(session, { ':path': '/slow', cookie: ['a=1', 'b=2'] });
  const refusals = [
    [{ ':method': 'DELETE' }, 'denied_by_rule'],
    [{ ':method': 'delete' }, 'unsupported_request'],
    [{ ':authority': NEW }, 'host_mismatch'],
    [{ ':authority': OLD, host: NEW }, 'invalid_host'],
    [{ authorization: 'Bearer theirs' }, 'foreign_key'],
    [Object.fromEntries(Array.from({ length: 300 }, (_, index) => [`x-${index}`, '1'])), 'request_too_large'],
  ];
  const replies = await Promise.all(refusals.map(([headers]) => ask(session, { ':path': '/judged', ...headers })));
  expect(replies.map(({ content }) => JSON.parse(content).error)).toEqual(refusals.map(([, error]) => error));
  expect(String((await ask(session, { ':path': '/quick' })).content)).toBe('ok');
  expect(await stage.entriesFor('/judged')).toHaveLength(refusals.length);

  await eventually(() => held[0].end('late'));
  expect(String((await slow).content)).toBe('late');
  expect(seen.find(({ url }) => url === '/slow').headers.cookie).toBe('a=1; b=2');
  expect(seen.map(({ url }) => url).toSorted()).toEqual(['/quick', '/slow']);
});

test.for([OLD, NEW])(
  'H9: when a client drops 100 streams midway, %s sees 100 closes and the log has 100 entries',
  async (host) => {
    let closes = 0;
    handler = (_, response) => response.once('close', () => closes++).write('begun\n');
    const session = await stage.http2(host);
    const drop = async () => {
      const stream = session.request({ ':path': `/${host}` }).on('error', () => {});
      await once(stream, 'data');
      stream.close(constants.NGHTTP2_CANCEL);
    };
    await Promise.all(Array.from({ length: 100 }, drop));
    await eventually(async () => {
      expect(closes).toBe(100);
      expect((await stage.entriesFor(`/${host}`)).map(({ error }) => error)).toEqual(
        Array(100).fill('connection_closed'),
      );
    });
  },
);

test.for(['the stream', 'the connection'])(
  'a reply that loses %s midway is not taken for whole, and its held tail is not sent',
  async (what) => {
    let breakOff;
    handler = ({ stream }, response) => {
      response.write(`first\n${KEY.slice(0, -1)}`);
      breakOff = () => (what === 'the stream' ? stream.destroy(new Error('lost')) : stream.session.destroy());
    };
    const stream = (await stage.http2(NEW)).request({ ':path': '/' });
    let received = '';
    stream.on('data', (data) => (received += data));
    await once(stream, 'data');
    breakOff();
    const [error] = await once(stream, 'error');
    expect([error.code, received]).toEqual(['ERR_HTTP2_STREAM_ERROR', 'first\n']);
  },
);

test.for([
  [
    'malformed frames',
    () => Buffer.concat([Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n'), Buffer.alloc(64, 0x01).fill(0, 0, 2)]),
  ],
  ['no preface', () => Buffer.from('GET / HTTP/1.1\r\nHost: h1.example.test\r\n\r\n')],
])('a connection with %s is closed and recorded', async ([, bytes]) => {
  const count = async () =>
    (await stage.home.auditEntries()).filter(({ error }) => error === 'malformed_request').length;
  const before = await count();
  await talk(await stage.broker.secure(OLD, { ALPNProtocols: ['h2'] }), bytes());
  await eventually(async () => expect(await count()).toBe(before + 1));
  expect(seen).toEqual([]);
});

test.for([
  ['far too many fields', Object.fromEntries(Array.from({ length: 600 }, (_, index) => [`x-${index}`, '1']))],
  ['a length and no body', { 'content-length': '5' }],
])('a head with %s, which nghttp2 resets itself, is recorded', async ([, headers]) => {
  const count = async () =>
    (await stage.home.auditEntries()).filter(({ error }) => error === 'malformed_request').length;
  const before = await count();
  const session = await stage.http2(OLD);
  await expect(ask(session, { ':path': '/', ...headers })).rejects.toThrow(/NGHTTP2/);
  session.close();
  await eventually(async () => expect(await count()).toBe(before + 1));
  expect(seen).toEqual([]);
});

test('a flood of resets ends its own connection, and no other', async () => {
  const [flooder, quiet] = [await stage.http2(OLD), await stage.http2(OLD)];
  const closed = new Promise((resolve) => flooder.once('close', resolve));
  for (let round = 0; round < 50 && !flooder.destroyed && !flooder.closed; round++) {
    const streams = Array.from({ length: 100 }, () =>
      flooder.request({ ':method': 'DELETE', ':path': '/' }, { endStream: false }).on('error', () => {}),
    );
    await new Promise(setImmediate);
    for (const stream of streams) stream.close(constants.NGHTTP2_CANCEL);
    await ask(quiet, { ':path': '/' });
  }
  await closed;
  expect(await text(quiet.request({ ':path': '/' }))).toBe('ok');
  expect(stage.broker.log()).toBe('');
});

test('a reset with no error code is a failure too, before the head and after it', async () => {
  const session = await stage.http2(NEW);
  handler = ({ stream }) => stream.destroy();
  expect(JSON.parse((await ask(session, { ':path': '/' })).content).error).toBe('upstream_failed');

  let origin;
  handler = ({ stream }, response) => {
    origin = stream;
    // More than the windows hold, so that the stream cannot be ended ahead of the reset.
    response.write(Buffer.alloc(2 ** 21, '\n'));
  };
  const stream = session.request({ ':path': '/' });
  await once(stream, 'response');
  origin.destroy();
  await expect(buffer(stream)).rejects.toMatchObject({ code: 'ERR_HTTP2_STREAM_ERROR' });
});

test.for([OLD, NEW])('a compressed message from %s is withheld, and no secret hides in a prefix', async (host) => {
  const session = await stage.http2(host);
  const receive = async (...parts) => {
    handler = (_, response) =>
      response
        .writeHead(200, { 'content-type': 'application/connect+json' })
        .end(Buffer.concat(parts.map((part) => Buffer.from(part))));
    const stream = session.request({ ':path': '/messages' }).on('error', () => {});
    let received = '';
    await new Promise((resolve) => stream.on('data', (data) => (received += data)).once('close', resolve));
    return received;
  };
  expect(await receive([1, 0, 0, 0, 6], 'packed')).toBe('');
  expect(await receive([0], KEY, '\n')).not.toContain(KEY);
});
