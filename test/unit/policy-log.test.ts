import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { decide } from '../../broker/policy/decide.ts';
import { describeOperation } from '../../broker/policy/operations/operation.ts';
import { requestsOf } from '../../broker/policy/examples.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { learn } from '../../broker/policy-tools/learn.ts';
import { replay } from '../../broker/policy-tools/replay.ts';
import { compile, parts, request, ruleOf, tryCompile } from '../support/random-policies.ts';

const A = 'https://a.test';
const ALL = { allow: `${A}/**` };

/** What the proxy would log. */
function entryOf(policy, sent) {
  const { method, scheme, host, port, path } = sent;
  const { verdict, rule, credential, error, operations } = decide(policy, sent);
  return {
    ...{ method, scheme, host, port, path, error, policyHash: policy.hash, websocket: sent.isWebSocket },
    ...{
      verdict: verdict === 'deny' ? 'deny' : 'allow',
      rule: rule?.label ?? null,
      secret: credential?.secret ?? null,
    },
    approval: verdict === 'ask' ? { id: '1', by: 'root' } : undefined,
    operations: operations.length > 0 ? operations.map(describeOperation) : undefined,
  };
}

const run = (rules, ...examples) =>
  examples
    .flatMap((each) => requestsOf(each.text ? each : { text: each }))
    .map((sent) => entryOf(compile(rules), sent));
const drafted = (rules, ...examples) => parse(learn(run(rules, ...examples), compile(rules))).rules;

test('replay and learn read the log once, as a stream', () => {
  const [same, gone] = run([ALL], `GET ${A}/same`, `GET ${A}/gone`);
  function* log() {
    for (let count = 0; count < 500; count++) yield* [same, gone];
  }
  expect(replay(compile([ALL, { deny: `${A}/gone` }]), log())).toMatchObject({
    unchanged: 500,
    skipped: 0,
    results: [{ request: `GET ${A}/gone`, count: 500 }],
  });
  expect(learn(log(), compile([ALL]))).toBe(learn([same, gone], compile([ALL])));
});

test('replay counts what changes, and says where it cannot tell', () => {
  const entries = run(
    [ALL],
    `GET ${A}/same`,
    `GET,GET ${A}/gone`,
    `GET ${A}/key`,
    `PUT ${A}/read`,
    'GET https://b.test/',
  );
  const next = compile([
    { allow: `GET ${A}/*` },
    { deny: `${A}/gone` },
    { allow: `${A}/gone`, query: { a: 1 } },
    { allow: `${A}/key`, credential: 'two' },
    { allow: `PUT ${A}/read`, body: { a: 1 } },
  ]);
  expect(replay(next, [...entries, { verdict: 'deny', counts: { timeout: 3 } }])).toMatchObject({
    unchanged: 2,
    skipped: 1,
    results: [
      { request: `GET ${A}/gone`, count: 2, now: { verdict: 'deny' } },
      { request: `GET ${A}/key`, was: { secret: null }, now: { secret: 'two' } },
      { request: `PUT ${A}/read`, now: null, lacks: '"a" in the body' },
    ],
  });
});

test('replay judges logged operations, unless they may have been cut', () => {
  const git = (...operations) => [{ allow: `${A}/r`, git: operations }];
  const entries = run(git('fetch', 'push'), `GET ${A}/r/info/refs?service=git-upload-pack`, {
    text: `${A}/r`,
    git: 'push main',
  });
  const cut = { ...entries[1], operations: Array(20).fill('git push refs/heads/x') };
  const { results } = replay(compile(git('fetch', 'push x')), [...entries, cut]);
  expect(results.map(({ now }) => now?.verdict)).toEqual(['deny', undefined]);
});

const requests = fc.sample(request, { seed: 3, numRuns: 30 });
const policies = fc
  .array(parts.map(ruleOf), { minLength: 1, maxLength: 4 })
  .map((rules) => tryCompile(rules))
  .filter(Boolean);

test('replay never tells what is not so', () => {
  const property = fc.property(policies, policies, (old, next) => {
    for (const sent of requests) {
      const entry = entryOf(old, sent);
      const [result = { now: { verdict: decide(old, sent).verdict, secret: entry.secret } }] = replay(next, [
        entry,
      ]).results;
      const { verdict, credential } = decide(next, sent);
      if (!result.now) continue;
      expect(result.now).toMatchObject({ verdict, secret: credential?.secret ?? null });
    }
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});

test('learn generalises only ids that vary, and never under a credential', () => {
  const paths = [
    '/k/1',
    '/k/2',
    '/k/3',
    '/n/7/1',
    '/n/7/2',
    '/n/7/3',
    '/w/a',
    '/w/b',
    '/w/c',
    '/1',
    '/2',
    '/3',
    '/t/1',
  ];
  const rules = drafted(
    [ALL, { allow: `${A}/k/**`, credential: 'two' }],
    ...paths.map((path) => `GET,PUT ${A}${path}`),
  );
  expect(rules.filter(({ allow }) => allow.includes('*'))).toEqual([{ allow: `GET,PUT ${A}/n/7/*` }]);
  expect(rules.filter(({ credential }) => credential).map(({ allow }) => allow.slice(-4))).toEqual(paths.slice(0, 3));
});

test('learn keeps conditions, questions and denials, and gives what was refused no credential', () => {
  const post = { credential: 'one', body: { channel: 'C1' } };
  const rules = [{ allow: `POST ${A}/*`, ...post }, { ask: `PUT ${A}/**` }, { deny: `${A}/keys` }];
  const sent = [{ text: `POST ${A}/post`, body: { channel: 'C1' } }, `PUT ${A}/x`, `GET ${A}/y`, `GET ${A}/keys`];
  expect(drafted(rules, ...sent)).toEqual([
    { allow: `POST ${A}/post`, ...post },
    { ask: `PUT ${A}/x` },
    { allow: `GET ${A}/y` },
    { deny: `${A}/keys` },
  ]);
});

test('learn names operations', () => {
  const rules = [
    { allow: `${A}/*`, git: ['fetch', 'push'], credential: 'one' },
    { allow: `${A}/t/mcp`, mcp: '*' },
  ];
  const call = (method, name) => ({ text: `POST ${A}/t/mcp`, body: { jsonrpc: '2.0', method, params: { name } } });
  const git = ['fetch', 'push x'].map((operation) => ({ text: `${A}/r.git`, git: operation }));
  expect(
    drafted(
      rules,
      ...git,
      call('initialize'),
      call('tools/call', 'find'),
      call('tools/call', '*'),
      call('tools/call', 'a/b'),
    ),
  ).toEqual([
    { allow: `${A}/r`, git: ['fetch', 'push refs/heads/x'], credential: 'one' },
    { allow: `POST ${A}/t/mcp`, mcp: ['find', 'tools/list'] },
    { deny: `${A}/r`, git: ['delete refs/heads/x'] },
  ]);
});

test('without the policy, learn guesses no slot for a secret', () => {
  const text = learn(run([{ ...ALL, credential: 'two' }], `GET ${A}/x`), undefined);
  expect([parse(text).rules, text]).toEqual([
    [{ allow: `GET ${A}/x` }],
    expect.stringContaining('The secret two went'),
  ]);
});

test.each([
  ...[
    '/*',
    '/**',
    '/a#b',
    '/a?b=c',
    '/"',
    "/'",
    '/a b',
    '/\n  - allow: https://*.test/**',
    '/\r\u2028\u0085x',
    '/\u2217',
  ].map((path) => ({ path })),
  { path: '/cut…' },
  { path: '/a/../b' },
  { host: '*.test' },
  { method: '*' },
  { method: 'GET,PUT' },
  { operations: ['graphql mutation *'] },
  { operations: ['git push refs/heads/*'], path: '/r/git-receive-pack' },
])('learn leaves out the entry %j', (fields) => {
  const [entry] = run([ALL], `POST ${A}/x`);
  const text = learn([{ ...entry, ...fields }], compile([ALL]));
  expect([parsePolicy(text, 'draft').rules, text]).toEqual([[], expect.stringContaining('# Left out')]);
});

test('a draft sends no secret where the run did not, nor where its policy would not', () => {
  const others = fc.sample(request, { seed: 4, numRuns: 100 });
  const property = fc.property(policies, (base) => {
    const entries = requests.map((sent) => entryOf(base, sent));
    const draft = parsePolicy(learn(entries, base), 'draft');
    for (const sent of [...requests, ...others]) {
      const { verdict, credential } = decide(draft, sent);
      if (verdict !== 'allow' || !credential) continue;
      const { method, host, path } = sent;
      expect(entries).toContainEqual(expect.objectContaining({ method, host, path, secret: credential.secret }));
      const { error, ...before } = decide(base, sent);
      expect(before.credential?.secret).toBe(error === 'unreadable_request' ? undefined : credential.secret);
    }
  });
  fc.assert(property, { seed: 1, numRuns: Number(process.env.RUNS ?? 60) });
});
