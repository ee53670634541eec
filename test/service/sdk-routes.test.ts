// The daemon's own metrics say which routes the SDK has reached.
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { useService } from '../support/service.ts';
import { ownerOf } from '../support/teams.ts';
import { POLICY } from '../support/world.ts';

const service = useService();

const ELSEWHERE = [
  // These need git in a guest, and test/vm/repository.test.ts drives them through the SDK.
  /\/repository|\/v1\/scans/,
  // `exec` and `tokens.revoke` do all that these do, over other routes.
  /\/exec$|^DELETE \/v1\/tokens/,
  /openapi/,
];

async function drain(items) {
  for await (const _ of items);
}

const refused = (call, code) => expect(call).rejects.toMatchObject({ code });

async function serveSubjects({ secrets, subjects, consents }) {
  for (const name of ['mail', 'spare']) await secrets.set(name, 'a-long-value', { subject: 'ada' });
  await secrets.remove('spare', { subject: 'ada' });
  await drain(subjects.list());
  expect(await subjects.credentials('ada', { policy: 'agent' })).toEqual([]);
  await subjects.revoke('ada', 'why');
  await subjects.restore('ada');
  expect(await subjects.remove('ada')).toEqual({ secrets: ['mail'], sandboxes: [] });
  const wanted = { policy: 'agent', credential: 'none' };
  await refused(consents.start({ ...wanted, redirectUrl: 'https://a.test/' }), 'invalid_input');
  await refused(consents.finish({ url: '/?state=none' }), 'not_found');
  await refused(consents.startDevice(wanted), 'invalid_input');
  await refused(consents.waitForDevice({ id: 'none', intervalSeconds: 0 }), 'not_found');
}

async function administer({ secrets, policies, guardrails, approvals, tokens, templates, tenants, usage }) {
  expect(await secrets.set('spare', 'a-long-value', { hosts: ['a.test'] })).toMatchObject({ hosts: ['a.test'] });
  await secrets.remove('spare');
  expect(await secrets.list()).toMatchObject([{ name: 'api-key' }]);
  await policies.apply(POLICY.replace('agent', 'spare'));
  expect((await policies.get('spare')).text).toContain('spare');
  expect(await policies.explain('spare', { method: 'GET', url: 'https://a.test/' })).toMatchObject({ verdict: 'deny' });
  expect([await policies.inForce('spare'), await policies.limits('spare')]).toMatchObject([
    { grants: [] },
    { limits: [] },
  ]);
  await refused(policies.suggest('none'), 'not_found');
  await policies.remove('spare');
  expect(await policies.list()).toMatchObject([{ name: 'agent' }]);
  await guardrails.set('version: 1\nname: rails\n');
  await guardrails.remove();
  expect(await guardrails.get()).toMatchObject({ host: null });
  expect(await approvals.list()).toEqual([]);
  await refused(approvals.approve('ask-1'), 'not_found');
  await refused(approvals.get('ask-1'), 'not_found');

  const { id } = await tokens.create({ name: 'ci', role: 'auditor' });
  await tokens.confirm(id);
  await tokens.revoke(id);
  expect(await tokens.list()).toEqual([]);
  const steps = [];
  await templates.build({ name: 'tools', onProgress: ({ text }) => steps.push(text) });
  expect(steps).toContain('Saving the template');
  await refused(templates.buildFromDockerfile(Readable.from([Buffer.alloc(1024)])), 'invalid_input');
  await templates.share('tools');
  await templates.remove('tools');
  expect(await templates.list()).toEqual([]);

  await tenants.create('data');
  expect((await tenants.set('data', { quotas: { sandboxes: 1 } })).quotas).toEqual({ sandboxes: 1 });
  await tenants.suspend('data');
  await tenants.resume('data');
  expect(await tenants.get('data')).toMatchObject({ suspended: null });
  await tenants.remove('data');
  expect(await tenants.list()).toMatchObject([{ name: 'default' }]);
  expect((await usage.report()).usage).toMatchObject([{ tenant: 'default' }]);
  expect(await usage.metrics()).toContain('outkey_usage_requests');
}

async function drive(outkey) {
  const sandbox = await outkey.get((await outkey.create({ policy: 'agent' })).id);
  const { files, access } = sandbox;
  await files.write('note', 'text');
  await files.writeArchive('copy', Readable.from([await buffer(await files.readArchive('note'))]));
  expect([await files.readText('copy'), (await files.stat('copy')).size]).toEqual(['text', 4]);
  await files.list('.');
  await drain(files.watch('.')).catch(() => {});
  await sandbox.exec(['cat'], { stdin: 'a' });
  const sleeper = await sandbox.start(['sleep', '100'], { pty: { rows: 1, columns: 1 } });
  await sleeper.resize({ rows: 2, columns: 2 });
  expect(await sandbox.processes()).toContainEqual(expect.objectContaining({ id: sleeper.id }));
  await sleeper.kill();
  expect((await sandbox.runCode('1', { context: 'a' })).text).toBe('1');
  await sandbox.removeContext('a');
  expect(await sandbox.openPort(80)).toMatchObject({ port: 80 });
  await sandbox.closePort(80);

  await access.withdraw((await access.grant({ rule: { allow: 'https://a.test/' }, seconds: 60, reason: 'a' })).id);
  await access.narrow('version: 1');
  expect([await access.grants(), await access.revoke('a')]).toEqual([[], [sandbox.id]]);
  await access.restore();
  expect([await access.taints(), await sandbox.promote()]).toEqual([[], 0]);
  await refused(access.untaint('private', 'a'), 'not_found');
  expect([await access.policy(), await access.sources()]).toMatchObject([
    { name: 'agent' },
    { narrowings: ['version: 1'] },
  ]);
  await sandbox.rollback((await sandbox.checkpoint('one')).name);
  await sandbox.removeCheckpoint('one');
  expect(await sandbox.checkpoints()).toEqual([]);
  await sandbox.extend(600);
  await sandbox.pause();
  await sandbox.resume();
  await (await sandbox.branch())[0].remove();
  await drain(outkey.list());
  expect((await outkey.tree({ family: sandbox.id })).total).toBe(1);
  expect(await outkey.run({ policy: 'agent' }, async (own) => (await own.exec(['echo', 'a'])).stdout)).toBe('a\n');
}

async function operate({ host, nodes, audit }) {
  expect([await host.compareConfig(), await host.reload()]).toEqual(Array(2).fill({ reloadable: [], needRestart: [] }));
  expect(await host.saveAll()).toEqual([]);
  expect((await host.consoleLink()).url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/#sign-in=/);
  for (const call of [
    () => nodes.list(),
    () => drain(nodes.drain('a')),
    () => nodes.undrain('a'),
    () => nodes.remove('a'),
  ])
    await refused(call(), 'conflict');
  const [entry] = (await audit.page({ kinds: ['admin'] })).entries;
  expect(await audit.get(entry.requestId)).toEqual(entry);
  expect([await audit.summary(), await audit.verify()]).toMatchObject([{ totals: { requests: 0 } }, { problems: [] }]);
  expect(String(await buffer(await audit.export()))).toContain(entry.requestId);
  expect(await audit.publicKey()).toContain('PUBLIC KEY');
  await host.metrics();
  await host.shutDown();
}

test('the SDK has a call for every route', async () => {
  const outkey = ownerOf(service);
  for (const part of [administer, serveSubjects, drive, operate]) await part(outkey);
  const called = new Set((await outkey.host.metrics()).match(/(?<=route=")[^"]+/g));
  // A reply that its caller hangs up on is not measured.
  called.add('POST /v1/runs');
  const { paths } = await service.api.call('GET', '/openapi.json');
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path.replace(/\{(\w+)\}/g, ':$1')}`),
  );
  expect(routes.filter((route) => !called.has(route) && !ELSEWHERE.some((other) => other.test(route)))).toEqual([]);
});
