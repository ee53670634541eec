import { hash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { decide } from '../../broker/policy/decide.ts';
import { requestsOf } from '../../broker/policy/examples.ts';
import { failingTests } from '../../broker/policy/explain.ts';
import { readPolicyFile } from '../../broker/policy/file.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { builtInPresets, findPreset } from '../../broker/policy/presets/library.ts';
import { testPoliciesOf } from '../../broker/policy/presets/test-policies.ts';
import { createTestHome } from '../support/home.ts';

const ROOT = join(import.meta.dirname, '../..');
const POLICIES = join(ROOT, 'policies');
const home = createTestHome();

/** Stored policies name these versions. To allow more, add NAME@2.yaml. Change a line only for a preset that is made safer. */
const RELEASED = {
  'anthropic@1': 'cf999151db37400e',
  'anthropic@2': '76969a7997fef9aa',
  'apt@1': '4828e250f507b305',
  'brave@1': '6617c7bf6c0d7cec',
  'cargo@1': '39ec3e2908794107',
  'gemini@1': '6fe18bce1f9652f4',
  'github@1': 'd2e9b99737ae7563',
  'github@2': '3f91bc645a25ed72',
  'gitlab@1': '305ce85e079e5bd0',
  'gmail@1': '2350245ccc1b4ea3',
  'gmail@2': 'f9ab8153655113c6',
  'go@1': 'b7b66a186b896980',
  'huggingface@1': '3e46ae4ad3f8300d',
  'linear@1': '35144aacc8cc4791',
  'maven@1': 'c034829fafe60cf0',
  'notion@1': '0e897867add88b56',
  'notion@2': '1d89f5fa2b3ec091',
  'npm@1': 'ba0ba9dee69802aa',
  'npm@2': '6effb46c8045fdd0',
  'openai@1': 'e4a07fdff30d4520',
  'openai@2': '77b80cddd6207ea6',
  'pip@1': 'e7809d7661a4ea0e',
  'registry@1': 'dc185121b82c951e',
  's3@1': '57bb61783cbaa875',
  'slack@1': 'fd471bbf7aa5ad13',
  'slack@2': 'a6301dbeb0f74d30',
  'stripe@1': '5d1237e9eb53529f',
  'tavily@1': '8a4bbd45a5554275',
};

afterAll(() => home.remove());

const trials = (id) => testPoliciesOf(readFileSync(join(POLICIES, `presets/${id}.yaml`), 'utf8'), id);
const policyOf = (use, rest) => parsePolicy(stringify({ use, ...rest }), 'p.yaml');
const judge = (policy, text, rest) => decide(policy, requestsOf({ text, ...rest })[0]);
const failuresOf = (policy) => failingTests(policy).map(({ test: { line, text } }) => `${line}: ${text}`);

function complaintOf(load) {
  try {
    load();
  } catch (error) {
    return `${error.message} ${error.fix}`.replaceAll(`${home.root}/`, '');
  }
  return 'It loads.';
}

function loadOwn(preset, policy = 'use: ./own.yaml') {
  home.write('own.yaml', typeof preset === 'string' ? preset : { preset: 'own', about: 'Mine.', ...preset });
  return parsePolicy(readPolicyFile(home.write('p.yaml', policy)), 'p.yaml');
}

describe.each(builtInPresets())('%s', (id) => {
  const { preset, parameters, credentials, rules, tests } = findPreset(id);

  test('passes its own tests, which both allow and refuse', () => {
    expect(trials(id).flatMap(failuresOf)).toEqual([]);
    expect(new Set(tests.flatMap(({ cases }) => cases.map(({ verdict }) => verdict)))).toEqual(
      new Set(['allow', 'deny']),
    );
  });

  test('allows what it did when it was released', () => {
    // The expanded rules are there to catch a change in the loader.
    const expanded = trials(id).map((policy) => policy.rules.map(({ written }) => written));
    const meaning = JSON.stringify([parameters, credentials, rules, expanded], (key, value) =>
      key === 'about' || key === 'reason' ? undefined : value,
    );
    expect(hash('sha256', meaning).slice(0, 16)).toBe(RELEASED[id]);
  });

  test('has each parameter in the manual', () => {
    const sections = readFileSync(join(ROOT, 'docs/presets.md'), 'utf8').split(/^#+ /m);
    // The introduction has the parameters that several presets share.
    const section = sections.find((text) => text.split('\n')[0].split(', ').includes(preset));
    const own = Object.keys(parameters).filter((name) => name !== 'secret' && name !== 'env');
    expect(own.filter((name) => !(sections[1] + section).includes(`\`${name}\``))).toEqual([]);
  });
});

test('no released version is gone, and the package ships them', () => {
  expect(builtInPresets()).toEqual(Object.keys(RELEASED));
  expect(JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8')).files).toContain('policies');
});

test.each(readdirSync(POLICIES).filter((file) => file.endsWith('.yaml')))(
  '%s is short and passes its tests',
  (file) => {
    const text = readPolicyFile(join(POLICIES, file));
    expect(failuresOf(parsePolicy(text, file))).toEqual([]);
    expect(text.split('\n').length).toBeLessThan(30);
  },
);

test.each([
  ['github@1', 'POST https://api.github.com/app/installations/7/access_tokens'],
  ['github@1', 'POST https://api.github.com/repositories/42/actions/runners/generate-jitconfig'],
  ['openai@1', 'POST https://api.openai.com/v1/realtime/client_secrets'],
  ['anthropic@1', 'POST https://api.anthropic.com/api/oauth/claude_cli/create_api_key'],
  ['gemini@1', 'POST https://generativelanguage.googleapis.com/v1alpha/auth_tokens'],
  ['slack@1', 'POST https://slack.com/api/Apps.Connections.Open'],
  ['notion@1', 'POST https://api.notion.com/v1/oauth/token'],
  ['gmail@1', 'POST https://gmail.googleapis.com/gmail/v1/users/me/messages/send'],
  ['stripe@1', 'POST https://api.stripe.com/v1/ephemeral_keys'],
  ['s3@1', 'GET https://sts.eu-west-1.amazonaws.com/?Action=AssumeRole'],
  ['slack@2', 'POST https://acme.slack.com/api/oauth.v2.access'],
  ['gmail@2', 'POST https://www.googleapis.com/gmail/v1/users/me/messages/send'],
  ['openai@2', 'POST https://eu.api.openai.com/v1/realtime/client_secrets'],
  ['gitlab@1', 'POST https://gitlab.com/api/v4/projects/acme%2Ftools%2Fapp/access_tokens'],
  ['huggingface@1', 'GET https://hub.example.com/api/models/acme/small/xet-write-token/main'],
  ['linear@1', 'POST https://api.linear.app/oauth/token'],
  ['npm@1', 'POST https://npm.example.com/-/npm/v1/tokens'],
])('%s denies %s even beside a rule that allows the whole host', (id, request) => {
  const rules = [{ allow: `${new URL(request.split(' ')[1]).origin}/**` }];
  const policy = policyOf({ preset: id, ...findPreset(id).tests[0].with }, { rules });
  expect(judge(policy, request).error).toBe('denied_by_rule');
});

describe('a use', () => {
  const GITHUB = 'use:\n  - preset: github\n    secret: token\n    repos: [acme/app]\n';
  const MODEL = 'use:\n  - preset: openai\n    secret: key\n';

  test.each([
    [GITHUB.replace('github', 'githb'), /^p.yaml:2: There is no preset "githb". Did you mean "github"/],
    [GITHUB.replace('github', 'github@9'), /^p.yaml:2: .*Did you mean "github@\d"/],
    [GITHUB.replace('repos', 'repo'), /^p.yaml:4: The key "repo" is unknown. Did you mean "repos"/],
    [GITHUB.replace('    secret: token\n', ''), /^p.yaml:2: "secret" is missing. Give it a value: the secret that/],
    [GITHUB.replace('acme/app', 'app'), /^p.yaml:4: .*Write it like acme\/app/],
    [GITHUB.replace('acme/app', ''), /^p.yaml:4: "repos" is empty/],
    [`${GITHUB}    graphql: "no"`, /^p.yaml:5: .*Write true or false/],
    [`${GITHUB}    installationId: 7`, /^p.yaml:5: "installationId" needs "appId". Set both/],
    [`${GITHUB}    rate: fast`, /^p.yaml:5: .*Write it like 60\/minute/],
    [`${MODEL}    hostedTools: websearch`, /^p.yaml:4: .*Did you mean "web_search"/],
    [`${MODEL}    models: []`, /^p.yaml:4: "models" is empty. Give it a value, or leave it out/],
    [`${MODEL}    models:`, /^p.yaml:4: "models" is empty/],
    ['use: npm', /^p.yaml:1: "url" is missing/],
    ['use:\n  preset: npm\n  url: https://a.test\n  rate: 1/s', /^p.yaml:4: .*this preset sends none/],
    ['use: { preset: npm, url: "http://a.test", secret: key }', /^p.yaml:1: .*cannot be sent over http/],
    [`${MODEL}  - { preset: openai, secret: key }`, /^p.yaml:4: .*another name, with "as"/],
  ])('is refused with its line and a fix: %j', (text, complaint) => {
    expect(complaintOf(() => parsePolicy(text, 'p.yaml'))).toMatch(complaint);
  });

  const HOSTILE = ['*', '**', 'a/**', '..', 'a/../b', 'a%2f..', 'a?b=c', 'a#', 'a https://b.test/c', 'a\n- allow: b'];
  test.each([
    ['github', 'repos', (value) => `${value}/app`],
    ['github', 'repoIds'],
    ['s3', 'bucket'],
    ['s3', 'prefix'],
    ['s3', 'region'],
    ['gemini', 'models'],
    ['stripe', 'write'],
    ['slack', 'channels'],
    ['npm', 'url', (value) => `https://a.test/${value}`],
  ])('of %s cannot bring a wildcard or structure in through %s', (preset, name, place = (value) => value) => {
    const use = { preset, ...findPreset(preset).tests[0].with };
    const isRefused = (value) => /^p.yaml:\d+: /.test(complaintOf(() => policyOf({ ...use, [name]: value })));
    expect([...HOSTILE.map(place), { glob: '*' }, [['a']]].filter((value) => !isRefused(value))).toEqual([]);
  });

  test('may come twice, under two names', () => {
    const policy = policyOf([
      { preset: 'github', secret: 'reader', repos: 'acme/docs', push: [] },
      { preset: 'github', as: 'work', secret: 'writer', repos: 'acme/app', push: 'agent/*', env: 'WORK_TOKEN' },
    ]);
    const push = (repo) => judge(policy, `https://github.com/${repo}`, { git: 'push agent/a' });
    expect(push('acme/app').credential).toMatchObject({ name: 'work-git', secret: 'writer' });
    expect(push('acme/docs').verdict).toBe('deny');
    expect(judge(policy, 'GET https://api.github.com/repos/acme/docs').credential.secret).toBe('reader');
  });

  test('may read some channels, and post in another', () => {
    const slack = { preset: 'slack', secret: 'token' };
    const policy = policyOf([
      { ...slack, channels: ['C1', 'C2'] },
      { ...slack, as: 'out', channels: 'C2', post: true, read: false },
    ]);
    const post = (channel) =>
      judge(policy, 'POST https://slack.com/api/chat.postMessage', { body: { channel } }).verdict;
    expect(['C1', 'C2'].map(post)).toEqual(['deny', 'allow']);
  });

  test('has one rate and one budget, whichever of its credentials is sent', () => {
    const policy = policyOf({ preset: 'github', secret: 'key', repos: 'acme/app', rate: '5/s', budget: '9/day' });
    const { limits } = judge(policy, 'GET https://api.github.com/repos/acme/app');
    expect(Object.fromEntries(limits.map(({ kind, count }) => [kind, count]))).toEqual({ rate: 5, budget: 9 });
    expect(judge(policy, 'https://github.com/acme/app', { git: 'fetch' }).limits).toEqual(limits);
  });

  test("narrows a GitHub App's one token to its repositories", () => {
    const repos = ['acme/app', 'acme/docs'];
    const [api, git] = policyOf({ preset: 'github', secret: 'pem', repos, appId: 1, installationId: 7 }).credentials;
    expect(api.mint).toMatchObject({ kind: 'githubApp', appId: '1', installationId: '7', repos });
    expect(git.source).toBe(api.source);
  });
});

describe("a user's own preset", () => {
  const PRESET = `preset: crm
about: Reads one team's contacts.
parameters:
  team: { type: word, default: sales, about: the team }
credentials:
  default: { secret: crm-key, inject: bearer, rate: 3/s }
rules:
  - allow: GET https://crm.test/\${team}/**
    credential: default
tests:
  - with: { team: ops }
    cases:
      - { allow: 'GET https://crm.test/ops/1', credential: crm }
      - deny: GET https://crm.test/sales/1
`;
  const note = { note: { type: 'text', optional: true, about: 'a note' } };

  test.each([
    'use: [./own.yaml]',
    'use:\r\n  - preset:\r\n      "./own.yaml"\r\n',
    '{"use":[{"preset":"./own.yaml"}]}',
    '# use: ./gone.yaml\nuse: ./own.yaml\nrules: { deny: "https://a.test/", reason: "preset: ./gone.yaml" }',
    `#outkey-preset "./own.yaml" ${JSON.stringify(PRESET.replace('sales', 'other'))}\nuse: ./own.yaml`,
  ])('is read from its file for %j', (text) => {
    expect(judge(loadOwn(PRESET, text), 'GET https://crm.test/sales/1').limits).toMatchObject([{ count: 3 }]);
  });

  test.each([
    [PRESET.replace('${team}', '${taem}'), /^p.yaml:1: .\/own.yaml:8: "taem" is not a parameter/],
    [PRESET.replace('credential: default', 'credential: constructor'), /own.yaml:8: .*is not declared/],
    [PRESET.replace('inject', 'injekt'), /own.yaml:6: .*Did you mean "inject"/],
    [PRESET.replace('type: word', 'type: text'), /own.yaml:8: "team" is any text/],
    [{ parameters: note, rules: { allow: 'https://a.test/', body: { a: '${note}' } } }, /"note", which is not set/],
    [{ parameters: note, rules: { allow: 'https://a.test/', body: { a: ['${note}'] } } }, /at least one value/],
    [{ parameters: note, rules: { allow: 'https://a.test/', if: 'note', unless: 'typo' } }, /"typo" is not a param/],
  ])('is refused with its own line when it is wrong (%#)', (preset, complaint) => {
    expect(complaintOf(() => loadOwn(preset))).toMatch(complaint);
  });

  test('must exist, and is never read for a policy that came as text', () => {
    expect(complaintOf(() => loadOwn(PRESET, '\nuse: ./gone.yaml'))).toMatch(/^p.yaml:2: Cannot read gone.yaml/);
    expect(complaintOf(() => policyOf(join(home.root, 'own.yaml')))).toMatch('did not come with the policy');
  });

  test('takes a value as it is, and never as a gap or a wildcard', () => {
    const preset = { parameters: note, rules: { allow: 'POST https://a.test/', body: { a: 'x ${note}' } } };
    const policy = loadOwn(preset, { use: { preset: './own.yaml', note: '${note} $& *' } });
    const verdicts = ['x ${note} $& *', 'x ${note} $& y'].map((a) =>
      judge(policy, 'POST https://a.test/', { body: { a } }),
    );
    expect(verdicts).toMatchObject([{ verdict: 'allow' }, { verdict: 'deny' }]);
  });

  test('goes through check, test and apply, and is stored whole', async () => {
    const preset = home.write('team/my presets/crm.yaml', PRESET);
    const tests = [{ allow: 'GET https://crm.test/sales/1' }];
    const file = home.write('team/agent.yaml', { use: './my presets/crm.yaml', tests });
    expect((await home.run(['policy', 'check', file])).code).toBe(0);
    expect((await home.run(['policy', 'test', file, preset])).stdout).toMatch(/1 of 1 test.*\n.*2 of 2 tests/);
    expect((await home.run(['policy', 'apply', file])).stdout).toBe('agent\n');

    home.write('team/my presets/crm.yaml', PRESET.replace('${team}', 'sales'));
    expect((await home.run(['policy', 'test', preset])).stdout).toContain('crm.yaml:13: GET https://crm.test/ops/1');
    home.write('team/my presets/crm.yaml', 'not a preset');
    await home.run(['secret', 'set', 'crm-key'], { stdin: 'a-key-for-the-crm' });
    expect(await home.run(['broker', 'token', 'agent', '--name', 'a'])).toMatchObject({ code: 0 });
  });
});

test('`policy presets` lists them, and the parameters of one', async () => {
  const run = (...args) => home.run(['policy', 'presets', ...args]);
  const [all, one, json, unknown] = await Promise.all([run(), run('s3'), run('npm', '--json'), run('slak')]);
  expect(all.stdout).toMatch(/^github@1 +Clones/m);
  expect(one.stdout).toMatch(/^bucket +word .*\(required\)\n.*\nregion .*\(default us-east-1\)$/m);
  expect(JSON.parse(json.stdout.split('\n')[0])).toMatchObject({ name: 'url', type: 'url', required: true });
  expect([unknown.code, unknown.stderr]).toEqual([1, expect.stringContaining('Did you mean "slack"?')]);
});
