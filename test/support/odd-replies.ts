// Replies as servers really write them: lawful oddities, and some faults that clients forgive.
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import fc from 'fast-check';

const seldom = (usual, ...others) =>
  fc.oneof({ arbitrary: fc.constant(usual), weight: 3 }, { arbitrary: fc.constantFrom(...others), weight: 1 });

const INTERIM = [
  'HTTP/1.1 100 Continue\r\n\r\n',
  'HTTP/1.1 100 \r\nServer: old\r\n\r\n',
  'HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n',
];

const FIELDS = [
  'X-Empty:',
  'X-Tight:value',
  'X-Padded: \t value \t',
  'X-Frame-Options : deny',
  'X-Folded: one\r\n two',
  'X-Latin: Z\xfcrich',
  'X-Utf8: Z\xc3\xbcrich',
  'x_odd.name~: 1',
  `X-Long: ${'a'.repeat(9000)}`,
  'Vary: a\r\nVary: b',
  'Content-Type: text/plain\r\nContent-Type: text/html',
  'Content-Type: application/json',
  'Content-Disposition: attachment; filename="caf\xe9.txt"',
  'Location: /a b\r\nLocation: /c',
  'ETag: "a"\r\nETag: "b"',
  'Upgrade: h2,h2c\r\nConnection: Upgrade',
  'Keep-Alive: timeout=0, max=junk',
  'Connection: keep-alive, close',
  'Trailer: X-Sum',
  'Date: yesterday',
  'HTTP2-Settings: AAMAAABk',
];

const CODINGS = {
  gzip: gzipSync,
  'x-gzip': gzipSync,
  GZIP: (bytes) => Buffer.concat([gzipSync(bytes), gzipSync(bytes)]),
  deflate: deflateSync,
  br: brotliCompressSync,
  identity: (bytes) => bytes,
  'UTF-8': (bytes) => bytes,
  none: (bytes) => bytes,
};

const chunks = (body, size, last = '0\r\n\r\n') =>
  `${body.replace(/.{1,700}/gs, (part) => `${size(part.length.toString(16))}\r\n${part}\r\n`)}${last}`;

/** Each gives the fields that frame a body, and the body on the wire. */
const FRAMINGS = {
  length: (body) => [[`Content-Length: ${body.length}`], body],
  paddedLength: (body) => [[`content-length:  00${body.length} `], body],
  twoLengths: (body) => [[`Content-Length: ${body.length}`, `Content-Length: ${body.length}`], body],
  surplus: (body) => [[`Content-Length: ${body.length}`], `${body}\r\n`],
  close: (body) => [[], body],
  identity: (body) => [['Transfer-Encoding: identity'], body],
  chunked: (body) => [['Transfer-Encoding: chunked'], chunks(body, String)],
  capitals: (body) => [['TRANSFER-ENCODING: Chunked'], chunks(body, (size) => `00${size.toUpperCase()}`)],
  extensions: (body) => [['Transfer-Encoding: chunked'], chunks(body, (size) => `${size};name="a b"`)],
  paddedSize: (body) => [['Transfer-Encoding: chunked'], chunks(body, (size) => `${size} `)],
  trailers: (body) => [['Transfer-Encoding: chunked'], chunks(body, String, '0\r\nX-Sum: 1\r\n\r\n')],
};

export const oddReply = fc.record({
  interim: seldom('', ...INTERIM),
  version: seldom('1.1', '1.0'),
  status: seldom(200, 201, 204, 299, 304, 404, 407, 418, 421, 500, 599),
  reason: seldom(' OK', '', ' ', ' Tr\xe8s bien'),
  fields: fc.uniqueArray(fc.constantFrom(...FIELDS), { maxLength: 2 }),
  coding: seldom(undefined, ...Object.keys(CODINGS)),
  framing: fc.constantFrom(...Object.keys(FRAMINGS)),
  bytes: fc.constantFrom(0, 1, 100, 40_000),
  /** The reply is sent in two writes, which meet here. */
  cut: fc.nat(120),
});

/** One byte a character. */
export function wireOf(reply) {
  const { interim, version, status, reason, fields, coding, framing, bytes } = reply;
  const plain = Buffer.from(Array.from({ length: bytes }, (_, index) => (index * index) % 251));
  const stored = coding ? CODINGS[coding](plain) : plain;
  const [framed, body] = FRAMINGS[framing](stored.toString('latin1'));
  const head = [`HTTP/${version} ${status}${reason}`, ...fields, ...(coding ? [`Content-Encoding: ${coding}`] : [])];
  if (endsByClosing(reply)) head.push('Connection: close');
  return `${interim}${[...head, 'X-Last: whole', ...framed].join('\r\n')}\r\n\r\n${[204, 304].includes(status) ? '' : body}`;
}

/** Clients disagree on where the bodies of these end, or have no way to tell, and would wait for more. */
export function endsByClosing({ version, status, framing }) {
  return version === '1.0' || [204, 304].includes(status) || ['close', 'identity'].includes(framing);
}
