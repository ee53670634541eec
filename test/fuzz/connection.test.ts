// What looks at a connection's first bytes, and must leave them for the parser or the origin.
import assert from 'node:assert/strict';
import { Duplex, PassThrough } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { setImmediate } from 'node:timers/promises';
import { connect } from 'node:tls';
import { canonicalHost } from '../../broker/net/host.ts';
import { peekServerName } from '../../broker/proxy/connection/passthrough.ts';
import { peekSignedToken } from '../../broker/proxy/connection/proxy-token.ts';
import { sniff } from '../../broker/proxy/connection/sniff.ts';
import { Refusal } from '../../broker/net/refusal.ts';
import { bytesOf, chunkSizes, chunksOf, fuzz, mutated, outcomeOf } from './fuzz.ts';

function helloFor(options) {
  return new Promise((resolve) => {
    const socket = new Duplex({ read() {}, write: (hello) => resolve(hello.toString('latin1')) });
    connect({ socket, ...options });
  });
}

const HELLOS = [
  await helloFor({ servername: 'Api.example.test' }),
  await helloFor({ servername: 'a.test', maxVersion: 'TLSv1.2', ALPNProtocols: ['h2'] }),
];
const HEADS = [
  `CONNECT a.test:443 HTTP/1.1\r\nProxy-Authorization: Basic ${btoa('u:a.b.c')}\r\n\r\n\x16\x03`,
  `POST http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\nproxy-authorization: basic ${btoa(':d.e')}\r\n\r\n`,
];

const SSL_REQUEST = '\0\0\0\x08\x04\xd2\x16\x2f';

function isPostgresOpening(chunk) {
  const length = chunk.length < 8 ? 0 : chunk.readUInt32BE();
  return length >= 8 && length <= 10_000 && /^(0003|04d216(2e|2f|30))/.test(chunk.toString('hex', 4, 8));
}

/** What `peek` makes of the chunks. If it still waits after the last, the client hangs up. */
async function look(peek, chunks) {
  const socket = new PassThrough({ highWaterMark: 2 ** 20 });
  let isSettled = false;
  const outcome = outcomeOf(() => peek(socket), Refusal).finally(() => (isSettled = true));
  for (const chunk of chunks) await setImmediate(socket.write(chunk));
  await setImmediate();
  if (!isSettled) return (socket.destroy(), await outcome, 'waiting');
  const { value, error } = await outcome;
  assert.deepEqual(await buffer(socket.end()), Buffer.concat(chunks));
  return error?.error ?? value;
}

fuzz(
  'the first byte names the protocol, and nothing is consumed',
  200,
  {
    bytes: mutated([...HELLOS, ...HEADS, 'SSH-2.0', 'get /', SSL_REQUEST].map((text) => text.slice(0, 12))),
    sizes: chunkSizes,
  },
  async ({ bytes, sizes }) => {
    const chunks = chunksOf(bytes, sizes);
    const kinds = {
      waiting: bytes === '',
      tls: bytes[0] === '\x16',
      http: /^[A-Z]/.test(bytes),
      postgres: chunks.length > 0 && isPostgresOpening(chunks[0]),
      unknown_protocol: true,
    };
    assert.equal(
      await look(sniff, chunks),
      Object.keys(kinds).find((kind) => kinds[kind]),
    );
  },
);

fuzz(
  'a server name is canonical and stands in the hello, however that is cut',
  40,
  { bytes: mutated(HELLOS), sizes: chunkSizes },
  async ({ bytes, sizes }) => {
    const name = await look(peekServerName, chunksOf(bytes, sizes));
    assert.equal(name, await look(peekServerName, [bytesOf(bytes)]));
    if (HELLOS.includes(bytes)) assert.match(name, /\.test$/);
    if (name && name !== 'waiting') assert.ok(bytes.toLowerCase().includes(name) && canonicalHost(name) === name);
  },
);

fuzz(
  "a proxy's token is the same however the head is cut",
  100,
  { bytes: mutated(HEADS, ['\r\n', '\n\n', '\r\n\r\n']), sizes: chunkSizes },
  async ({ bytes, sizes }) =>
    assert.equal(await look(peekSignedToken, chunksOf(bytes, sizes)), await look(peekSignedToken, [bytesOf(bytes)])),
);
