// Tries out private-apis.ts over connections in memory. A worker that finds one of them changed does not start.
// `descriptorOf` needs no check: if it finds nothing, no socket can be handed to a worker.
import { deepEqual, equal, match, rejects, throws } from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import { connect, createServer as createHttp2Server, type ServerHttp2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import { duplexPair } from 'node:stream';
import { Client } from 'undici';
import { messageOf, OutkeyError } from '../../core/errors.ts';
import { scaledTimeout } from '../../core/time-scale.ts';
import * as api from './private-apis.ts';

const DEADLINE_MS = scaledTimeout(30_000);
const ORIGIN = 'http://check.invalid';
const TEXT_FRAME = 1;

const CHECKS = {
  "Node's HTTP/1.1 parser": checkHttp1,
  "restarting Node's HTTP/1.1 parser": checkRestart,
  "Node's HTTP/2 streams": checkHttp2,
  "undici's handlers": checkUndici,
  "the end of undici's replies": checkCutReply,
  "ws's frame parser": checkWs,
};

/** This also loads ws and undici's parser, which a worker cannot read from disk once it is jailed. */
export async function checkPrivateApis(): Promise<void> {
  for (const [name, check] of Object.entries(CHECKS)) {
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise((_, reject) => (timer = setTimeout(reject, DEADLINE_MS, new Error('no answer in time'))));
    try {
      await Promise.race([check(), late]);
    } catch (cause) {
      const message = `The broker relies on ${name}, and the check of that fails under Node ${process.version}: ${messageOf(cause)}`;
      const fix = 'Use a version of Node that this release supports, and install Outkey again.';
      throw new OutkeyError('not_set_up', message, fix, { cause });
    } finally {
      clearTimeout(timer);
    }
  }
}

/** The body of a request for an upgrade must be left unparsed, and its connection must take one reply at a time. */
async function checkHttp1(): Promise<void> {
  const [client, socket] = duplexPair();
  const server = createServer();
  const upgraded = once(server, 'upgrade');
  server.emit('connection', socket);
  api.stopAtUpgrades(socket);
  client.write('POST / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 4\r\n\r\nbody');
  const [request, , unparsed] = (await upgraded) as [IncomingMessage, unknown, Buffer];
  equal(String(unparsed), 'body');

  api.requireNoReplyUnderWay(request);
  const response = api.lastResponseTo(request);
  throws(() => api.requireNoReplyUnderWay(request));
  response.writeHead(204).end();
  match(String(await once(client, 'data')), /^HTTP\/1\.1 204 .*Connection: close/s);
}

/** A parser that has failed must read the next request whole. */
async function checkRestart(): Promise<void> {
  const [client, socket] = duplexPair();
  const server = createServer();
  const good = Buffer.from('GET /second HTTP/1.1\r\nHost: a\r\n\r\n');
  server.once('clientError', () => api.parseAgain(socket, good, good.length));
  const requested = once(server, 'request');
  server.emit('connection', socket);
  client.write('GET /\0 HTTP/1.1\r\n');
  const [request] = (await requested) as [IncomingMessage];
  deepEqual([request.url, request.rawHeaders], ['/second', ['Host', 'a']]);
}

/** A reply that is cut short must not pass for a whole one, and heads must come with their repeated fields apart. */
async function checkHttp2(): Promise<void> {
  const [near, far] = duplexPair();
  const server = createHttp2Server().on('stream', (stream: ServerHttp2Stream, fields) => {
    stream.on('error', () => {}).respond({ repeated: ['a', 'b'] });
    if (fields[':path'] === '/whole') stream.end('all');
    else stream.write('part');
  });
  api.serveHttp2(server, Object.assign(far, { secureConnecting: true }));
  const session = connect(ORIGIN, { createConnection: () => near }).on('error', () => {});
  try {
    const whole = session.request({ ':path': '/whole' });
    const isWhole = api.watchForTrueEnd(whole);
    let fields: string[] = [];
    api.onRawFields(whole, 'response', (raw) => (fields = raw));
    await once(whole.resume(), 'end');
    equal(isWhole(), true);
    match(fields.join(), /^:status,200,.*repeated,a,repeated,b/);

    const partial = session.request({ ':path': '/partial' }).on('error', () => {});
    const seemsWhole = api.watchForTrueEnd(partial);
    await once(partial, 'data');
    near.destroy();
    await new Promise((resolve) => partial.once('close', resolve));
    equal(seemsWhole(), false);
  } finally {
    session.destroy();
    far.destroy();
  }
}

/** A reply's head, body and trailers must each arrive as the origin sent them, through the filter. */
async function checkUndici(): Promise<void> {
  const [near, origin] = duplexPair();
  const reply = 'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\nLast: \xe9\r\n\r\n';
  origin.once('data', () => setImmediate(() => origin.write(reply, 'latin1')));
  const seen: unknown[] = [];
  const filter = (parser: api.ReplyParser) => (bytes: Buffer) => {
    seen.push(parser.isAtHead(), parser.awaitsReply());
    parser.parse(bytes);
  };
  const client = new Client(ORIGIN, {
    connect: (_, done) =>
      queueMicrotask(() => {
        done(null, near as Socket);
        api.filterReplies(near, filter);
      }),
  });
  await new Promise((resolve, reject) => {
    api.dispatchRaw(
      client,
      { method: 'GET', path: '/' },
      {
        onConnect() {},
        onUpgrade() {},
        onHeaders: (status, raw) => seen.push(status, ...raw),
        onData: (chunk) => seen.push(String(chunk)) > 0,
        onComplete: (raw) => resolve(seen.push(...raw)),
        onError: reject,
      },
    );
  }).finally(() => client.destroy());
  deepEqual(seen, [true, true, 200, 'Transfer-Encoding', 'chunked', 'body', 'Last', '\xe9']);
}

/** A reply that only its connection's end marks must fail if that was cut. */
async function checkCutReply(): Promise<void> {
  const [near, origin] = duplexPair();
  origin.once('data', () => setImmediate(() => origin.end('HTTP/1.0 200 OK\r\n\r\npart')));
  const client = new Client(ORIGIN, {
    connect: (_, done) =>
      queueMicrotask(() => {
        done(null, near as Socket);
        api.failCutReplies(near, () => true);
      }),
  });
  const reading = client.request({ method: 'GET', path: '/' }).then(({ body }) => body.text());
  await rejects(reading, { code: 'ECONNRESET' }).finally(() => client.destroy());
}

/** A message must come out as it was framed, and one above the limit must fail. */
async function checkWs(): Promise<void> {
  const parser = api.createFrameParser({ maxPayload: 4, maxFragments: 4, maxBufferedChunks: 4 });
  const received = once(parser, 'message');
  parser.write(api.encodeFrame(TEXT_FRAME, Buffer.from('text')));
  deepEqual(await received, [Buffer.from('text'), false]);

  const next = once(parser, 'message').then(
    () => 'passed',
    () => 'refused',
  );
  parser.write(api.encodeFrame(TEXT_FRAME, Buffer.from('too long')));
  equal(await next, 'refused');
}
