// Whose a sandbox is, how long it lives, and what a revoked token leaves behind.
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { AccessStore } from '../../orchestrator/store/access.ts';
import { eventually } from '../support/eventually.ts';
import { Service } from '../support/service.ts';
import { addTeam, idsOf, ownerOf } from '../support/teams.ts';

const AGENT = { policy: 'agent' };
const HOUR = 3600;
const service = new Service();
beforeAll(() => service.open());
afterAll(() => service.close());

const lifetimeOf = ({ info }) => Math.round((Date.parse(info.expiresAt) - Date.parse(info.createdAt)) / 60_000) * 60;

test("a sandbox is its holder's by name, and one from before ownership stays reachable", async () => {
  const { client } = await addTeam(service, 'owners');
  const [ada, bob] = [await client('operator', 'ada'), await client('operator', 'bob')];
  const [own, older] = [await ada.create({ ...AGENT, name: 'own' }), await ada.create(AGENT)];
  const checkpoint = await own.checkpoint();
  await service.restart(() => service.amend(older.id, { owner: null }));

  expect(await idsOf(bob)).toEqual([older.id]);
  for (const attempt of [() => bob.get(own.id), () => bob.get('own'), () => bob.create({ from: checkpoint.id })])
    await expect(attempt()).rejects.toMatchObject({ code: 'not_found' });
  for (const other of [await client('operator', 'ada'), await client('operator', 'lead', { shared: true })])
    expect(await idsOf(other)).toEqual([own.id, older.id]);
});

test('ls shows the owner, the last use and the expiry, also after a restart', async () => {
  const ci = await (await addTeam(service, 'listed')).client('operator', 'ci');
  const sandbox = await ci.create({ ...AGENT, lifetimeSeconds: 5.5 * HOUR });
  expect(sandbox.info).toMatchObject({ owner: 'token:ci', tenant: 'listed', lastUsedAt: null });
  await sandbox.exec(['true']);
  const { lastUsedAt } = await sandbox.refresh();
  await service.restart();
  expect(await sandbox.refresh()).toMatchObject({ lastUsedAt });
  expect((await ci.cli('ls')).stdout).toMatch(/OWNER +USED +EXPIRES\n.* token:ci +\d+s ago +in 5h\n$/);
});

test('revoking a token revokes those that it issued, at any depth, and can stop their sandboxes afterwards', async () => {
  const { client, owner } = await addTeam(service, 'leavers');
  const [lead, other] = [await client('admin', 'lead'), await client('operator', 'other')];
  const issue = async (issuer, request) => {
    const { id, token } = await issuer.tokens.create(request);
    return Object.assign(new Outkey({ url: service.url, token }), { id });
  };
  const deputy = await issue(lead, { name: 'deputy', role: 'admin' });
  const job = await issue(deputy, { name: 'job', role: 'operator', policies: ['agent'] });
  const [first, second, spared] = [await lead.create(AGENT), await job.create(AGENT), await other.create(AGENT)];

  const { url } = await second.openPort(80);
  const listed = await service.home.run(['token', 'revoke', lead.id]);
  expect(listed.stdout.match(/^(sb|tok)-\w+/gm)).toEqual([first.id, second.id, deputy.id, job.id]);
  await expect(second.refresh()).rejects.toMatchObject({ code: 'unauthenticated' });
  expect((await owner.get(second.id)).info.state).toBe('running');
  await service.cli(/`outkey (.*)`/.exec(listed.stderr)[1].split(' '));

  for (const { id } of [first, second]) {
    const seen = await owner.get(id);
    expect([seen.info.state, (await seen.access.sources()).revoked]).toEqual([
      'paused',
      expect.stringContaining(lead.id),
    ]);
  }
  await expect(fetch(url)).rejects.toThrow('fetch failed');
  expect((await spared.refresh()).state).toBe('running');
});

test('a token that is issued while its issuer is being revoked does not stand', async () => {
  const { client, owner } = await addTeam(service, 'racers');
  const lead = await client('admin', 'lead');
  await lead.tokens.create({ name: 'earlier', role: 'auditor' });
  const { addToken } = AccessStore.prototype;
  vi.spyOn(AccessStore.prototype, 'addToken').mockImplementationOnce(async function (record) {
    await service.api.call('DELETE', `/v1/tokens/${lead.id}`);
    return addToken.call(this, record);
  });
  await expect(lead.tokens.create({ name: 'late', role: 'admin' })).rejects.toThrow(/revoked|went away/);
  await eventually(async () => expect(await owner.tokens.list()).toEqual([]));
});

test("a holder's older sandboxes count as left behind only with its last token", async () => {
  const { client, owner } = await addTeam(service, 'renewed');
  const tokens = [await client('operator', 'ci'), await client('operator', 'ci'), await client('operator', 'ci')];
  const { id } = await tokens[0].create(AGENT);
  const left = [];
  for (const token of tokens) left.push((await owner.tokens.revoke(token.id)).sandboxes.map((each) => each.id));
  expect(left).toEqual([[id], [], [id]]);
  expect((await owner.tokens.revoke(tokens[2].id, { stop: true })).sandboxes).toMatchObject([{ id, state: 'paused' }]);
});

test('a caller whose sandbox expires is told so, then and later, and the log has the cause', async () => {
  const { client } = await addTeam(service, 'brief');
  const [ci, other] = [await client('operator', 'ci'), await client('operator', 'other')];
  const sandbox = await ci.create({ ...AGENT, name: 'job' });
  expect(sandbox.info.expiresAt).toBeNull();
  const sleeper = await sandbox.start(['sleep', '1000']);
  const waiting = sleeper.wait().catch((error) => error);
  expect((await ci.cli('extend', 'job', '--lifetime', '1s')).stdout).toMatch(/^20.*Z\n$/);
  expect((await waiting).message).toContain('reached the end of its lifetime');

  await eventually(async () => expect(await idsOf(ci)).toEqual([]));
  await service.restart();
  for (const reference of [sandbox.id, 'job']) {
    await expect(ci.get(reference)).rejects.toThrow('reached the end of its lifetime');
    await expect(other.get(reference)).rejects.toThrow('There is no sandbox');
  }
  expect((await service.actions(sandbox.id)).filter((action) => action !== 'sandbox.exec').toSorted()).toEqual(
    expect.arrayContaining(['sandbox.expire', 'sandbox.extend', 'sandbox.remove']),
  );
});

test('a sandbox that expires while no daemon runs has that cause too, unless a restore brought it back', async () => {
  const { owner } = await addTeam(service, 'asleep');
  const [lost, restored] = [await owner.create(AGENT), await owner.create(AGENT)];
  const past = { expires_at: new Date(Date.now() - 1000).toISOString() };
  await service.restart(() => service.amend(lost.id, past));
  await expect(lost.refresh()).rejects.toThrow('reached the end of its lifetime');
  expect(await service.actions(lost.id)).toContain('sandbox.expire');

  await service.restart(async () => {
    await service.amend(restored.id, past);
    const { stdout, stderr } = await service.home.run(['restore', '--in-place']);
    expect(stdout + stderr).toContain('had expired or soon would');
  });
  expect(Date.parse((await restored.refresh()).expiresAt)).toBeGreaterThan(Date.now());
});

test("a build outlasts its tenant's default lifetime", async () => {
  const { owner } = await addTeam(service, 'builder', { lifetimes: { defaultSeconds: 1 } });
  expect(await owner.templates.build({ name: 'slow', setup: [{ command: ['sleep', '2'] }] })).toMatchObject({
    name: 'slow',
  });
});

test("the host's and a tenant's lifetimes hold for new sandboxes, and for no older one", async () => {
  const plain = await (await addTeam(service, 'plain')).client('operator');
  const lifetimes = { defaultSeconds: HOUR, maxSeconds: 100 * HOUR, maxIdleSeconds: 300 };
  const strict = await (await addTeam(service, 'strict', { lifetimes })).client('operator');
  const older = await plain.create(AGENT);
  service.configure({ lifetimes: { defaultSeconds: 2 * HOUR, maxSeconds: 8 * HOUR, defaultIdleSeconds: 600 } });
  await ownerOf(service).host.reload();

  const [usual, short] = [await plain.create(AGENT), await strict.create({ ...AGENT, idleSeconds: 9000 })];
  expect([usual, short].map((each) => [lifetimeOf(each), each.info.idleSeconds])).toEqual([
    [2 * HOUR, 600],
    [HOUR, 300],
  ]);
  expect((await older.refresh()).expiresAt).toBeNull();
  expect((await older.branch()).map(lifetimeOf)).toEqual([2 * HOUR]);
  await expect(strict.create({ ...AGENT, lifetimeSeconds: 9 * HOUR })).rejects.toThrow('longest lifetime here is 8h');

  await short.extend(7 * HOUR);
  expect(lifetimeOf(short)).toBe(7 * HOUR);
  await service.restart(() =>
    service.amend(short.id, { created_at: new Date(Date.now() - 4000 * HOUR).toISOString() }),
  );
  await expect(short.extend(7.5 * HOUR)).rejects.toThrow('8h from creation');
  await short.extend(HOUR);
});
