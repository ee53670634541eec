import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { createTestHome } from '../support/home.ts';

const EXAMPLES = join(import.meta.dirname, '../../policies');
const BILLING = join(EXAMPLES, 'billing-agent.yaml');
const home = createTestHome();

afterAll(() => home.remove());

test.each(readdirSync(EXAMPLES).filter((file) => file.endsWith('.yaml')))(
  'the example %s passes its own tests',
  async (name) => {
    const { code, stdout } = await home.run(['policy', 'test', join(EXAMPLES, name)]);
    expect([code, stdout]).toEqual([0, expect.stringMatching(/ ([1-9]\d*) of \1 tests passed/)]);
  },
);

test('check exits 0 or 1, and gives the file, the line and the fix', async () => {
  expect((await home.run(['policy', 'check', BILLING])).code).toBe(0);
  const file = home.write('typo.yaml', 'rules:\n  - alow: https://a.test/\n');
  const stderr = `outkey: ${file}:2: The key "alow" is unknown.\n  fix: Did you mean "allow"?\n`;
  expect(await home.run(['policy', 'check', file])).toEqual({ code: 1, stdout: '', stderr });
});

test('check and test read a file as guardrails when told to, and say so when not', async () => {
  const rules = [{ allow: 'postgres://db.test/*' }, { deny: 'postgres://db.test/app', whenTainted: 'private' }];
  const tests = [{ allow: 'postgres://db.test/app' }, rules[1]];
  const file = home.write('org.yaml', { rules, tests });
  const giving = home.write('giving.yaml', { rules: [{ allow: 'https://a.test/', permit: 'cookies' }] });
  const run = (...args: string[]) => home.run(['policy', ...args]);
  expect(await run('check', file)).toMatchObject({ code: 1, stderr: expect.stringContaining('--as-guardrails') });
  expect(await run('check', '--as-guardrails', file)).toMatchObject({ code: 0, stderr: '' });
  expect((await run('test', '--as-guardrails', file)).stdout).toContain('2 of 2 tests passed');
  expect((await run('check', '--as-guardrails', giving)).stderr).toContain('can only take away');
});

test('explain gives the verdict, the rule and the credential', async () => {
  const explain = async (...request: string[]) =>
    JSON.parse((await home.run(['policy', 'explain', BILLING, ...request, '--json'])).stdout);
  expect(await explain('post', 'https://API.stripe.com/v1/refunds?a=b')).toMatchObject({
    verdict: 'allow',
    rule: 'POST https://api.stripe.com/v1/refunds',
    credential: 'stripe',
  });
  expect(await explain('GET', 'https://api.stripe.com')).toMatchObject({
    verdict: 'deny',
    rule: null,
    credential: null,
  });
});

test('explain says that --body takes a file', async () => {
  const { code, stderr } = await home.run(['policy', 'explain', BILLING, 'POST', 'https://a.test/', '--body', '{}']);
  expect([code, stderr]).toEqual([1, expect.stringContaining('fix: Give --body the path of a file')]);
});

test('a failing test is shown with its line', async () => {
  const file = home.write(
    'failing.yaml',
    'rules:\n  - allow: GET https://a.test/\ntests:\n  - allow: GET,PUT https://a.test/\n',
  );
  const { code, stdout } = await home.run(['policy', 'test', file]);
  expect([code, stdout]).toEqual([1, expect.stringContaining(':4: GET,PUT https://a.test/: expected allow, got deny')]);
});

test('text from a file cannot steer the terminal', async () => {
  const { stderr } = await home.run(['policy', 'check', home.write('escape.yaml', '"\\e[2J": 1\n')]);
  expect(stderr).toContain('\\u{1b}[2J');
});
