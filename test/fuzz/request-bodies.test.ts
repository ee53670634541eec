// What reads a guest's request before any rule does, and what is kept or changed of it.
import assert from 'node:assert/strict';
import { deflateSync, gunzipSync, gzipSync, inflateSync } from 'node:zlib';
import fc from 'fast-check';
import { parseHeaderLines } from '../../broker/http/header-lines.ts';
import { fromRawHeaders } from '../../broker/http/message.ts';
import { CancelToken } from '../../broker/net/cancel-token.ts';
import { Refusal } from '../../broker/net/refusal.ts';
import { decide } from '../../broker/policy/decide.ts';
import { Unreadable } from '../../broker/policy/fields.ts';
import { parseUnambiguousJson } from '../../broker/policy/json.ts';
import { targetOf } from '../../broker/policy/pattern.ts';
import { maskTarget } from '../../broker/proxy/connection/raw-target.ts';
import { describeForApproval } from '../../broker/proxy/request/approval-request.ts';
import { decompress } from '../../broker/proxy/request/decompress.ts';
import { jsonFinder, screenMethodField } from '../../broker/proxy/request/method-field.ts';
import { reviewQuestions } from '../../broker/proxy/request/review-questions.ts';
import { compile } from '../support/random-policies.ts';
import { bytesOf, chunkSizes, chunksOf, fuzz, mutated, outcomeOf } from './fuzz.ts';

const [JSON_TYPE, FORM_TYPE] = ['application/json', 'application/x-www-form-urlencoded'];
const DOCUMENTS = ['{"to":"C1","n":[1,{"_method":"x"}],"s":"a\\"b\\\\"}', '{"a":{"to":[]},"_method":"PUT"}'];
const JSON_WORDS = ['"', '\\', ',', ':', '{', '}', '"to":1,', '"\\u0074o":1,', '"_method":1,', '\\u005f', '\xc3\xa9'];
const json = mutated(DOCUMENTS, JSON_WORDS);
const form = mutated(['to=C1&a=b', 'a=b&%5Fmethod=PUT'], ['&', '=', '_method', '%6d', '%', '+', '&to=', '\xc3\xa9']);
const post = (type, body, more = []) => ({
  ...targetOf('POST', 'https://a.test/post'),
  headers: fromRawHeaders(['Content-Type', type, ...more]),
  body,
});

fuzz('JSON that is taken is what a plain parser reads, and no key of it is lost', 1000, { json }, async ({ json }) => {
  const { value, error } = await outcomeOf(() => parseUnambiguousJson(json), Unreadable);
  if (error) return assert.ok(!DOCUMENTS.includes(json));
  assert.deepEqual(value, JSON.parse(bytesOf(json).toString()));
  const keysIn = (text) => text.replace(/"(\\.|[^"\\])*"/gs, '').split(':').length;
  assert.equal(keysIn(JSON.stringify(value)), keysIn(json));
});

fuzz('a _method key is found at the top of JSON, however that is cut', 1000, { json, sizes: chunkSizes }, (input) => {
  const finds = jsonFinder();
  const isFound = chunksOf(input.json, input.sizes).some((chunk) => finds(chunk.toString('latin1')));
  assert.equal(isFound, jsonFinder()(input.json));
  return outcomeOf(() => assert.equal(isFound, Object.hasOwn(JSON.parse(input.json) ?? {}, '_method')), SyntaxError);
});

const POSTS = compile([{ allow: 'POST https://a.test/post', record: ['to'] }]);

fuzz(
  'no form with a _method field is sent whole, however it is cut',
  300,
  { form, sizes: chunkSizes },
  async (input) => {
    const check = await screenMethodField(POSTS, post(FORM_TYPE), { exists: true }, new CancelToken());
    const sent = await outcomeOf(() => check({ iterator: () => chunksOf(input.form, input.sizes) }).toArray(), Refusal);
    if (/(^|&)[^=&]+=/.test(input.form) && new URLSearchParams(input.form).get('_method')) assert.ok(sent.error);
    if (sent.value) assert.deepEqual(Buffer.concat(sent.value), bytesOf(input.form));
  },
);

const body = fc.oneof(fc.tuple(fc.constant(JSON_TYPE), json), fc.tuple(fc.constant(FORM_TYPE), form));

fuzz('a recorded field is short text, and changes no verdict', 500, { body }, ({ body }) => {
  const { verdict, fields } = decide(POSTS, post(...body));
  assert.equal(verdict, 'allow');
  assert.ok(Buffer.byteLength(fields?.to ?? '') <= 256);
});

const ASKS = compile([{ ask: 'POST https://a.test/**', body: { to: 'C1' } }]);
const path = mutated(['post', 'a/%41;b'], ['/', '%', '*', '..', '\xc3\xa9']).filter((text) => !/[\0- ?#]/.test(text));

fuzz('a question that is judged again under the same policy stays open', 300, { body, path }, async (input) => {
  const request = { ...post(...input.body), path: `/${input.path}` };
  const decision = decide(ASKS, request);
  if (decision.verdict !== 'ask') return;
  const source = {
    pending: async () => [describeForApproval(request, decision).question],
    withdraw: (_, reason) => assert.fail(reason),
  };
  await reviewQuestions({ inForce: { current: ASKS }, approvalGate: { source, isHeld: () => false } });
});

const CODINGS = {
  gzip: [gzipSync(DOCUMENTS[0]), gunzipSync],
  deflate: [deflateSync(DOCUMENTS[0]), inflateSync],
  // One frame with a raw block and a block of one repeated byte.
  zstd: [bytesOf('\x28\xb5\x2f\xfd\x20\x07\x10\0\0{}\x2b\0\0 ')],
};
const compressed = fc
  .constantFrom(...Object.keys(CODINGS))
  .chain((coding) =>
    fc.record({ coding: fc.constant(coding), bytes: mutated([CODINGS[coding][0].toString('latin1')]) }),
  );

fuzz(
  'a compressed body decodes as its server would, within the limit, or is refused',
  200,
  { compressed },
  async (input) => {
    const { coding, bytes } = input.compressed;
    const [sample, decode] = CODINGS[coding];
    const head = post(JSON_TYPE, bytes, ['Content-Encoding', coding]);
    const { value, error } = await outcomeOf(() => decompress(head, bytes), Refusal);
    if (error) return assert.ok(!sample.equals(bytesOf(bytes)));
    assert.ok(value.length <= 2 ** 20);
    if (decode) assert.equal(value, decode(bytesOf(bytes)).toString('latin1'));
  },
);

const LINE = 'GET /a?q=\xc3\xa9 HTTP/1.1\r\nHost: a.test\r\nX: \xe9\r\n\r\n';

fuzz('a stand-in differs from its packet only within the target', 1000, { text: mutated([LINE]) }, ({ text }) => {
  const bytesParsed = text.search(/[\x80-\xff]/);
  const masked = maskTarget({ code: 'HPE_INVALID_URL', rawPacket: bytesOf(text), bytesParsed });
  if (!masked) return assert.notEqual(text, LINE);
  const [method, target, ...rest] = masked.packet.toString('latin1').split(' ');
  assert.match(target, /^[!-~]+$/);
  assert.equal([method, masked.target, ...rest].join(' '), text);
});

const lines = fc.array(mutated(['Accept: a:b', '__proto__: x'], [':', '\n']), { maxLength: 3 });

fuzz('typed headers keep every value, under a valid name', 300, { lines }, ({ lines }) => {
  const headers = parseHeaderLines(lines);
  if (!headers) return;
  assert.equal(Object.values(headers).flat().length, lines.length);
  for (const name of Object.keys(headers)) assert.doesNotThrow(() => new Headers([[name, '']]));
});
