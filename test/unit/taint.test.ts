// Taints, effects and recorded fields in the policy engine and its tools.
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { decide } from '../../broker/policy/decide.ts';
import { requestsOf } from '../../broker/policy/examples.ts';
import { explain, failingTests } from '../../broker/policy/explain.ts';
import { applyOverrides, parseLayer } from '../../broker/policy/layers.ts';
import { newKeysOf } from '../../broker/policy/new-keys.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { withTaints } from '../../broker/policy/taint.ts';
import { diffAsText } from '../../broker/policy-tools/diff-report.ts';
import { diffPolicies } from '../../broker/policy-tools/diff.ts';
import { effectivePolicy } from '../../broker/policy-tools/effective.ts';
import { learn } from '../../broker/policy-tools/learn.ts';
import { replay } from '../../broker/policy-tools/replay.ts';
import { trifectaOf } from '../../broker/policy-tools/trifecta.ts';
import { warningsOf } from '../../broker/policy-tools/warnings.ts';
import { compile, parts, request, ruleOf, tryCompile } from '../support/random-policies.ts';

const [MAIL, CHAT, WEB] = ['mail', 'chat', 'web'].map((name) => `https://${name}.test`);
const READ = { allow: `GET ${MAIL}/**`, taint: 'private' };
const POST = { allow: `POST ${CHAT}/**` };
const GUARD = { deny: `POST ${CHAT}/**`, whenTainted: 'private' };

const sent = (text, more = {}) => requestsOf({ text, ...more })[0];
const load = (file) => parsePolicy(stringify({ version: 1, ...file }), 'p.yaml');

describe('a policy does not load, and the message gives the line, with', () => {
  const model = (host) => ({
    credentials: { model: { secret: 'key', inject: 'bearer', tokens: '2000000/day' } },
    rules: [{ allow: `POST https://${host}/v1/**`, credential: 'model' }],
  });
  test.each([
    [
      'a taint that no rule sets',
      { rules: [READ, { ...GUARD, whenTainted: 'privat' }] },
      /:6: No rule sets the taint "privat"/,
    ],
    ['an allow rule that waits', { rules: [READ, { ...POST, whenTainted: 'private' }] }, /:5: A taint only takes away/],
    ['a deny rule that taints', { rules: [{ deny: `${MAIL}/**`, taint: 'a' }] }, /:3: A denied request is not sent/],
    ['an empty list of taints', { rules: [{ ...GUARD, whenTainted: [] }] }, /:4: "rules.whenTainted" is not valid/],
    [
      'a credential that only a taint adds',
      {
        credentials: { c: { secret: 'c', inject: 'bearer' } },
        rules: [READ, { ask: `${CHAT}/**`, whenTainted: 'private', credential: 'c' }],
      },
      /:11: .*adds no credential/,
    ],
    ['tokens on an unknown host', model('llm.example.test'), /:6: Outkey cannot read the usage of llm.example.test/],
    ['tokens on a wildcard', model('*.openai.com'), /:6: Outkey cannot read/],
    [
      'tokens on another preset',
      { use: [{ preset: 'gemini', secret: 'key', tokens: '5/day' }] },
      /:5: Outkey cannot read/,
    ],
    ['tokens in shorthand', { use: [{ preset: 'openai', secret: 'key', tokens: '2M/day' }] }, /:5: .*number of tokens/],
  ])('%s', (_, file, message) => expect(() => load(file)).toThrow(message));
});

test('a rule holds only under all of its taints, and every matching rule taints', () => {
  const policy = compile([
    ...[READ, POST, { ...GUARD, whenTainted: ['private', 'untrusted'] }],
    { allow: `GET ${MAIL}/spam/**`, taint: ['untrusted'] },
  ]);
  expect(decide(policy, sent(`GET ${MAIL}/spam/1`)).taints.toSorted()).toEqual(['private', 'untrusted']);
  const verdictUnder = (taints) => decide(withTaints(policy, taints), sent(`POST ${CHAT}/a`)).verdict;
  expect([[], ['private'], ['untrusted', 'private']].map(verdictUnder)).toEqual(['allow', 'allow', 'deny']);
});

test('a taint never lets a request through that was refused or asked about before', () => {
  const RANK = { allow: 0, ask: 1, deny: 2 };
  const guard = parts
    .filter(({ verdict }) => verdict !== 'allow')
    .map((each) => ({ ...ruleOf({ ...each, effects: {} }), whenTainted: 'private' }));
  fc.assert(
    fc.property(
      fc.array(parts.map(ruleOf), { maxLength: 4 }),
      fc.array(guard, { maxLength: 3 }),
      fc.array(request, { minLength: 10 }),
      (rules, guards, requests) => {
        const policy = tryCompile([READ, ...rules, ...guards]);
        for (const each of policy ? requests : []) {
          const [before, after] = [policy, withTaints(policy, ['private'])].map((one) => decide(one, each));
          expect(RANK[after.verdict]).toBeGreaterThanOrEqual(RANK[before.verdict]);
          expect([undefined, before.credential]).toContain(after.credential);
        }
      },
    ),
    { seed: 24, numRuns: 300 },
  );
});

test('a WebSocket is judged under its own taint', () => {
  const policy = compile([{ allow: `${CHAT}/**`, taint: 'private' }, GUARD]);
  expect(decide(policy, sent(`POST ${CHAT}/a`)).verdict).toBe('allow');
  expect(decide(policy, sent(`GET ${CHAT}/a`, { websocket: true })).verdict).toBe('deny');
});

test("a use's taint reaches each rule of its preset, and the expanded policy means the same", () => {
  const policy = load({ use: [{ preset: 'gmail@2', secret: 'key', taint: 'private' }], rules: [POST, GUARD] });
  expect(decide(policy, sent('GET https://gmail.googleapis.com/gmail/v1/users/me/messages')).taints).toEqual([
    'private',
  ]);
  expect(effectivePolicy(policy).rules).toContainEqual(GUARD);
  expect(newKeysOf(policy.text)).toEqual(['preset: gmail@2', 'taint', 'whenTainted']);
});

test('explain says what a request taints and what a taint would do, and tests can say both', () => {
  const tests = [
    { allow: `GET ${MAIL}/1`, taint: 'private' },
    { allow: `POST ${CHAT}/a`, taint: [] },
    { allow: `POST ${CHAT}/a` },
    { deny: `POST ${CHAT}/a`, whenTainted: 'private' },
    { allow: `GET ${MAIL}/wrong`, taint: [] },
    { allow: `POST ${CHAT}/wrong`, whenTainted: 'private' },
  ];
  const policy = compile([READ, POST, GUARD], { tests });
  expect(failingTests(policy).map(({ test: { text } }) => text)).toEqual([`GET ${MAIL}/wrong`, `POST ${CHAT}/wrong`]);
  expect(explain(policy, sent(`POST ${CHAT}/a`)).whenTainted).toEqual([
    { taints: ['private'], verdict: 'deny', rule: GUARD.deny },
  ]);
  expect(warningsOf(policy).filter(({ line }) => line)).toEqual([]);
});

test.each([
  ['a guard that goes', [READ, POST, GUARD], [READ, POST], /Becomes reachable[^]*tainted +private/],
  [
    'a guard that waits for more',
    [READ, POST, GUARD],
    [READ, { allow: `${WEB}/**`, taint: 'web' }, POST, { ...GUARD, whenTainted: ['private', 'web'] }],
    /Becomes reachable[^]*tainted +private\n/,
  ],
  ['a denial that becomes a guard', [READ, POST, { deny: GUARD.deny }], [READ, POST, GUARD], /Becomes reachable/],
  ['a taint that goes', [READ], [{ allow: READ.allow }], /No longer taints/],
  [
    'a narrower rule that taints',
    [{ allow: READ.allow }],
    [{ allow: READ.allow }, { allow: `GET ${MAIL}/a`, taint: 'x' }],
    /Now taints[^]*tainting x/,
  ],
  ['a write that becomes a read', [POST], [{ ...POST, effect: 'read' }], /audit log says[^]*as a read/],
  ['a field that goes', [{ ...POST, record: 'channel' }], [POST], /audit log says[^]*recording channel/],
])('diff shows %s', (_, old, next, shown) => {
  expect(diffAsText({ changes: diffPolicies(compile(old), compile(next)) }).join('\n')).toMatch(shown);
});

describe('the log', () => {
  const entry = (sandbox, text, more = {}) => ({ ...sent(text), sandbox, verdict: 'allow', rule: 'any', ...more });
  const changed = (rules, entries) => replay(compile(rules), entries).results.map(({ request: text }) => text);

  test('is replayed with inherited taints, until one is lifted', () => {
    const entries = [entry('a', `POST ${CHAT}/inherited`, { tainted: ['private'] }), entry('a', `POST ${CHAT}/lifted`)];
    expect(changed([READ, POST, GUARD], entries)).toEqual([`POST ${CHAT}/inherited`]);
  });

  test('is replayed without a taint that the draft no longer sets', () => {
    const entries = [
      entry('a', `GET ${MAIL}/news`, { taints: ['private'] }),
      entry('a', `POST ${CHAT}/a`, { tainted: ['private'] }),
    ];
    expect(
      changed([{ allow: READ.allow }, { allow: `${MAIL}/inbox`, taint: 'private' }, POST, GUARD], entries),
    ).toEqual([]);
  });

  test("gives a draft that keeps the policy's taints and guards", () => {
    const ask = { ask: `POST ${CHAT}/**`, whenTainted: 'private' };
    const { rules } = parse(
      learn([entry('a', `POST ${CHAT}/a`), entry('a', `GET ${MAIL}/1`)], compile([READ, POST, ask])),
    );
    expect(rules).toEqual([{ allow: `POST ${CHAT}/a` }, { allow: `GET ${MAIL}/1`, taint: 'private' }, ask]);
  });
});

describe('check', () => {
  const BROWSE = { allow: `GET ${WEB}/**`, taint: 'untrusted' };
  const GMAIL = { preset: 'gmail@2', secret: 'mail' };
  const SLACK = { preset: 'slack@2', secret: 'slack', channels: 'C1', read: false, post: true };

  test.each([
    ['a write', { rules: [READ, BROWSE, POST] }, `"${POST.allow}" (line 7)`],
    ['any host', { rules: [READ, BROWSE, { allow: 'GET https://*.example.test/**' }] }, '*.example.test'],
    ['unread traffic', { passthrough: 'pinned.test', rules: [READ, BROWSE] }, 'passthrough: pinned.test'],
    ['a guard that misses a method', { rules: [READ, BROWSE, { allow: `POST,PUT ${CHAT}/**` }, GUARD] }, 'POST,PUT'],
    [
      'private data without the taint',
      { rules: [READ, BROWSE, POST, GUARD, { allow: 'GET https://crm.test/**', exposes: 'private' }] },
      'crm.test',
    ],
    ['presets', { use: [GMAIL, SLACK] }, 'chat.postMessage'],
    [
      "a model's own fetching",
      { use: [GMAIL, { preset: 'anthropic@2', secret: 'a', hostedTools: 'web_fetch' }] },
      'v1/messages',
    ],
  ])('points out %s', (_, file, named) => expect(trifectaOf(load(file)).message).toContain(named));

  test.each([
    ['a guard', { rules: [READ, BROWSE, POST, GUARD] }],
    ['a guard on both taints', { rules: [READ, BROWSE, POST, { ...GUARD, whenTainted: ['private', 'untrusted'] }] }],
    ['an approval', { rules: [READ, BROWSE, { ask: POST.allow }] }],
    ['no untrusted input', { rules: [READ, POST] }],
    ['a model', { use: [GMAIL, { preset: 'anthropic@2', secret: 'a' }] }],
    ['a clone without a push', { use: [{ preset: 'github@2', secret: 'a', repos: 'acme/app' }] }],
    [
      'guarded presets',
      {
        use: [{ ...GMAIL, taint: 'private' }, SLACK],
        rules: ['', 'www.'].map((host) => ({ ask: `https://${host}slack.com/**`, whenTainted: 'private' })),
      },
    ],
  ])('is content with %s', (_, file) => expect(trifectaOf(load(file))).toBeUndefined());
});

describe('what the log keeps', () => {
  const policy = compile([{ ...POST, record: ['channel', 'to.name'] }]);
  const fieldsOf = (query, more) => decide(policy, sent(`POST ${CHAT}/a${query}`, more)).fields;

  test('is the named fields of a body or a query, up to 256 bytes each', () => {
    expect(fieldsOf('', { body: { channel: 'C1', to: [{ name: 'a' }, { name: 'b' }], text: 'x' } })).toEqual({
      channel: 'C1',
      'to.name': 'a, b',
    });
    expect(fieldsOf('?channel=C2', { body: 'channel=C1' })).toEqual({ channel: 'C1, C2' });
    expect(fieldsOf('', { body: { channel: `a${'é'.repeat(200)}` } })).toEqual({ channel: `a${'é'.repeat(127)}` });
    expect(fieldsOf('', { body: { text: 'x' } })).toBeUndefined();
  });

  test('says so if the body could have held another value', () => {
    const decoy = fieldsOf('?channel=C1', { body: '{"channel":"C2"}', headers: { 'content-type': 'text/plain' } });
    expect(decoy.channel).toBe('(unreadable body), C1');
  });

  test('is not for a narrowing to choose, by its own keys or through a preset', () => {
    for (const key of [{ effect: 'read' }, { record: 'a' }])
      expect(() => parseLayer('narrowing', stringify({ rules: [{ ...POST, ...key }] }), 'n.yaml')).toThrow(
        /n.yaml:2: A narrowing cannot/,
      );
    const layer = parseLayer('narrowing', stringify({ use: [{ preset: 'tavily', secret: 'a' }] }), 'n.yaml');
    const narrowed = applyOverrides(compile([{ allow: 'https://api.tavily.com/**' }]), { layers: [layer], grants: [] });
    expect(decide(narrowed, sent('POST https://api.tavily.com/search', { body: {} }))).toMatchObject({
      verdict: 'allow',
      effect: undefined,
    });
  });
});
