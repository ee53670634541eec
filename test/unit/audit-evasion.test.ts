// What a guest might do to keep a request out of a reviewer's answers.
import { expect, test } from 'vitest';
import { isWrite } from '../../broker/policy/effect.ts';
import { SandboxAuditLogger } from '../../broker/audit/write/sandbox-logger.ts';
import { Counters } from '../../broker/audit/write/counters.ts';
import { MAX_OBSERVED_BYTES, observedOperations, recordedOperations } from '../../broker/policy/observed.ts';

function countsAsWrite(line, body, headers = {}) {
  const [method, path, query] = line.split(/[ ?]/);
  const all = Object.entries({ 'content-type': 'application/json', ...headers });
  const operations = observedOperations({
    ...{ method, scheme: 'https', host: 'api.example.test', port: 443, path, query },
    headers: all.map(([name, value]) => ({ name, value })),
    body: typeof body === 'object' ? JSON.stringify(body) : body,
  });
  return isWrite({ method, operations: recordedOperations(operations) });
}

const fields = Array.from({ length: 20 }, (_, index) => `field${index}`).join(' ');

test.each([
  ['a header of MCP', 'POST /refunds', { jsonrpc: '2.0', amount: 5 }, { 'mcp-session-id': '1' }],
  ['a signature of AWS', 'POST /', '', { authorization: 'AWS4-x/sts/aws4_request', 'x-amz-target': 'A.GetThing' }],
  ["git's path", 'DELETE /files/info/refs?service=git-upload-pack', ''],
  ['a GraphQL query', 'PUT /files/graphql', { query: '{ viewer }' }],
  ['many reads', 'POST /graphql', { query: `query A { ${fields} } mutation B { drop }` }],
  ['padding', 'POST /graphql', '{ viewer }'.padEnd(MAX_OBSERVED_BYTES), { 'content-type': 'application/graphql' }],
  ['letter case', 'POST /mcp', { jsonrpc: '2.0', method: 'Tools/Call', params: { name: 'drop' } }],
  ['an unknown method', 'POST /mcp', { jsonrpc: '2.0', method: 'things/drop' }],
])('a write cannot hide behind %s', (_, line, body, headers = {}) => {
  expect(countsAsWrite(line, body, headers)).toBe(true);
});

test.each([
  ['POST /graphql', { query: '{ viewer }' }],
  ['POST /mcp', { jsonrpc: '2.0', method: 'tools/list' }],
  ['POST /app.git/git-upload-pack', '0'.repeat(MAX_OBSERVED_BYTES)],
])('%s can be a read', (line, body) => {
  expect(countsAsWrite(line, body)).toBe(false);
});

test('a flood of refusals hides no finding', () => {
  const events = [];
  const writer = { append: (_, event) => events.push(event) && 1e6 };
  const auditLogger = new SandboxAuditLogger({ writer, counters: new Counters() }, {}, 1024, () => {});
  for (const findings of [undefined, ['misplaced_placeholder'], undefined])
    auditLogger.refusal({ path: '/', findings }, { status: 403, error: 'no_rule', reason: '' });
  auditLogger.flush();
  expect(events.at(-1)).toMatchObject({ counts: { no_rule: 2 }, findings: ['misplaced_placeholder'] });
});
