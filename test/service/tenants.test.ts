// What the host's owner does to tenants, with their callers on TCP.
import { randomBytes } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { openDatabase } from '../../core/database.ts';
import { eventually } from '../support/eventually.ts';
import { Service } from '../support/service.ts';
import { addTeam, idsOf, linesOf, ownerOf } from '../support/teams.ts';

const AGENT = { policy: 'agent' };
const service = new Service();
const run = (...args) => service.home.run(args);
let host;

beforeAll(async () => {
  await service.open();
  host = ownerOf(service);
});
afterAll(() => service.close());

test("the owner lists, sees and stops another tenant's sandboxes, and a token names no tenant but its own", async () => {
  const admin = await (await addTeam(service, 'data')).client('admin');
  const { id } = await admin.create({ ...AGENT, name: 'job' });
  expect(await run('ls')).toMatchObject({ stderr: expect.stringMatching(/data \(1\).*--all-tenants/) });
  expect((await run('ls', '--all-tenants')).stdout).toMatch(new RegExp(`${id} .* job +data +token:admin`));
  expect((await run('tenant', 'ls')).stdout).toMatch(/^data +active +1 +1 +512M/m);
  expect((await run('--tenant', 'dta', 'ls')).stderr).toMatch(/no tenant dta.*Did you mean data/s);
  expect((await run('--tenant', 'data', 'down')).stderr).toContain('concerns the whole host');

  expect((await admin.cli('--tenant', 'data', 'ls')).stdout).toContain(id);
  for (const args of [
    ['--tenant', 'default', 'ls'],
    ['ls', '--all-tenants'],
  ])
    expect((await admin.cli(...args)).stderr).toContain('No token may');
  expect((await run('--tenant', 'data', 'rm', 'job')).code).toBe(0);
  expect(await idsOf(admin)).toEqual([]);
});

test('--tenant keeps guardrails and secrets to that tenant, with a daemon and without', async () => {
  await addTeam(service, 'narrow');
  const file = service.home.write('rails.yaml', { version: 1, name: 'rails', rules: [{ deny: 'https://a.test/**' }] });
  await run('--tenant', 'narrow', 'guardrails', file);
  await service.restart(async () => {
    await run('--tenant', 'narrow', 'guardrails', file);
    await service.home.run(['--tenant', 'narrow', 'secret', 'set', 'own'], { stdin: 'a-long-value' });
    expect((await run('--tenant', 'nobody', 'secret', 'list')).stderr).toContain('no tenant nobody');
  });
  expect(await ownerOf(service, 'narrow').guardrails.get()).toEqual({ host: null, tenant: expect.any(String) });
  expect((await ownerOf(service, 'narrow').secrets.list()).map(({ name }) => name)).toEqual(['api-key', 'own']);
  expect((await host.secrets.list()).map(({ name }) => name)).toEqual(['api-key']);
});

test('a token for a new name creates the tenant, and says so once', async () => {
  const issue = async () => (await run('--tenant', 'fresh', 'token', 'create', 'ci', '--role', 'admin')).stderr;
  expect(await issue()).toContain('Created the tenant fresh.');
  expect(await issue()).not.toContain('Created');
  await expect(host.tenants.create('fresh')).rejects.toMatchObject({ code: 'conflict' });
});

test('a tenant of an earlier release, which has no row, is found at the next start', async () => {
  await addTeam(service, 'older');
  await service.restart(async () => {
    const database = openDatabase(service.home);
    await database
      .deleteFrom('tenants')
      .execute()
      .finally(() => database.destroy());
  });
  expect((await host.tenants.list()).map(({ name }) => name)).toEqual(expect.arrayContaining(['default', 'older']));
});

test('no race gets past a quota of sandboxes, and its refusal says what holds it', async () => {
  const ci = await (await addTeam(service, 'counted', { quotas: { sandboxes: 3 } })).client('operator');
  const first = await ci.create(AGENT);
  await first.pause();
  const tries = await Promise.allSettled(Array.from({ length: 8 }, () => ci.create(AGENT)));
  expect(tries.filter(({ status }) => status === 'fulfilled')).toHaveLength(2);
  await expect(first.branch()).rejects.toMatchObject({
    code: 'over_quota',
    message: 'The tenant counted has a quota of 3 sandboxes, and 2 running and 1 paused ones hold it.',
  });
  await run('tenant', 'set', 'counted', '--sandboxes', 'none');
  expect(await first.branch()).toHaveLength(1);
});

test('a quota of memory holds for a create, a resume and a waking, and a pause makes room', async () => {
  const ci = await (await addTeam(service, 'small')).client('operator');
  expect((await run('tenant', 'set', 'small', '--memory', '1G')).stdout).toContain('0M of 1G');
  const [paused, running] = [await ci.create(AGENT), await ci.create(AGENT)];
  await paused.pause();
  await ci.create(AGENT);
  for (const attempt of [() => ci.create(AGENT), () => paused.resume(), () => paused.exec(['true'])])
    await expect(attempt()).rejects.toThrow(/quota of 1024 MiB of memory.*hold 1024 MiB, and this needs 512 more/);
  await running.pause();
  expect((await paused.exec(['true'])).exitCode).toBe(0);
});

test('a lowered quota keeps no running sandbox from its rollback or its recovery, and boots no refused size', async () => {
  const ci = await (await addTeam(service, 'lowered')).client('operator');
  const [sandbox, paused] = [await ci.create(AGENT), await ci.create(AGENT)];
  await paused.files.write('/dev/shm/note', 'in memory');
  await paused.pause();
  await sandbox.checkpoint('one');
  await host.tenants.set('lowered', { quotas: { memoryMiB: 100 } });
  await sandbox.rollback('one');
  service.host.crash(sandbox.info.machine);
  await eventually(async () =>
    expect(await sandbox.refresh()).toMatchObject({ state: 'running', notice: expect.any(String) }),
  );

  const before = readdirSync(join(service.home.root, 'templates'));
  await expect(ci.create({ ...AGENT, memoryMiB: 3000 })).rejects.toMatchObject({ code: 'over_quota' });
  expect(readdirSync(join(service.home.root, 'templates'))).toEqual(before);
  expect((await ci.cli('resume', paused.id, '--from-disk')).stderr).toContain('quota');
  await host.tenants.set('lowered', { quotas: { memoryMiB: null } });
  expect(await paused.files.readText('/dev/shm/note')).toBe('in memory');
});

test('a template counts as stored for as long as a name or a sandbox holds it, as does an odd size', async () => {
  const { owner } = await addTeam(service, 'pinned');
  const stored = async () => (await owner.usage.report()).usage[0].storedBytes;
  await owner.templates.build({ name: 'tools' });
  const [built, sandbox] = [await stored(), await owner.create({ template: 'tools' })];
  await owner.templates.remove('tools');
  await owner.create();
  expect([built > 0, await stored()]).toEqual([true, built]);
  await sandbox.remove();
  expect(await stored()).toBe(0);
  await owner.create({ memoryMiB: 301 });
  expect(await stored()).toBeGreaterThan(0);
});

test('a full quota of storage refuses new sandboxes and checkpoints, and never a pause or a resume', async () => {
  const ci = await (await addTeam(service, 'stuffed', { quotas: { storedMiB: 1 } })).client('operator');
  const [big, other] = [await ci.create(AGENT), await ci.create({ ...AGENT, checkpointSeconds: 1 })];
  await big.files.write('/home/user/noise', randomBytes(2 << 20));
  await big.checkpoint();
  for (const attempt of [() => ci.create(AGENT), () => other.checkpoint()])
    await expect(attempt()).rejects.toThrow(/quota of 1 MiB of storage, and .* hold [3-9] MiB/);
  await eventually(async () => expect((await other.refresh()).notice).toContain('no rolling checkpoints'));
  await other.pause();
  expect((await ci.cli('resume', other.id, '--from-disk')).stderr).toContain('of storage');
  await other.resume();
  await big.remove();
  await other.checkpoint();
});

test('a suspension refuses tokens, ends streams, cuts the network and pauses, until it is lifted', async () => {
  const { client, owner } = await addTeam(service, 'rogue');
  const ci = await client('operator');
  const [sandbox, bystander] = [await ci.create(AGENT), await service.create()];
  const waiting = (await sandbox.start(['sleep', '1000'])).wait().catch((error) => error);
  await run('tenant', 'suspend', 'rogue', '--reason', 'Unpaid.');

  await expect(ci.create(AGENT)).rejects.toThrow('The tenant rogue is suspended: Unpaid.');
  const seen = await owner.get(sandbox.id);
  expect((await seen.access.sources()).revoked).toBe('Unpaid.');
  expect((await waiting).message).toContain('suspended');
  await eventually(async () => expect((await seen.refresh()).state).toBe('paused'));
  await service.restart();
  for (const attempt of [() => seen.resume(), () => owner.create(AGENT)])
    await expect(attempt()).rejects.toThrow('suspended');
  expect((await service.get(bystander)).state).toBe('running');

  await run('tenant', 'resume', 'rogue');
  expect((await sandbox.exec(['true'])).exitCode).toBe(0);
  expect((await seen.access.sources()).revoked).toBeUndefined();
  await expect(host.tenants.suspend('default')).rejects.toThrow("the host's own");
});

test("a suspended tenant's guest is frozen and shut to calls if its pause fails, until the suspension is lifted", async () => {
  const { owner } = await addTeam(service, 'stuck');
  const sandbox = await owner.create(AGENT);
  service.host.fail('capture');
  await host.tenants.suspend('stuck');
  await expect(sandbox.exec(['true'])).rejects.toThrow('suspended');
  const guest = service.host.guests.get((await sandbox.refresh()).machine);
  await eventually(async () => expect((await sandbox.refresh()).notice).toContain('It is frozen'));
  expect(guest.isFrozen).toBe(true);
  await host.tenants.resume('stuck');
  await eventually(async () => expect(guest.isFrozen).toBe(false));
  expect((await sandbox.exec(['true'])).exitCode).toBe(0);
  service.host.mend();
  await host.tenants.remove('stuck', { force: true });
});

test('removal says what it destroys, waits for --force, and leaves only records that verify', async () => {
  const admin = await (await addTeam(service, 'gone')).client('admin');
  await (await addTeam(service, 'gone-too')).owner.create(AGENT);
  await admin.templates.build({ name: 'tools' });
  await admin.guardrails.set('version: 1\nname: rails\n');
  await (await admin.create({ ...AGENT, template: 'tools' })).pause();
  await (await admin.create(AGENT)).checkpoint();

  const destroys = 'destroys 2 sandboxes (1 running), 1 template, 1 secret, 1 policy, 1 token, and its keys';
  expect(await run('tenant', 'rm', 'gone')).toMatchObject({ code: 1, stderr: expect.stringContaining(destroys) });
  expect(await idsOf(admin)).toHaveLength(2);
  expect((await run('tenant', 'rm', 'gone', '--force')).code).toBe(0);

  await expect(idsOf(admin)).rejects.toMatchObject({ code: 'unauthenticated' });
  expect(readdirSync(join(service.home.root, 'snapshots/gone'))).toEqual([]);
  expect(readdirSync(join(service.home.root, 'templates')).filter((id) => id.startsWith('gone'))).toEqual([
    expect.stringMatching(/^gone-too-/),
  ]);
  expect((await run('audit', 'verify')).code).toBe(0);
  expect((await run('--tenant', 'gone', 'audit', 'export', '--format', 'signed')).stdout).toContain('tenant.remove');
  const usage = linesOf((await run('--tenant', 'gone', 'usage', '--json')).stdout);
  expect(usage).toMatchObject([{ tenant: 'gone', storedBytes: 0 }]);
  expect(await tablesNaming('gone')).toEqual(['daily_usage', 'overlays', 'revocations', 'tenants']);
  await expect(host.tenants.create('gone')).rejects.toThrow('keeps its records under that name');
  await expect(ownerOf(service, 'gone').secrets.set('key', 'a-long-value')).rejects.toThrow('was removed');
});

async function tablesNaming(tenant) {
  const database = openDatabase(service.home);
  const found = [];
  for (const { name, columns } of await database.introspection.getTables()) {
    if (!columns.some((column) => column.name === 'tenant')) continue;
    if (await database.selectFrom(name).select('tenant').where('tenant', '=', tenant).executeTakeFirst())
      found.push(name);
  }
  await database.destroy();
  return found.toSorted();
}

test("a shared template serves every tenant under that tenant's key, and only the owner changes it", async () => {
  const admin = await (await addTeam(service, 'guest')).client('admin');
  await host.templates.build({ name: 'common', memoryMiB: 300 });
  await expect(admin.create({ template: 'common' })).rejects.toMatchObject({ code: 'not_found' });
  expect(linesOf((await run('template', 'share', 'common', '--json')).stdout)).toEqual([
    { name: 'common', shared: true },
  ]);
  expect(await admin.templates.list()).toMatchObject([{ name: 'common', shared: true }]);

  const sandbox = await admin.create({ template: 'common' });
  await sandbox.pause();
  expect(readdirSync(join(service.home.root, 'snapshots/guest'))).toEqual([sandbox.info.snapshot]);
  const { token } = await host.tokens.create({ name: 'local', role: 'admin' });
  const defaultAdmin = new Outkey({ url: service.url, token });
  for (const { templates } of [admin, defaultAdmin])
    await expect(templates.remove('common')).rejects.toThrow('No token');
  await expect(defaultAdmin.templates.build({ name: 'common' })).rejects.toThrow('No token');

  expect(await host.templates.build({ name: 'common', memoryMiB: 400 })).toMatchObject({ shared: true });
  expect((await admin.create({ template: 'common' })).info.memoryMiB).toBe(400);
  await run('template', 'share', 'common', '--undo');
  expect(await admin.templates.list()).toEqual([]);
  await service.restart();
  await sandbox.resume();
  expect(sandbox.info).toMatchObject({ state: 'running', memoryMiB: 300 });
});

test('a name clash advises a removal only to a caller that can see the sandbox', async () => {
  const { client } = await addTeam(service, 'names');
  const [ada, bob] = [await client('operator', 'ada'), await client('operator', 'bob')];
  const fixFor = (caller) => caller.create({ ...AGENT, name: 'job' }).catch(({ fix }) => fix);
  await ada.create({ ...AGENT, name: 'job' });
  expect(await fixFor(ada)).toContain('outkey rm job');
  expect(await fixFor(bob)).toContain('your token does not reach that sandbox');
});
