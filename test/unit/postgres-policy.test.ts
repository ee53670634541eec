// postgres:// rules, in the engine and in each tool.
import { describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { diffAsText } from '../../broker/policy-tools/diff-report.ts';
import { diffPolicies } from '../../broker/policy-tools/diff.ts';
import { effectivePolicy } from '../../broker/policy-tools/effective.ts';
import { learn } from '../../broker/policy-tools/learn.ts';
import { replay } from '../../broker/policy-tools/replay.ts';
import { decide } from '../../broker/policy/decide.ts';
import { failingTests } from '../../broker/policy/explain.ts';
import { compileGrant } from '../../broker/policy/grants.ts';
import { parseLayer } from '../../broker/policy/layers.ts';
import { newKeysOf } from '../../broker/policy/new-keys.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { guestAddressOf, rawHostAt } from '../../broker/policy/passthrough.ts';
import { sessionRequest } from '../../broker/policy/postgres.ts';

const DB = 'postgres://db.test';
const db = { secret: 'password', inject: { postgres: { user: 'agent' } } };
const APP = { allow: `${DB}/app`, credential: 'db' };
const textOf = (rules, more = {}) =>
  stringify({ version: 1, credentials: { db, api: { secret: 'key', inject: 'bearer' } }, rules, ...more });
const policyOf = (rules, more) => parsePolicy(textOf(rules, more), 'p.yaml');
const decisionOn = (policy, database) => decide(policy, sessionRequest('db.test', 5432, database));

test.each([
  ['app', 'app', 'allow'],
  ['app', 'App', 'deny'],
  ['app', 'app/', 'deny'],
  ['app', 'x/../app', 'deny'],
  ['app', '%61pp', 'deny'],
  ['app', '*', 'deny'],
  ['*', 'any thing', 'allow'],
  ['test_*', 'test_1', 'allow'],
  ['test_*', 'prod', 'deny'],
  ['%61pp', 'app', 'allow'],
  ['a%2Ab', 'axb', 'deny'],
  ['a%2Ab', 'a*b', 'allow'],
  ['données', 'données', 'allow'],
  ['a@b$c', 'a@b$c', 'allow'],
  ['a%2Fb', 'a/b', 'allow'],
])('a rule for %s and the database %s: %s', (pattern, database, verdict) => {
  expect(decisionOn(policyOf([{ ...APP, allow: `${DB}/${pattern}` }]), database).verdict).toBe(verdict);
});

test('a session is a write unless its rule says otherwise, whatever its database is called', () => {
  const rules = [
    { ...APP, allow: `${DB}/*` },
    { allow: `${DB}/reports`, effect: 'read' },
  ];
  const held = { ...policyOf(rules), holdsWrites: true };
  expect(['app', 'graphql', 'reports'].map((name) => decisionOn(held, name).verdict)).toEqual(['ask', 'ask', 'allow']);
});

test('a session is judged under its own taints', () => {
  const policy = policyOf([
    { ...APP, taint: 'private' },
    { deny: `${DB}/*`, whenTainted: 'private' },
  ]);
  expect(decisionOn(policy, 'app').verdict).toBe('deny');
});

test('a rule without a credential opens only what another gives one', () => {
  const policy = policyOf([APP, { ask: `${DB}/*` }]);
  expect([decisionOn(policy, 'app').verdict, decisionOn(policy, 'other').verdict]).toEqual(['ask', 'deny']);
});

test('an ask rule opens no database whose name is only like its own', () => {
  const policy = policyOf([{ ask: `${DB}/app`, credential: 'db' }]);
  const verdicts = ['app', 'APP', 'app/', 'x/../app'].map((name) => decisionOn(policy, name).verdict);
  expect(verdicts).toEqual(['ask', 'deny', 'deny', 'deny']);
  const other = { ask: `${DB}/APP`, credential: 'db' };
  for (const added of [APP, { ...other, ask: `${DB}/app` }])
    expect(diffPolicies(policyOf([other]), policyOf([other, added]))[0].kinds).toContain('secret_sent');
});

test('a ceiling must list the database, and may test itself', () => {
  const under = (allow) => {
    const text = stringify({ version: 1, rules: [{ allow }] });
    return decisionOn({ ...policyOf([APP]), layers: [parseLayer('guardrails', text, 'g.yaml')] }, 'app').verdict;
  };
  expect(['postgres://*.test/*', 'https://db.test:5432/**'].map(under)).toEqual(['allow', 'deny']);
  const tested = stringify({ version: 1, rules: [{ allow: `${DB}/*` }], tests: [{ allow: `${DB}/app` }] });
  expect(failingTests(parsePolicy(tested, 'g.yaml', 'guardrails'))).toEqual([]);
});

test('the host has an address of its own, and the policy is new to the first release', () => {
  expect(rawHostAt(policyOf([APP]), guestAddressOf('db.test'))).toBe('db.test');
  expect(newKeysOf(textOf([]))).toEqual(['postgres']);
  expect(newKeysOf(stringify({ rules: [{ deny: `${DB}/app` }] }))).toEqual(['postgres']);
});

describe('what does not load', () => {
  const httpKeys = {
    body: { a: 1 },
    query: { a: 1 },
    headers: { a: 1 },
    git: 'fetch',
    mcp: 'a',
    record: 'a',
    permit: 'cookies',
    websocket: true,
    ignoreCase: true,
  };
  test.each([
    ...Object.entries(httpKeys).map(([key, value]) => [{ ...APP, [key]: value }, `"${key}" is for HTTP`]),
    [{ ...APP, allow: `GET ${DB}/app` }, 'has no methods'],
    [{ ...APP, allow: DB }, 'does not name one database'],
    [{ ...APP, allow: `${DB}/**` }, 'does not name one database'],
    [{ ...APP, allow: `${DB}/app/table` }, 'does not name one database'],
    [{ ...APP, allow: `${DB}/app?sslmode=require` }, 'takes no parameters'],
    [{ ...APP, allow: `${DB}/${'é'.repeat(32)}` }, '1 to 63 bytes'],
    [{ ...APP, allow: `${DB}/100%` }, 'not UTF-8'],
    [{ ...APP, allow: 'postgres://agent@db.test/app' }, 'host or port'],
    [{ ...APP, allow: 'postgres://*.test/app' }, 'names one host'],
    [{ ...APP, credential: 'api' }, 'is for HTTP'],
    [{ ...APP, allow: 'https://db.test/**' }, 'only logs in to PostgreSQL'],
    [{ allow: `${DB}/app` }, 'No rule gives this database a credential'],
  ])('%j', (rule, message) => {
    expect(() => policyOf([rule])).toThrow(new RegExp(`^p.yaml:1[2-4]\\b.*${message}`));
  });

  test.each([
    [{ redact: 'a' }, 'no "redact"'],
    [{ certificate: 'pem' }, 'no "certificate"'],
    [{ tokens: '5/day' }, 'no "tokens"'],
    [{ inject: { postgres: { user: 'a\0database\0b' } } }, "role's name"],
    [{ inject: { postgres: {} } }, 'user'],
  ])('a credential with %j', (more, message) => {
    expect(() => policyOf([APP], { credentials: { db: { ...db, ...more } } })).toThrow(message);
  });

  test('a host that is also under tcp', () => {
    expect(() => policyOf([APP], { tcp: 'db.test:5432' })).toThrow('passes unread');
  });

  test.each([
    [{ allow: 'https://db.test/**', credential: 'db' }, 'only logs in'],
    [{ allow: 'postgres://other.test/app', credential: 'db' }, 'no grant can'],
    [{ allow: `${DB}/other` }, 'without a credential'],
  ])('the grant %j', (rule, message) => {
    expect(() => compileGrant(policyOf([APP]), { id: 'g', rule, expiresAt: '2100-01-01' })).toThrow(message);
  });
});

describe('the tools', () => {
  const entryFor = (database, more = {}) => ({
    scheme: 'postgres',
    method: null,
    path: null,
    host: 'db.test',
    port: 5432,
    sandbox: 'sb-1',
    database,
    verdict: 'allow',
    rule: 'any',
    secret: 'password',
    ...more,
  });
  const any = policyOf([{ ...APP, allow: `${DB}/*` }]);

  test('a failing test is found', () => {
    const tests = [
      { allow: 'postgresql://db.test:5432/app', credential: 'db' },
      { deny: `${DB}/other` },
      { deny: `${DB}/app` },
    ];
    expect(failingTests(policyOf([APP], { tests })).map(({ test: { text } }) => text)).toEqual([`${DB}/app`]);
  });

  test('a diff gives a session as its example, and sees a new role', () => {
    expect(diffPolicies(policyOf([APP]), policyOf([{ ...APP, allow: 'postgresql://DB.test:5432/app' }]))).toEqual([]);
    expect(diffAsText({ changes: diffPolicies(policyOf([APP]), any) }).join('\n')).toContain(`example  ${DB}/example`);
    const asOwner = policyOf([APP], { credentials: { db: { ...db, inject: { postgres: { user: 'owner' } } } } });
    expect(diffPolicies(policyOf([APP]), asOwner)[0].kinds).toContain('secret_sent');
  });

  test('the effective policy keeps the role', () => expect(effectivePolicy(any).credentials.db).toEqual(db));

  test('a replay judges sessions, and skips cancellations', () => {
    const entries = [entryFor('app'), entryFor('mail'), entryFor('mail', { operations: ['postgres cancel'] })];
    expect(replay(policyOf([APP]), entries)).toMatchObject({
      unchanged: 1,
      skipped: 1,
      results: [{ request: `${DB}/mail`, now: { verdict: 'deny' } }],
    });
  });

  test('a draft names each database that had a login', () => {
    const refused = entryFor('app', { host: 'other.test', verdict: 'deny', error: 'no_matching_rule', secret: null });
    const draft = learn([entryFor('app'), entryFor('*'), refused], any);
    expect(parse(draft)).toMatchObject({ credentials: { db }, rules: [{ ...APP, allow: `${DB}/%2A` }, APP] });
    expect(draft).toContain('no narrow rule fits: postgres://other.test/app');
    expect(learn([entryFor('app')], undefined)).toContain(`says how to log in: ${DB}/app`);
  });
});
