// I4: wildcards within a label or a segment, and ** in a host.
import { expect, test } from 'vitest';
import { diffPolicies } from '../../broker/policy-tools/diff.ts';
import { warningsOf } from '../../broker/policy-tools/warnings.ts';
import { decide } from '../../broker/policy/decide.ts';
import { newKeysOf } from '../../broker/policy/new-keys.ts';
import { targetOf } from '../../broker/policy/pattern.ts';
import { compile, tryCompile } from '../support/random-policies.ts';

const verdictOf = (rules, url) => decide(compile(rules), targetOf('GET', `https://${url}`)).verdict;
const allow = (url, rest) => ({ allow: `https://${url}`, ...rest });

test.each([
  ['*-aiplatform.a.test/', ['eu-aiplatform.a.test/'], ['aiplatform.a.test/', 'b.eu-aiplatform.a.test/']],
  ['**.a.test/', ['b.a.test/', 'c.b.a.test/'], ['a.test/', 'ba.test/', 'b.a.test.evil.test/']],
  ['a.test/bot*/send', ['a.test/bot1:x/send', 'a.test/bot/send'], ['a.test/bot1/x/send', 'a.test/bot%2Fx/send']],
  ['a.test/p/*.tgz', ['a.test/p/a-1.0.tgz'], ['a.test/p/a.tgz.sig', 'a.test/p/..%2Fa.tgz', 'a.test/p/a.sh%3F.tgz']],
  ['a.test/*:generateContent', ['a.test/m:generateContent'], ['a.test/m:delete', 'a.test/m:delete;:generateContent']],
])('%s', (pattern, allowed, denied) => {
  const verdicts = [...allowed, ...denied].map((url) => verdictOf([allow(pattern)], url));
  expect(verdicts).toEqual([...allowed.map(() => 'allow'), ...denied.map(() => 'deny')]);
});

test.each(['a.PEM', 'a.pem/', 'a%2Epem', 'a.pem;x', 'caf%C3%89.key'])(
  'a denial with a wildcard holds for %s',
  (path) => {
    const rules = [allow('a.test/**'), { deny: 'https://a.test/*.pem' }, { deny: 'https://a.test/café*' }];
    expect(verdictOf(rules, `a.test/${path}`)).toBe('deny');
  },
);

test.each(['a.test/a**', 'a.test/**/a', '**/', 'a.**.test/', '***.test/', 'bü*.test/'])(
  '%s does not load',
  (pattern) => {
    expect(tryCompile([allow(pattern)])).toBeUndefined();
  },
);

test.each([
  ['**.a.test/', 'c.b.a.test/', true],
  ['**.a.test/', '**.test/', true],
  ['**.a.test/', 'a.test/', false],
  ['eu-*.a.test/', '*-api.a.test/', true],
  ['eu-*.a.test/', 'us-*.a.test/', false],
  ['a.test/bot*', 'a.test/*.tgz', true],
  ['a.test/*.zip', 'a.test/*.tgz', false],
])('two credentials for %s and %s clash: %s', (first, second, clash) => {
  const rules = [allow(first, { credential: 'one' }), allow(second, { credential: 'two' })];
  expect([rules, rules.toReversed()].map((each) => tryCompile(each) === undefined)).toEqual([clash, clash]);
});

test.each([
  ['*.a.test/', '**.a.test/', 'GET https://example.example.a.test/'],
  ['a.test/app-*.tgz', 'a.test/*.tgz', 'GET https://a.test/example.tgz'],
])('from %s to %s, the diff shows only what opens', (narrow, wide, example) => {
  const changes = diffPolicies(compile([allow(narrow)]), compile([allow(wide)]));
  expect(changes).toMatchObject([{ kinds: ['opened'], example: { text: example } }]);
});

test('a rule that ignores case allows every case, and the diff knows', () => {
  const [exact, anyCase] = [[allow('a.test/Acme/app')], [allow('a.test/Acme/app', { ignoreCase: true })]];
  expect([exact, anyCase].map((rules) => verdictOf(rules, 'a.test/acme/APP'))).toEqual(['deny', 'allow']);
  expect(diffPolicies(compile(exact), compile(anyCase))).toMatchObject([{ kinds: ['opened'] }]);
});

test.each(['**.github.io', 'acme-*.github.io', 'acme*.com'])('a secret that goes to %s is pointed out', (host) => {
  const messages = warningsOf(compile([allow(`${host}/`, { credential: 'one' })])).map(({ message }) => message);
  expect(messages).toContainEqual(expect.stringContaining('anyone can get a name'));
});

test.each([
  ['* https://*.a.test:8443/*/b/**', false],
  ['https://a.*:8443/', false],
  ['https://**.a.test/', true],
  ['https://*-b.a.test/', true],
  ['https://a.test/*.tgz', true],
  ['https://a.test/v1.*', true],
  ['https://a.test/*:b', true],
])('a node of the first release cannot load %s: %s', (pattern, isNew) => {
  expect(newKeysOf(JSON.stringify({ rules: [{ allow: pattern }] })).length > 0).toBe(isNew);
});
