import { afterAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { readPolicyFile } from '../../broker/policy/file.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { createTestHome } from '../support/home.ts';

const CLEAN = `version: 1
name: agent
credentials:
  api: { secret: key, env: [KEY], inject: bearer }
rules:
  - allow: GET https://a.test/**
    credential: api
`;
const home = createTestHome();

afterAll(() => home.remove());

test('a mapping that cannot be turned into text is refused like any other wrong value', () => {
  expect(() => parsePolicy(CLEAN.replace('version: 1', 'version: { toString: 0 }'), 'p.yaml')).toThrow(/^p.yaml:1: /);
});

function meaningOf(content: string | Buffer) {
  const { name, credentials, rules } = parsePolicy(readPolicyFile(home.write('p.yaml', content)), 'p.yaml');
  return { name, credentials, rules: rules.map(({ pattern, credential }) => ({ pattern, credential })) };
}

function complaintAbout(text: string) {
  try {
    return parsePolicy(text, 'p.yaml');
  } catch (error) {
    return `${error.code} ${error.message} ${error.fix}`;
  }
}

test.each([
  ['a BOM and CRLF', `\ufeff${CLEAN.replaceAll('\n', '\r\n')}`],
  ['CR alone', CLEAN.replaceAll('\n', '\r')],
  ['UTF-16', Buffer.from(`\ufeff${CLEAN}`, 'utf16le')],
  ['big-endian UTF-16 without a BOM', Buffer.from(CLEAN, 'utf16le').swap16()],
  ['JSON with tabs', JSON.stringify(parse(CLEAN), null, '\t')],
  ['anchors and merges', CLEAN.replace('api:', '&name api:').replace('credential: api', '<<: { credential: *name }')],
  ['one value for a list', CLEAN.replace('[KEY]', 'KEY').replace('- allow', '  allow')],
  ['other letter case', CLEAN.replace('GET https://a', 'get HTTPS://A').replace('bearer', 'Bearer')],
  ['an empty section and a quoted version', `${CLEAN.replace('1', '"1"')}tests:\n`],
])('%s means the same', (_, content) => {
  expect(meaningOf(content)).toEqual(meaningOf(CLEAN));
});

const withRule = (rule: string) => `${CLEAN}  - ${rule}\n`;
const withInject = (inject: string) => CLEAN.replace('bearer', inject);
const rival = CLEAN.replace('rules:', '  other: { secret: b, inject: bearer }\nrules:');
const bomb = Array.from({ length: 9 }, (_, n) => `a${n + 1}: &a${n + 1} [${`*a${n},`.repeat(9)}]`).join('\n');

test.each([
  [8, 'C12: a credential over http://', withRule('{ allow: http://a.test/, credential: api }'), 'Use https://'],
  [8, 'a URL for a pass-through host', `${CLEAN}passthrough: ['https://a.test']`, 'not a host name'],
  [8, 'C11: a credential with TRACE', withRule('{ allow: TRACE https://a.test/, credential: api }'), 'echoes'],
  [8, 'an unknown preset', `${CLEAN}use: [{ preset: bravo }]`, 'Did you mean "brave"?'],
  [8, 'a query', withRule('deny: https://a.test/?a=*'), 'plain name=value pairs'],
  [8, 'a bound with a separator', withRule('{ deny: https://a.test/, body: { n: { min: "5,000" } } }'), 'no unit'],
  [8, 'no path', withRule('deny: https://a.test'), '/** for every path'],
  [8, 'no scheme', withRule('deny: a.test/**'), 'starts with https://'],
  [8, 'an inner /**', withRule('deny: https://a.test/**/x'), 'at its very end'],
  [8, '** inside a host', withRule('deny: https://a.**.test/'), '*.example.com'],
  [8, 'a dot segment', withRule('allow: https://a.test/%2e%2e/x'), 'without dot segments'],
  [8, 'a misspelt method', withRule('deny: PSOT https://a.test/'), 'Did you mean "POST"'],
  [8, 'a misspelt credential', withRule('{ allow: https://b.test/, credential: apo }'), 'Did you mean "api"'],
  [8, 'two verdicts', `${CLEAN}  - deny: https://a.test/\n    allow: https://a.test/`, 'exactly one'],
  [8, 'a credential on a denial', withRule('{ deny: https://a.test/, credential: api }'), 'Remove its'],
  [9, 'rival credentials', `${rival}  - { allow: https://*.test/x, credential: other }`, 'the one on line 7'],
  [8, 'a duplicate key', `${CLEAN}rules: []`, '"rules" appears twice'],
  [8, 'a second document', `${CLEAN}---\nname: b`, 'one document'],
  [8, 'a tab', `${CLEAN}\t- deny: https://a.test/`, 'Indent with spaces'],
  [1, 'a code fence', `\`\`\`yaml\n${CLEAN}\`\`\``, 'Remove the ```'],
  [1, 'a no-break space', CLEAN.replace(' ', '\u00a0'), 'U+00A0'],
  [8, 'a bare star', withRule('deny: *x'), 'in quotes'],
  [4, 'an unknown kind', withInject('cookie'), 'Write bearer'],
  [4, 'a misspelt kind', withInject('{ qeury: key }'), 'Did you mean "query"'],
  [4, 'a header that routes', withInject('{ header: Host }'), 'cannot carry a secret'],
  [4, 'a line break in a prefix', withInject('{ header: a, prefix: "a\\nb" }'), 'printable ASCII'],
  [4, 'Basic with no half', withInject('{ basic: {} }'), 'exactly one'],
  [4, 'no secret', CLEAN.replace('secret: key, ', ''), '"secret" is missing'],
  [1, 'a later version', CLEAN.replace('1', '2'), '"version"'],
  [2, 'a number for a name', CLEAN.replace('agent', '007'), 'in quotes'],
  [1, 'nothing', '# to do\n', 'empty'],
  [1, 'an alias bomb', `a0: &a0 [x]\n${bomb}`, 'fewer aliases'],
  [1, 'a bomb of merges', `a0: &a0 { x: 1 }\n${bomb.replace(/\[.*\]/g, '{ <<: $& }')}`, 'fewer aliases'],
  [1, 'an alias of itself', 'rules: &a [*a]', 'fewer aliases'],
  [1, 'deep nesting', '['.repeat(20_000), 'not valid YAML'],
])('line %i is named for %s', (line, _, text, advice) => {
  const complaint = complaintAbout(text);
  expect(complaint).toContain(`invalid_policy p.yaml:${line}: `);
  expect(complaint).toContain(advice);
});

test('a file that is endless, absent or not text is refused', () => {
  expect(() => readPolicyFile('/dev/zero')).toThrow('larger than 1 MiB');
  expect(() => readPolicyFile(home.root)).toThrow('it is a folder');
  expect(() => meaningOf(Buffer.from('name: a\n# caf\xe9\n', 'latin1'))).toThrow(':2: This is not UTF-8');
});
