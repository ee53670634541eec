import { afterAll, beforeAll, expect, test } from 'vitest';
import { openDatabase } from '../../core/database.ts';
import { UsageStore } from '../../orchestrator/store/usage.ts';
import { Service } from '../support/service.ts';
import { addTeam, linesOf } from '../support/teams.ts';

const AGENT = { policy: 'agent' };
const service = new Service();
beforeAll(() => service.open());
afterAll(() => service.close());

const burn = ({ info }, cpuSeconds) => Object.assign(service.host.guests.get(info.machine), { cpuSeconds });
const figures = async (client, by, name) =>
  Object.fromEntries((await client.usage.report({ by })).usage.map((row) => [row[by], row[name]]));

test('use is summed by each key, counted once, and outlasts a restart, a pause and a removal', async () => {
  const { client } = await addTeam(service, 'data');
  const [ada, bob, auditor] = [
    await client('operator', 'ada'),
    await client('operator', 'bob'),
    await client('auditor'),
  ];
  const first = await ada.create({ ...AGENT, subject: '=1+1', labels: { job: 'nightly' } });
  const second = await bob.create(AGENT);
  burn(first, 2);
  burn(second, 10);
  expect(await figures(auditor, 'tenant', 'cpuSeconds')).toEqual({ data: 12 });
  await service.restart(() => burn(first, 5));
  burn(first, 7);
  await first.pause();
  burn(second, 11);
  await second.remove();

  expect(await figures(auditor, 'token', 'cpuSeconds')).toEqual({ ada: 7, bob: 11 });
  expect(await figures(auditor, 'policy', 'cpuSeconds')).toEqual({ agent: 18 });
  expect(await figures(auditor, 'label:job', 'cpuSeconds')).toEqual({ nightly: 7, null: 11 });
  expect(await figures(auditor, 'label:constructor', 'cpuSeconds')).toEqual({ null: 18 });
  const before = (await auditor.usage.report()).usage;
  expect(before[0].sandboxSeconds).toBeGreaterThan(0);
  await service.restart();
  expect(linesOf((await auditor.cli('usage', '--json')).stdout)).toEqual(before);
  expect((await auditor.usage.report({ since: new Date(Date.now() + 86_400_000) })).usage).toMatchObject([
    { cpuSeconds: 0, storedBytes: before[0].storedBytes },
  ]);

  expect((await auditor.cli('usage', '--by', 'subject', '--format', 'csv')).stdout).toMatch(
    /^tenant,subject,sandboxSeconds,cpuSeconds,storedBytes,requests\r\n"data","'=1\+1",[\d.]+,7,/,
  );
  expect((await auditor.cli('usage', '--by', 'label:job', '--format', 'metrics')).stdout).toContain(
    'outkey_usage_cpu_seconds{tenant="data",label_job="nightly"} 7\n',
  );
  expect((await auditor.cli('usage', '--by', 'token')).stdout).toMatch(/^TENANT +TOKEN +HOURS.*\ndata +ada /);
  expect((await auditor.cli('usage', '--by', 'colour')).stderr).toContain('label:KEY');
  expect((await ada.cli('usage')).stderr).toContain('admin, auditor');
});

test("branches' common snapshot is stored once, and an earlier release's is measured", async () => {
  const { owner } = await addTeam(service, 'trees');
  const stored = async () => (await figures(owner, 'tenant', 'storedBytes')).trees;
  const parent = await owner.create(AGENT);
  await parent.pause();
  const alone = await stored();
  expect(alone).toBeGreaterThan(0);
  await service.home.run(['--tenant', 'trees', 'branch', parent.id, '-n', '3', '--paused']);
  await service.restart(async () => {
    const database = openDatabase(service.home);
    await database
      .updateTable('snapshots')
      .set({ bytes: null })
      .execute()
      .finally(() => database.destroy());
  });
  await expect.poll(stored, { timeout: 60_000 }).toBe(alone);
});

test('a commit that is repeated, since its answer was lost, adds nothing', async () => {
  const database = openDatabase(service.home);
  const store = new UsageStore(database);
  const first = { readAt: Date.now() - 5000, cpuSeconds: 1 };
  const reading = {
    machine: 'vm-1',
    tenant: 'twice',
    account: '{}',
    readAt: first.readAt + 5000,
    cpuSeconds: 3,
    first,
  };
  for (let tries = 0; tries < 2; tries++) await store.addReadings([reading]);
  const totals = await store.totals({ tenant: 'twice', since: '2000-01-01', byAccount: false });
  await database.destroy();
  expect(totals).toMatchObject([{ sandboxSeconds: 5, cpuSeconds: 2 }]);
});
