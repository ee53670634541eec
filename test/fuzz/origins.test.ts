// What mends an origin's head, decodes its body, and empties its fields.
import assert from 'node:assert/strict';
import { Readable } from 'node:stream';
import { brotliCompressSync, brotliDecompressSync, deflateSync, gunzipSync, gzipSync, inflateSync } from 'node:zlib';
import fc from 'fast-check';
import { fromRawHeaders } from '../../broker/http/message.ts';
import { searchCompressed } from '../../broker/proxy/reply/compressed.ts';
import { Redactor } from '../../broker/proxy/reply/redact.ts';
import { patternsFor } from '../../broker/proxy/reply/redaction-patterns.ts';
import { requireScannable } from '../../broker/proxy/reply/scannable.ts';
import { Scrubber } from '../../broker/proxy/reply/scrub.ts';
import { mendingHeads } from '../../broker/proxy/upstream/mend-head.ts';
import { bytesOf, chunkSizes, chunksOf, fuzz, mutated, outcomeOf } from './fuzz.ts';

const KEY = 'sk_live_Zx81mQv7';
const PATTERNS = [patternsFor([KEY], 'STANDS_FOR')];

const FIELDS = ['A : b\r\n c\r\nTransfer-Encoding: identity', 'Connection: keep-alive, close'];
const fields = mutated(FIELDS, [' :', '\r\n ', '\t', '\r\nB: c']).filter((text) => !/\n\r?\n|^\r?\n|\n\r?$/.test(text));
const BODY = 'HTTP/1.1 100 x\r\nA : b\r\n\r\n';

/** Gives what a parser gets, which is at a head until it has read a final one. */
function mended(chunks) {
  let parsed = '';
  const mend = mendingHeads({
    parse: (bytes) => (parsed += bytes.toString('latin1')),
    isAtHead: () => !/HTTP\/1\.\d 200 OK[^]*\r\n\r\n/.test(parsed),
    awaitsReply: () => true,
  });
  chunks.forEach(mend);
  return parsed;
}

fuzz(
  'a head is mended alike however it is cut, and its body is left as it is',
  500,
  { interim: fc.constantFrom('', 'HTTP/1.1 100 Continue\r\n\r\n'), fields, sizes: chunkSizes },
  ({ interim, fields, sizes }) => {
    const text = `${interim}HTTP/1.1 200 OK\r\n${fields}\r\n\r\n${BODY}`;
    const parsed = mended(chunksOf(text, sizes));
    assert.equal(parsed, mended([bytesOf(text)]));
    assert.ok(parsed.endsWith(`\r\n\r\n${BODY}`) && parsed.length <= text.length);
  },
);

const CODINGS = {
  gzip: [gzipSync, gunzipSync],
  deflate: [deflateSync, inflateSync],
  br: [brotliCompressSync, brotliDecompressSync],
};
const compressed = fc
  .tuple(fc.constantFrom(...Object.keys(CODINGS)), fc.constantFrom('no secret\n', `a ${KEY} b`))
  .chain(([coding, text]) => {
    const whole = CODINGS[coding][0](text).toString('latin1');
    const bytes = mutated([whole], [whole, gzipSync(KEY).toString('latin1')]);
    return fc.record({ coding: fc.constant(coding), whole: fc.constant(whole), bytes });
  });

fuzz(
  'a compressed reply that arrives holds no secret, however it is damaged or cut',
  100,
  { compressed, sizes: chunkSizes },
  async ({ compressed: { coding, whole, bytes }, sizes }) => {
    const headers = fromRawHeaders(['Content-Encoding', coding, 'Content-Length', `${bytes.length}`]);
    const reply = { status: 200, headers, body: Readable.from(chunksOf(bytes, sizes)) };
    const { value, error } = await outcomeOf(async () => {
      const { body, isEncoded } = await searchCompressed(reply, requireScannable(reply, []), new Scrubber(PATTERNS));
      return { isEncoded, received: Buffer.concat(await Readable.from(body).toArray()) };
    }, Error);
    // The relay takes zlib's errors, which have an errno, for a damaged reply.
    if (error) return assert.ok(bytes !== whole && (error.name === 'Refusal' || 'errno' in error), error);
    const { isEncoded, received } = value;
    if (isEncoded) assert.deepEqual(received, bytesOf(bytes));
    assert.ok(!(isEncoded && bytes !== '' ? CODINGS[coding][1](received) : received).includes(KEY));
  },
);

const REPLY = '{"a":"\\"","token" : "t\\"\\\\","b":[{"token":""},{"token":1}]}';

fuzz(
  'a redacted field is empty and the reply keeps its length, however it is cut',
  500,
  { text: mutated([REPLY], ['"token":"', '"', '\\', ' ', '"token":"x",']), sizes: chunkSizes },
  ({ text, sizes }) => {
    const redact = (chunks) => {
      const redactor = new Redactor(new Scrubber(PATTERNS), ['token']);
      return Buffer.concat([...chunks.map((chunk) => redactor.push(chunk)), redactor.end()]).toString('latin1');
    };
    const field = /("token"\s{0,64}:\s{0,64}")((?:\\[^]|[^"\\])*(?:"|\\?$))/g;
    const emptied = text.replace(field, (_, name, value) => name + (value && '"'.padEnd(value.length)));
    assert.deepEqual([redact(chunksOf(text, sizes)), emptied.length], [emptied, text.length]);
  },
);
