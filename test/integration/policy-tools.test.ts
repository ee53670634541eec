import { chmodSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { createTestHome } from '../support/home.ts';

const EVERY_KEY = join(import.meta.dirname, '../support/every-key.yaml');
const home = createTestHome();
const policy = (...args) => home.run(['policy', ...args]);
const narrow = home.write('narrow.yaml', { rules: [{ allow: 'GET https://a.test/x' }] });
const wide = home.write('wide.yaml', {
  rules: [{ allow: 'GET https://a.test/**' }, { allow: 'GET https://a.test/x' }],
});

afterAll(() => home.remove());

test('diff exits 0, 1 or 2, as diff(1) does', async () => {
  expect(await policy('diff', narrow, narrow)).toEqual({ code: 0, stdout: '', stderr: '' });
  const { code, stdout } = await policy('diff', narrow, wide, '--json');
  expect([code, JSON.parse(stdout)]).toMatchObject([
    1,
    { kinds: ['opened'], example: { text: 'GET https://a.test/example' } },
  ]);
  expect((await policy('diff', narrow, 'absent.yaml')).code).toBe(2);
});

test('one more repository is a few lines, which start with the change as it was written', async () => {
  const [old, next] = [['acme/app'], ['acme/app', 'acme/docs']].map((repos, at) =>
    home.write(`${at}.yaml`, { name: 'agent', use: { preset: 'github@2', secret: 'token', repos } }),
  );
  const [{ stdout }, full] = [await policy('diff', old, next), await policy('diff', old, next, '--full')];
  expect(stdout).toMatch(/^Presets, as written\n\n {2}\+ github: repos acme\/docs\n/);
  expect(stdout).toMatch(/GET,HEAD https:\/\/api.github.com\/repos\/acme\/docs….*secret: token/s);
  expect(stdout.split('\n').length).toBeLessThan(26);
  expect(full.stdout).toContain('https://api.github.com/repos/acme/docs/issues/**');
});

test('a warning fails only a strict check', async () => {
  const stderr = expect.stringContaining(`warning: ${wide}:3: The rule "GET https://a.test/x" adds nothing`);
  expect(await policy('check', wide)).toMatchObject({ code: 0, stderr });
  expect(await policy('check', wide, '--strict')).toMatchObject({ code: 1, stderr });
});

test('explain reads a body, headers and a git operation', async () => {
  const refund = ['POST', 'https://api.example.com/v1/refunds', '--body', home.write('body', 'amount=5&live=false')];
  const explain = async (...args) => (await policy('explain', EVERY_KEY, ...args)).stdout;
  expect(await explain(...refund, '--header', 'Account: acct_1')).toMatch(/^allow .*limit: the budget of 100\/day/s);
  expect(await explain(...refund, '--header', 'account: other', '--header', 'account: acct_1')).toMatch(/^deny/);
  expect(await explain('https://git.example.com/acme/app', '--git', 'push agent/x')).toMatch(
    /^allow .*\noperation: git push refs\/heads\/agent\/x\n/,
  );
});

test('show takes the name of an applied policy, and writes its presets out', async () => {
  await policy('apply', EVERY_KEY);
  const { stdout } = await policy('show', 'every-key', '--effective');
  expect(stdout).not.toContain('preset');
  expect(await policy('diff', EVERY_KEY, home.write('plain.yaml', stdout))).toEqual({
    code: 0,
    stdout: '',
    stderr: '',
  });
});

test('replay and learn read the log of one sandbox', async () => {
  const facts = {
    type: 'start',
    method: 'GET',
    scheme: 'https',
    host: 'a.test',
    port: 443,
    verdict: 'allow',
    rule: 'r',
  };
  const lines = [
    ['sb-1', '/y'],
    ['sb-1', '/preset:/etc/a.yaml'],
    ['sb-2', '/z'],
  ].map(([sandbox, path], at) =>
    JSON.stringify({
      v: 1,
      time: new Date().toISOString(),
      tenant: 'default',
      sandbox,
      requestId: `r${at}`,
      path,
      ...facts,
    }),
  );
  home.write('audit/chain.jsonl', `${lines.join('\n')}\n`);
  expect((await policy('replay', narrow, '--sandbox', 'sb-2')).stdout).toMatch(
    /GET https:\/\/a.test\/z +allow +deny\n1 request /,
  );
  const draft = home.write('draft.yaml', (await policy('learn', '--sandbox', 'sb-1')).stdout);
  expect((await policy('replay', draft)).stdout).toContain('1 request would be decided differently, and 2 as before.');
  expect(await policy('learn', '--sandbox', 'sb-3')).toMatchObject({ code: 1, stdout: '' });
});

test("init fills in this machine's registries without their passwords, and overwrites nothing", async () => {
  const answers = {
    npm: 'https://bot:hunter2@npm.example.test/all/?key=hunter2',
    python3: '  -i, --index-url <url>  Base URL (default https://bot:hunter2@pip.example.test/simple). More.',
    'apt-get':
      'http://apt.example.test/a/\nhttp://apt.example.test/a/\nfile:/srv/\nhttps://bot:1/hunter2@apt.example.test/\n' +
      'https://apt.example.test/k3JqXw9LmTz4RbVc/deb\nhttps://apt.example.test/t/8f14e45f-ceea-467f-a8d5-91b6d1c2a7e3\n' +
      'https://apt.example.test/k3JqXw9L-mTz4RbVc_x1\nhttps://apt.example.test/debian/20240101T000000Z/\n' +
      'https://apt.example.test/DebianSecurityMirror-eu-west-1',
  };
  const programs = Object.entries(answers).map(([name, text]) =>
    home.write(`bin/${name}`, `#!/bin/sh\necho '${text}'\n`),
  );
  for (const program of programs) chmodSync(program, 0o755);
  home.env.PATH = dirname(programs[0]);
  const file = join(home.root, 'starter.yaml');
  expect(await home.run(['init', file])).toMatchObject({ code: 0, stderr: expect.stringContaining('hold a key') });
  const text = readFileSync(file, 'utf8');
  expect(parse(text).use).toEqual([
    { preset: 'npm', url: 'https://npm.example.test/all' },
    { preset: 'pip', url: 'https://pip.example.test/simple', files: ['https://pip.example.test'] },
    {
      preset: 'apt',
      url: [
        'http://apt.example.test/a',
        'https://apt.example.test/debian/20240101T000000Z',
        'https://apt.example.test/DebianSecurityMirror-eu-west-1',
      ],
    },
  ]);
  expect([(await policy('test', file)).code, (await policy('check', '--strict', file)).code]).toEqual([0, 0]);
  expect(await home.run(['init', narrow])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('already exists'),
  });
  expect(readFileSync(narrow, 'utf8')).toContain('a.test/x');
});
