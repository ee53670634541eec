// `npm run test:clients` shows each of these refusals to the real client. The headers here are the ones it sends.
import { expect, test } from 'vitest';
import { fromRawHeaders } from '../../broker/http/message.ts';
import { Refusal } from '../../broker/net/refusal.ts';
import { replyFor } from '../../broker/proxy/reply/error-formats.ts';

const LINE = 'Outkey: Not in Zürich. (denied_by_rule, request r1)';

function refuse(header, path = '/') {
  const request = { headers: fromRawHeaders(header.split(': ')), path };
  return replyFor(request, new Refusal('denied_by_rule', 'Not in Zürich.'), { rule: null, requestId: 'r1' });
}

test.each([
  ['user-agent: octokit-rest.js/22.0.1', 403, { error: 'denied_by_rule', message: LINE }],
  ['x-stainless-lang: js', 403, { error: { message: LINE } }],
  ['x-goog-api-client: gl-node/20', 403, { error: { code: 403, message: LINE } }],
  ['user-agent: @slack:web-api/8.8.0', 200, { ok: false, error: LINE }],
  ['notion-version: 2025-09-03', 403, { code: 'restricted_resource', message: LINE }],
  ['x-client-source: tavily-js', 403, { detail: { error: LINE } }],
  ['user-agent: npm/11.19.1', 403, { error: LINE }],
  ['user-agent: cargo/1.95.0', 403, { errors: [{ detail: LINE }] }],
])('%s', (header, status, json) => {
  const reply = refuse(header);
  expect([reply.status, JSON.parse(reply.body)]).toMatchObject([status, json]);
});

test('the go command gets plain text, and another Go program the usual JSON', () => {
  const go = 'user-agent: Go-http-client/2.0';
  expect([refuse(go, '/a.test/b/@v/list').body, refuse(go).body[0]]).toEqual([`${LINE}\n`, '{']);
});

test('a reason in a status line or a header is ASCII', () => {
  const ascii = LINE.replace('ü', '?');
  expect(refuse('user-agent: Apache-Maven/3.8.7').statusText).toBe(ascii);
  expect(refuse('user-agent: unknown/None; hf_hub/2.8.0').headers['x-error-message']).toBe(ascii);
});
