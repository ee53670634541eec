// A daemon's policies are compiled in another process, under limits that only new input meets.
import { readFileSync } from 'node:fs';
import { afterAll, expect, test } from 'vitest';
import { Compiler } from '../../broker/access/compiler/compiler.ts';
import { CompilerProcess } from '../../broker/access/compiler/process.ts';
import { decide } from '../../broker/policy/decide.ts';
import { attachPreset } from '../../broker/policy/file.ts';
import { applyOverrides } from '../../broker/policy/layers.ts';
import { newKeysOf } from '../../broker/policy/new-keys.ts';
import { packPolicy, unpackPolicy } from '../../broker/policy/pack.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { targetOf } from '../../broker/policy/pattern.ts';
import { describePolicy } from '../../broker/policy/describe.ts';
import { withNarrowing } from '../../orchestrator/sandbox/policies.ts';

const EVERY_KEY = { text: readFileSync(`${import.meta.dirname}/../support/every-key.yaml`, 'utf8'), file: 'all.yaml' };
const compiler = new Compiler();
compiler.isolate();
afterAll(() => compiler.close());

const sourceOf = (document) => ({ text: JSON.stringify(document), file: 'given.json' });
const rules = (count, rule) => Array.from({ length: count }, (_, number) => rule(number));
const grantOf = (rule) => ({ id: 'grant-1', rule, expiresAt: '2999-01-01T00:00:00Z' });

test('a policy comes back as it would be parsed here, and reaches a worker as the same', async () => {
  const policy = await compiler.policy('t', EVERY_KEY, 'tested');
  expect(policy).toEqual({ ...parsePolicy(EVERY_KEY.text, EVERY_KEY.file), tests: [], grants: [] });
  const layer = await compiler.layer('t', 'guardrails', sourceOf({ rules: { deny: 'https://a.test/a;b' } }), 'caps');
  const layers = [layer, { ...layer, name: 'other' }];
  const effective = applyOverrides(policy, { layers, grants: [grantOf({ allow: 'https://b.test/' })] });
  const received = unpackPolicy(await packPolicy(effective));
  expect(received).toEqual({ ...effective, text: '' });
  expect(received.credentials).toContain(received.rules.find(({ credential }) => credential).credential);
  expect(JSON.parse(await compiler.ask('t', 'describe', effective))).toEqual(describePolicy(effective));
  expect(await compiler.ask('t', 'explain', effective, targetOf('GET', 'https://b.test/'))).toMatchObject({
    from: 'grant',
  });
});

test("10,000 rules load, while this thread and another tenant's policies go on", async () => {
  await compiler.policy('other', EVERY_KEY, 'caps');
  const large = sourceOf({ rules: rules(10_000, (n) => ({ allow: `GET https://a.test/${n}`, rate: '1/s' })) });
  let turns = 0;
  const timer = setInterval(() => turns++, 1);
  const [policy] = await Promise.all([
    compiler.policy('t', large, 'tested'),
    compiler.policy('other', EVERY_KEY, 'none'),
  ]);
  clearInterval(timer);
  expect(turns).toBeGreaterThan(0);
  expect(decide(policy, targetOf('GET', 'https://a.test/9999')).verdict).toBe('allow');
});

test('a fault keeps its code, its line and its fix', async () => {
  const failing = {
    text: 'use: { preset: brave, secret: key }\ntests:\n  - allow: GET https://a.test/',
    file: 'p.yaml',
  };
  const fault = { code: 'invalid_policy', message: 'p.yaml:3: The policy fails this test of its own.' };
  await expect(compiler.policy('t', failing, 'tested')).rejects.toMatchObject({ ...fault, fix: /policy test/ });
});

test.for([
  ['100 rates and budgets', { rules: rules(101, (n) => ({ allow: `https://a.test/${n}`, rate: '1/s' })) }],
  [
    'more than 8 MiB',
    { rules: rules(150, (n) => ({ allow: `https://a.test/${'b'.repeat(2000)}${n}`, git: ['fetch', 'push'] })) },
  ],
])('a narrowing is held to %s when it is new, and loads when it is stored', async ([cause, document]) => {
  await expect(compiler.layer('t', 'narrowing', sourceOf(document), 'caps')).rejects.toThrow(cause);
  expect((await compiler.layer('t', 'narrowing', sourceOf(document), 'none')).isCeiling).toBe(true);
});

test("a sandbox's narrowings have 256 KiB together, and a small one is always taken", () => {
  const padded = (kib) => ({ text: `version: 1 #${'x'.repeat(kib * 1024)}`, file: 'n' });
  const stored = withNarrowing('[]', padded(200));
  expect(() => withNarrowing(stored, padded(100))).toThrow('256 KiB together');
  expect(JSON.parse(withNarrowing(JSON.stringify([padded(900).text]), padded(1)))).toHaveLength(2);
});

test("a grant's rule has 4 KiB, and must fit the policy", async () => {
  const policy = await compiler.policy('t', EVERY_KEY, 'none');
  const check = (rule) => compiler.checkGrant('t', policy, grantOf({ allow: 'https://b.test/', ...rule }));
  await expect(check({ query: { a: rules(1000, String) } })).rejects.toThrow('4096 bytes');
  await expect(check({ credential: 'slots' })).rejects.toThrow('no grant can');
  await check({});
});

test('a job ends at its deadline, and the next one is served', async ({ onTestFinished }) => {
  const compiling = new CompilerProcess();
  onTestFinished(() => compiling.close());
  const job = (source, timeoutMs) =>
    compiling.run({ compilation: { kind: 'policy', check: 'tested', ...source }, timeoutMs });
  const everywhere = rules(8000, (n) => ({ allow: 'https://a.test/**', id: `r${n}` }));
  const endless = sourceOf({ rules: everywhere, tests: rules(8000, () => ({ allow: 'GET https://a.test/' })) });
  await expect(job(endless, 100)).rejects.toMatchObject({ code: 'too_large' });
  expect(await job(EVERY_KEY)).toMatchObject({ newKeys: ['quiet', 'redact', 'registry', 'websocket'] });
});

test('new keys are put to the hook each time that they come as new input, and never when they are stored', async () => {
  let refuse;
  const guarded = new Compiler((novelty) => refuse?.(novelty));
  const socket = { allow: 'GET https://a.test/', websocket: true };
  const source = sourceOf({ rules: [socket] });
  await guarded.policy('t', source, 'caps');
  refuse = (novelty) => Promise.reject(new Error(`Not all nodes know ${novelty}.`));
  const policy = await guarded.policy('t', source, 'none');
  await expect(guarded.policy('t', source, 'caps')).rejects.toThrow('know the key websocket');
  await expect(guarded.layer('t', 'narrowing', source, 'caps')).rejects.toThrow('know the key websocket');
  await expect(guarded.checkGrant('t', policy, grantOf(socket))).rejects.toThrow('know the key websocket');
});

test.for([
  ['use: { preset: github, secret: key, repos: a/b }', []],
  ['rules: { allow: "https://a.test/websocket", query: { redact: 1 } }', []],
  ['rules: { allow: "https://a.test/", "web\\x73ocket": false }', ['websocket']],
  ['use: [{ preset: anthropic@2 }, { preset: openai }, registry]', ['preset: anthropic@2', 'preset: registry']],
  ['credentials: { a: { mint: { registry: {} } } }', ['registry']],
  ['tests: [{ deny: "GET https://a.test/", websocket: true }]', ['websocket']],
  [`use: ./own.yaml${attachPreset('./own.yaml', 'credentials: { default: { redact: a } }')}`, ['redact']],
])('the new keys of %j are %j', ([text, keys]) => expect(newKeysOf(text)).toEqual(keys));
