import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decide } from '../../broker/policy/decide.ts';
import { requestsOf } from '../../broker/policy/examples.ts';
import { diffAsMarkdown } from '../../broker/policy-tools/diff-report.ts';
import { areAlike, diffPolicies } from '../../broker/policy-tools/diff.ts';
import { compile, PARTS, parts, request, ruleOf, tryCompile } from '../support/random-policies.ts';

const A = 'https://a.test';
const ALL = { allow: `${A}/**` };
const diff = (old, next) => diffPolicies(compile(old), compile(next));
const summary = (changes) => changes.map(({ kinds, example }) => [kinds[0], example?.text].join(' ').trim());
const withKey = (key, name = 'key') =>
  compile([{ allow: `GET ${A}/x`, credential: name }], { credentials: { [name]: { secret: 's', ...key } } });

test.each([
  ['order', [ALL, { deny: `${A}/x` }], [{ deny: `${A}/x` }, ALL]],
  ['spelling', [{ allow: `GET,HEAD ${A}/é` }], [{ allow: 'head, get HTTPS://A.test.:443/%C3%A9', id: 'x' }]],
  ['grouping', [{ allow: `GET,PUT ${A}/` }], [{ allow: `PUT ${A}/` }, { allow: `GET ${A}/` }]],
  ['the case of a denial', [ALL, { deny: `${A}/x` }], [ALL, { deny: `${A}/X/`, reason: 'No.' }]],
  ['a query', [{ allow: `${A}/?a=1&b=2&b=3` }], [{ allow: `${A}/`, query: { b: { oneOf: [3, 2] }, a: 1 } }]],
  [
    'a ref',
    [{ allow: `${A}/r`, git: ['fetch', 'push x'] }],
    [{ allow: `${A}/r.git`, git: ['push refs/heads/x', 'fetch'] }],
  ],
  ['a quoted bound', [{ ...ALL, body: { n: { max: 5 } } }], [{ ...ALL, body: { n: { max: '5' } } }]],
  ['a period', [{ ...ALL, rate: '5/hour' }], [{ ...ALL, rate: '5 per 60m', id: 'x' }]],
  ['a rule within another', [ALL], [ALL, { allow: `GET ${A}/x/*` }]],
  ['a denial of what was never allowed', [{ allow: `${A}/x/**` }], [{ allow: `${A}/x/**` }, { deny: `${A}/y/**` }]],
])('%s makes no difference', (_, old, next) => {
  expect([diff(old, next), diff(next, old)]).toEqual([[], []]);
});

test.each([
  [[{ allow: `GET ${A}/x` }], [{ allow: `GET,DELETE ${A}/x` }], [`opened DELETE ${A}/x`]],
  [[ALL], [ALL, { deny: `PUT ${A}/x/*` }], [`closed PUT ${A}/x/example`]],
  [[{ allow: `GET ${A}/x` }, { deny: 'https://*.test/**' }], [{ allow: `GET ${A}/x` }], [`opened GET ${A}/x`]],
  [[{ ask: `GET ${A}/x` }], [{ allow: `GET ${A}/x` }], [`no_longer_asks GET ${A}/x`]],
  [[ALL], [ALL, { ask: `${A}/x`, query: { n: { min: 10 } } }], [`now_asks GET ${A}/x?n=10`]],
  [[{ ...ALL, query: { n: { max: 5 } } }], [{ ...ALL, query: { n: { max: 9 } } }], [`opened GET ${A}/example?n=9`]],
  [[ALL], [ALL, { allow: `GET ${A}/x`, credential: 'two' }], [`secret_sent GET ${A}/x`]],
  [[{ ...ALL, credential: 'two' }], [ALL], [`secret_withheld GET ${A}/example`]],
  [[ALL], [{ ...ALL, permit: 'cookies' }], [`permits GET ${A}/example`]],
  [[{ ...ALL, rate: '1/s' }], [{ ...ALL, rate: '2/s' }], [`limits GET ${A}/example`]],
  [[], [{ allow: `${A}/r`, git: 'push agent/*' }], [`opened POST ${A}/r/git-receive-pack`]],
  [[], [{ allow: `${A}/`, graphql: 'mutation add*' }], [`opened POST ${A}/`]],
  [[], [{ allow: `${A}/`, mcp: 'send', arguments: { to: { glob: '*@a.test' } } }], [`opened POST ${A}/`]],
  [[], [{ allow: `${A}/`, aws: 'GetItem' }], [`opened GET ${A}/?Action=GetItem`]],
  [[], [{ allow: `${A}/b/**`, aws: 's3:PutObject' }], [`opened PUT ${A}/b/example`]],
  [[], [ALL, { deny: `${A}/x` }], [`opened GET ${A}/example`]],
  [
    [{ allow: `GET ${A}/x`, query: { c: [1] }, taint: 'x', record: 'c', effect: 'write' }],
    [{ allow: `GET ${A}/x`, query: { c: [1, 2] }, taint: 'x', record: 'c', effect: 'write' }],
    [`opened GET ${A}/x?c=2`],
  ],
  // A rule that reads a body has unreadable ones refused.
  [[ALL], [ALL, { allow: `POST ${A}/x`, body: { a: 1 } }], [`closed POST ${A}/x`]],
])('from %j to %j is %j', (old, next, expected) => {
  expect(summary(diff(old, next))).toEqual(expected);
});

test('a change for which no example is found is still reported', () => {
  const shared = [{ allow: `GET,PUT ${A}/`, rate: '1/s' }];
  const apart = ['GET', 'PUT'].map((method) => ({ allow: `${method} ${A}/`, rate: '1/s' }));
  expect(new Set(summary(diff(shared, apart)))).toEqual(new Set(['unconfirmed']));
});

test('a credential goes by its secret, slot and token endpoint, and not by its name', () => {
  const bearer = { inject: 'bearer' };
  const minted = (tokenUrl) => withKey({ mint: { oauth2: { tokenUrl, clientId: 'c' } } });
  expect(diffPolicies(withKey(bearer), withKey(bearer, 'renamed'))).toEqual([]);
  for (const changed of [{ ...bearer, secret: 't' }, { inject: { query: 'k' } }, { ...bearer, certificate: 'c' }])
    expect(summary(diffPolicies(withKey(bearer), withKey(changed)))).toEqual([`secret_sent GET ${A}/x`]);
  const slots = ['bearer', { query: 'k' }];
  expect(diffPolicies(withKey({ inject: slots }), withKey({ inject: slots.toReversed() }))).toHaveLength(1);
  expect(diffPolicies(minted('https://b.test/t'), minted('https://c.test/t'))).toContainEqual(
    expect.objectContaining({ after: expect.objectContaining({ mintedAt: 'https://c.test/t' }) }),
  );
});

test('hosts that pass unread are compared', () => {
  const old = compile([], { passthrough: ['x.b.test'], tcp: ['db.test:1'] });
  const changes = diffPolicies(old, compile([], { passthrough: ['*.B.test:443'] }));
  expect(changes.map(({ kinds, causes }) => [...kinds, causes[0].written])).toEqual([
    ['unread_closed', { tcp: 'db.test:1' }],
    ['unread_opened', { passthrough: '*.b.test:443' }],
  ]);
});

test('Markdown has policy text only inside fences that it cannot close', () => {
  const markup = 'x\n```\n<img src=x> @team [a](b)\r```';
  const changes = diff([], [{ ...ALL, id: markup, headers: { a: markup }, body: { a: markup } }]);
  const lines = diffAsMarkdown({ changes });
  expect(
    lines
      .join('\n')
      .replace(/^```diff\n([-+ ] [^\n\r]*\n)+```$/gm, '')
      .trim(),
  ).toBe('### Becomes reachable');
});

const marks = fc.constantFrom(
  { taint: 'x' },
  { taint: ['x', 'y'] },
  { record: 'f' },
  { effect: 'read' },
  { effect: 'write' },
);
const MARKED_PARTS = { ...PARTS, effects: fc.oneof(PARTS.effects, marks) };

const edit = fc.oneof(
  parts.map((added) => (rules) => [...rules, added]),
  fc.constant((rules) => rules.slice(1)),
  ...Object.entries(MARKED_PARTS).flatMap(([key, part]) => [
    part.map((value) => (rules) => rules.map((rule, at) => (at === 0 ? { ...rule, [key]: value } : rule))),
    part.map((value) => (rules) => [...rules.slice(0, 1).map((rule) => ({ ...rule, [key]: value })), ...rules]),
  ]),
);

function resultOf(policy, sent) {
  const { verdict, credential, permits = [], limits = [], taints, record, effect } = decide(policy, sent);
  const marks = verdict === 'deny' ? [] : [taints.toSorted(), record.toSorted(), effect];
  const limit = Math.min(...limits.map(({ count }) => count));
  return JSON.stringify([verdict, credential?.secret, permits.length > 0, limit, marks]);
}

const pairs = fc
  .tuple(
    fc.array(fc.record(MARKED_PARTS), { minLength: 1, maxLength: 3 }),
    fc.array(edit, { minLength: 1, maxLength: 2 }),
  )
  .map(([rules, edits]) => [rules, edits.reduce((all, step) => step(all), rules)])
  .map((pair) => pair.map((rules) => tryCompile(rules.map(ruleOf))))
  .filter(([old, next]) => old && next && old.text !== next.text);

test('no request fares differently while the diff is empty', () => {
  const requests = fc.sample(request, { seed: 2, numRuns: 200 });
  let proved = 0;
  const property = fc.property(pairs, ([old, next]) => {
    if (!areAlike(old, next)) return;
    proved++;
    expect(requests.find((sent) => resultOf(old, sent) !== resultOf(next, sent))).toBeUndefined();
  });
  fc.assert(property, { seed: 1, numRuns: Number(process.env.RUNS ?? 400) });
  expect(proved).toBeGreaterThan(50);
});

test('the diff is empty only for policies that are proved alike, and its examples are true', () => {
  const property = fc.property(pairs, (pair) => {
    const changes = diffPolicies(...pair);
    expect(changes.length === 0).toBe(areAlike(...pair));
    for (const { example, before, after } of changes.filter((change) => change.example)) {
      const verdicts = pair.map((policy) => decide(policy, requestsOf(example)[0]).verdict);
      expect(verdicts).toEqual([before.verdict, after.verdict]);
    }
  });
  fc.assert(property, { seed: 2, numRuns: 60 });
});

test('reordering any policy gives an empty diff', () => {
  const property = fc.property(fc.array(parts.map(ruleOf), { maxLength: 6 }), (rules) => {
    fc.pre(tryCompile(rules) !== undefined);
    expect(diff(rules, rules.toReversed())).toEqual([]);
  });
  fc.assert(property, { seed: 1, numRuns: 50 });
});
