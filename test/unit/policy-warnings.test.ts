import { expect, test } from 'vitest';
import { isSharedDomain } from '../../broker/policy-tools/shared-domains.ts';
import { warningsOf } from '../../broker/policy-tools/warnings.ts';
import { compile } from '../support/random-policies.ts';

const A = 'https://a.test';
const messagesOf = (rules, rest) =>
  warningsOf(compile(rules, { credentials: {}, ...rest })).map(({ message }) => message);

test.each([
  ['lets nothing pass', [{ allow: `GET ${A}/x/y` }, { deny: `${A}/X/**` }]],
  ['lets nothing pass', [{ ask: `GET,PUT ${A}/` }, { deny: `GET ${A}/` }, { deny: `PUT ${A}/` }]],
  [
    'lets nothing pass',
    [
      { allow: `${A}/r`, git: 'push main' },
      { deny: `${A}/r`, git: 'push m*' },
    ],
  ],
  [
    'lets nothing pass',
    [
      { allow: `${A}/`, mcp: 'drop' },
      { deny: `${A}/`, mcp: 'dr*' },
    ],
  ],
  [
    'without approval',
    [
      { allow: `${A}/`, body: { n: { min: 9 } } },
      { ask: `${A}/**`, body: { n: { min: 5 } } },
    ],
  ],
  ['adds nothing', [{ deny: `GET ${A}/` }, { deny: `get ${A}:443/` }]],
  ['adds nothing', [{ allow: `GET ${A}/x` }, { allow: `${A}/**` }]],
  ['No value of "a"', [{ allow: `${A}/?a=1`, query: { a: 2 } }]],
  ['No value of "a"', [{ allow: `${A}/`, body: { a: { equals: 9, max: 5 } } }]],
  ['No value of "a"', [{ deny: `${A}/`, body: { a: { glob: 'x*', not: { glob: '*' } } } }]],
  ['No value of "a.b"', [{ allow: `${A}/`, body: { a: { present: false }, 'a.b': 1 } }]],
])('check says "%s" once of %j', (message, rules) => {
  expect(messagesOf(rules)).toEqual([expect.stringContaining(message)]);
});

test.each([
  [[{ allow: `${A}/**` }, { deny: `${A}/x` }, { ask: `${A}/y` }]],
  [[{ allow: `${A}/x` }, { deny: `${A}/x`, query: { a: 1 } }]],
  [[{ allow: `${A}/**` }, { allow: `${A}/x`, rate: '1/s' }, { allow: `${A}/y`, permit: 'cookies' }]],
  [
    [
      { allow: `${A}/r`, git: 'push a' },
      { ask: `${A}/r`, git: 'push b' },
    ],
  ],
  [[{ allow: 'https://*.github.io/**' }]],
])('check has nothing to say of %j', (rules) => {
  expect(messagesOf(rules)).toEqual([]);
});

test('check names an unused credential, and a secret that anyone could receive', () => {
  const credentials = { used: { secret: 'a', inject: 'bearer' }, idle: { secret: 'b', inject: 'bearer' } };
  expect(messagesOf([{ allow: 'https://*.github.io/**', credential: 'used' }], { credentials })).toEqual([
    'The secret a is sent to *.github.io, where anyone can get a name.',
    'No rule uses the credential idle.',
  ]);
});

test.each([
  ...['*.amazonaws.com', '*.s3.eu-west-1.amazonaws.com', 'sts.*.amazonaws.com'].map((host) => [host, true]),
  ...['*.herokuapp.com', '*.com', '*.co.uk', 'api.*.com', 'example.*', '*'].map((host) => [host, true]),
  ...['*.example.com', '*.*.example.co.uk', '*.acme.github.io', 'acme.s3.amazonaws.com'].map((host) => [host, false]),
])('%s is shared: %s', (host, expected) => {
  expect(isSharedDomain(host)).toBe(expected);
});

const POSTING = 'slack.com/api/chat.postMessage';
test.each([
  [[`POST https://${POSTING}`], [`misses GET https://${POSTING}`]],
  [
    [`POST https://${POSTING}`, `https://www.${POSTING}`],
    [`misses GET https://${POSTING}`, `misses GET https://${POSTING}`],
  ],
  [[`https://${POSTING}`], [`https://www.${POSTING}`]],
  [['https://slack.com/api/chat.postMesage'], ['matches nothing that is allowed on slack.com']],
  [[`https://${POSTING}`, `https://www.${POSTING}`], []],
])("check finds the gaps in asking about a preset's %j", (asks, expected) => {
  const use = [{ preset: 'slack@2', secret: 'token', channels: 'C1', post: true }];
  const rules = asks.map((ask) => ({ ask }));
  expect(messagesOf(rules, { use })).toEqual(expected.map((text) => expect.stringContaining(text)));
});
