import { existsSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { AdminService } from '../../broker/admin/service.ts';
import { Authority } from '../../broker/authority.ts';
import { ROLES } from '../../core/actor.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { locateHome } from '../../core/home.ts';
import { Secret } from '../../core/secret.ts';
import { createTestHome } from '../support/home.ts';

const POLICY = { text: 'name: p\nrules: [{ allow: https://a.test/** }]', file: 'p.yaml' };
const GUARDRAILS = { text: 'rules: [{ deny: https://a.test/admin/** }]', file: 'g.yaml' };
const OWNER = { kind: 'owner', tenant: 'default', name: 'local', role: 'admin' };
const tokenOf = (role) => ({ kind: 'token', tenant: 'acme', name: role, role, token: { id: 't', expiresAt: '' } });

function newHome() {
  const home = createTestHome();
  onTestFinished(() => home.remove());
  return home;
}

async function openService(enforce) {
  const home = locateHome(newHome().env);
  const database = openDatabase(home);
  const authority = await Authority.open({ home, config: loadConfig(home), database });
  onTestFinished(() => authority.auditService.close().then(() => database.destroy()));
  return new AdminService(authority, enforce);
}

test('each method checks the role itself, whatever front end calls it', async () => {
  const admin = await openService();
  const methods = [
    ['setSecret', [], { name: 'key', given: new Secret('sk_live_4f9a1c7e2b8d') }],
    ['removeSecret', [], { name: 'key' }],
    ['listSubjects', ['auditor']],
    ['listSecrets', ['auditor']],
    ['applyPolicy', [], POLICY],
    ['listPolicies', ['auditor']],
    ['showPolicy', ['auditor'], 'p'],
    ['explainPolicy', ['auditor'], 'p', { method: 'GET', url: 'https://a.test/' }],
    ['setGuardrails', [], GUARDRAILS],
    ['showGuardrails', ['auditor']],
    ['listApprovals', ['approver']],
    ['answerApproval', ['approver'], { id: 'ask-0', state: 'denied' }],
  ];
  for (const [method, others, ...args] of methods) {
    const passed = [];
    for (const role of ROLES) {
      const error = await admin[method](tokenOf(role), ...args).catch((thrown) => thrown);
      if (error?.code !== 'permission_denied') passed.push(role);
    }
    expect([method, passed]).toEqual([method, ['admin', ...others]]);
  }
});

test("a token reaches neither another tenant nor the host's own sources, and is not told of other tenants", async () => {
  const admin = await openService();
  const denied = { code: 'permission_denied' };
  await admin.applyPolicy(OWNER, POLICY);
  await admin.applyPolicy(tokenOf('admin'), POLICY);
  await expect(admin.setGuardrails(tokenOf('admin'), GUARDRAILS, 'default')).rejects.toMatchObject(denied);
  await expect(admin.setSecret(tokenOf('admin'), { name: 'key', given: 'vault:kv/a#b' })).rejects.toMatchObject(denied);
  expect(await admin.listPolicies(tokenOf('admin'))).not.toHaveProperty('otherTenants');
  expect((await admin.listPolicies(OWNER)).otherTenants).toEqual({ acme: 1 });
});

test('a change is stored and then put in force, before it is acknowledged', async () => {
  const enforce = vi.fn(async () => {});
  const admin = await openService(enforce);
  await admin.setGuardrails(OWNER, GUARDRAILS);
  await admin.setGuardrails(tokenOf('admin'), GUARDRAILS);
  enforce.mockRejectedValueOnce(new Error('A worker is gone.'));
  await expect(admin.applyPolicy(OWNER, POLICY)).rejects.toThrow('A worker is gone.');
  expect(enforce.mock.calls.flat()).toEqual([
    { tenant: undefined },
    { tenant: 'acme' },
    { tenant: 'default', policy: 'p' },
  ]);
  expect((await admin.listPolicies(OWNER)).policies).toMatchObject([{ name: 'p' }]);
});

test("without a daemon, the command line sets a tenant's guardrails and starts none", async () => {
  const home = newHome();
  const file = home.write('g.yaml', GUARDRAILS.text);
  expect((await home.run(['guardrails', file, '--tenant', 'acme'])).code).toBe(0);
  expect((await home.run(['guardrails', '--tenant', 'acme'])).stdout).toBe(`${GUARDRAILS.text}\n`);
  expect((await home.run(['guardrails'])).stderr).toContain('acme (1)');
  expect((await home.run(['guardrails', file, '--tenant', 'default/own'])).stderr).toContain('not a valid name');
  expect(existsSync(locateHome(home.env).daemonLog)).toBe(false);
});
