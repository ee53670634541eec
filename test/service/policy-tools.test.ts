// The policy tools give the answer that the broker would, and the audit commands catch a misspelt name.
import { expect, test } from 'vitest';
import { useService } from '../support/service.ts';

const API = 'https://api.example.test';
const service = useService();
const outkey = (...args) => service.home.run(args);
const post = (path, json) => service.api.call('POST', path, { json });
const rules = (...list) => JSON.stringify({ name: 'rules', rules: list });

const POLICY = {
  name: 'tools',
  rules: [{ allow: `GET ${API}/v1/**` }],
  tests: [{ allow: `GET ${API}/v1/guarded` }, { allow: `GET ${API}/v1/narrowed` }, { deny: `GET ${API}/granted` }],
};

/** Returns a sandbox for which guardrails, a narrowing and a grant each overturn one of the policy's tests. */
async function overridden() {
  await post('/v1/policies', { text: JSON.stringify(POLICY) });
  await service.api.call('PUT', '/v1/guardrails', { json: { text: rules({ deny: `${API}/v1/guarded` }) } });
  const id = await service.create({ policy: 'tools' });
  await post(`/v1/sandboxes/${id}/narrow`, { text: rules({ deny: `${API}/v1/narrowed` }) });
  await post(`/v1/sandboxes/${id}/grants`, { rule: { allow: `GET ${API}/granted` }, seconds: 600, reason: 'why' });
  return id;
}

test('explain and test see guardrails for a name, and grants and narrowings too for a sandbox', async () => {
  const id = await overridden();
  const file = service.home.write('tools.yaml', POLICY);
  const failing = async (...args) => (await outkey('policy', 'test', ...args)).stdout.match(/\w+(?=: expected)/g);
  expect(await Promise.all([failing(file), failing('tools'), failing('--sandbox', id)])).toEqual([
    null,
    ['guarded'],
    ['guarded', 'narrowed', 'granted'],
  ]);

  const explain = async (...args) => (await outkey('policy', 'explain', ...args)).stdout;
  expect(await explain('tools', 'GET', `${API}/v1/guarded`)).toMatch(/^deny .*line 1 of the guardrails/);
  expect(await explain('--sandbox', id, 'GET', `${API}/granted`)).toMatch(/^allow by "grant-\w+", .*from: grant/s);
  await post(`/v1/sandboxes/${id}/revoke`, { reason: 'It went wrong.' });
  expect(await explain(file, '--sandbox', id, 'GET', `${API}/v1/other`)).toContain('revoked: It went wrong.');
});

test('replay sees them too, and says so once the sandbox is gone', async () => {
  const id = await overridden();
  const facts = {
    v: 1,
    tenant: 'default',
    sandbox: id,
    method: 'GET',
    scheme: 'https',
    host: 'api.example.test',
    port: 443,
  };
  const passed = { type: 'start', verdict: 'allow', rule: 'r' };
  const refused = { type: 'refusal', verdict: 'deny', error: 'denied_by_rule', layer: 'narrowing', rule: 'r' };
  const lines = Object.entries({ '/v1/guarded': passed, '/granted': passed, '/v1/narrowed': refused }).map(
    ([path, entry]) => JSON.stringify({ ...facts, ...entry, path, time: new Date().toISOString(), requestId: path }),
  );
  service.home.write('audit/chain.jsonl', `${lines.join('\n')}\n`);
  expect((await outkey('policy', 'replay', '--sandbox', id)).stdout).toMatch(
    /guarded +allow +deny\n1 request would be decided differently, and 2 as before/,
  );
  await service.remove(id);
  expect(await outkey('policy', 'replay', 'tools', '--sandbox', id)).toMatchObject({
    stdout: expect.stringContaining('2 requests would be decided differently'),
    stderr: expect.stringContaining('its grants and narrowings are left out'),
  });
});

test("a name that the log never mentions is an error with the nearest, which is never another tenant's", async () => {
  await service.create({ name: 'fix-login', labels: { team: 'payments' }, subject: 'ann' });
  const query = (...args) => outkey('audit', 'query', ...args);
  const answers = await Promise.all([
    query('--sandbox', 'fix-logn'),
    query('--secret', 'apikey'),
    query('--label', 'team=payment'),
    outkey('audit', 'summary', '--subject', 'anne'),
  ]);
  expect(answers.map(({ code, stderr }) => [code, /The nearest is "(.*)"/.exec(stderr)?.[1]])).toEqual(
    ['fix-login', 'api-key', 'team=payments', 'ann'].map((name) => [1, name]),
  );
  // Each of these is a true "nothing happened".
  for (const args of [
    ['--sandbox', 'fix-login'],
    ['--secret', 'api-key'],
    ['--host', 'evil.test'],
  ])
    expect(await query('--json', ...args)).toEqual({ code: 0, stdout: '', stderr: '' });

  const stranger = await service.client({ role: 'auditor', tenant: 'other' });
  expect((await stranger.call('GET', '/v1/audit?sandbox=fix-login')).unknown).toEqual({
    kind: 'sandbox',
    name: 'fix-login',
  });
});
