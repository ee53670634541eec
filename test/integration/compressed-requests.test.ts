// O6: a compressed body under a rule that reads it.
import { execFileSync } from 'node:child_process';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { API, startStage } from '../support/stage.ts';

const zstd = (input) => execFileSync('zstd', ['--stdout'], { input });
const CODINGS = { gzip: gzipSync, deflate: deflateSync, zstd };
let stage;

beforeAll(async () => {
  stage = await startStage({ rules: [{ deny: `POST ${API}/chat`, body: { model: 'large' } }] });
});
afterAll(() => stage.close());

async function post(coding, bytes, type = 'application/json') {
  stage.reset();
  const headers = ['-H', `content-encoding: ${coding}`, '-H', `content-type: ${type}`];
  const file = stage.home.write('body', bytes);
  const { status, body } = await stage.broker.curl(...headers, '--data-binary', `@${file}`, `${API}/chat`);
  return status === 200 ? 'sent' : JSON.parse(body);
}

test.for(Object.entries(CODINGS))('JSON in %s is judged, and sent as it came', async ([coding, compress]) => {
  const allowed = compress(JSON.stringify({ model: 'small', text: 'Grüße' }));
  expect(await post(coding, allowed)).toBe('sent');
  expect(stage.origin.requests).toMatchObject([{ body: allowed, headers: { 'content-encoding': coding } }]);
  expect(await post(coding, compress('{"model":"large"}'))).toMatchObject({ error: 'denied_by_rule' });
  expect(await post(coding, compress('{"_method":"DELETE"}'))).toMatchObject({ error: 'unsupported_request' });
});

test.for([
  ['a gzip bomb', 'gzip', () => gzipSync(`${' '.repeat(20 << 20)}{}`), 'decodes to at most'],
  ['a zstd bomb', 'zstd', () => zstd(`${' '.repeat(20 << 20)}{}`), 'decodes to at most'],
  ['plain JSON that is labelled zstd', 'zstd', () => '{"model":"large"}', 'be valid zstd'],
  [
    'a second document in a second member',
    'gzip',
    () => Buffer.concat(['{}', '{}'].map((each) => gzipSync(each))),
    'JSON',
  ],
  [
    'a member behind padding',
    'gzip',
    () => Buffer.concat([gzipSync(''), Buffer.alloc(1), gzipSync('{"model":"large"}')]),
    'be valid gzip',
  ],
  ['bytes after the data', 'deflate', () => Buffer.concat([deflateSync('{}'), Buffer.from('{}')]), 'be valid deflate'],
  ['Brotli', 'br', () => brotliCompressSync('{}'), 'unless it is JSON in gzip'],
  ['two codings', 'gzip, gzip', () => gzipSync(gzipSync('{}')), 'unless it is JSON in gzip'],
  ['a form', 'gzip', () => gzipSync('model=small'), 'unless it is JSON', 'application/x-www-form-urlencoded'],
])('%s is refused with the reason', async ([, coding, make, reason, type]) => {
  expect(await post(coding, make(), type)).toMatchObject({
    error: 'unreadable_request',
    reason: expect.stringContaining(reason),
  });
  expect(stage.origin.requests).toEqual([]);
});

test.for([
  ['small', 'allow'],
  ['large', 'deny by'],
])('policy explain reads a compressed body as the broker does: %s', async ([model, verdict]) => {
  const { home } = stage;
  const rules = [{ allow: `${API}/chat` }, { deny: `POST ${API}/chat`, body: { model: 'large' } }];
  const body = home.write('body.gz', gzipSync(JSON.stringify({ model })));
  const request = ['POST', `${API}/chat`, '--body', body, '-H', 'content-encoding: gzip'];
  const typed = [...request, '-H', 'content-type: application/json'];
  const { stdout } = await home.run(['policy', 'explain', home.write('chat.yaml', { rules }), ...typed]);
  expect(stdout.slice(0, verdict.length)).toBe(verdict);
});
