// A question outlasts the request that raised it, and its answer reaches the request when that comes again.
import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { PATIENTLY } from '../support/stage.ts';
import { API } from '../support/subjects.ts';
import { postJson, useTraffic } from '../support/traffic.ts';

const HOUR_MS = 3_600_000;
const service = useTraffic({ config: { approvals: { timeoutSeconds: 1 } } });
beforeEach(() => service.apply({ name: 'payer', rules: [{ ask: `${API}/pay` }] }));

const json = async (reply) => JSON.parse((await reply).body);
const pay = (id, amount = 5) => service.fetchAs(id, `${API}/pay?to=ada`, postJson({ amount }));
const waitAs = (id, approval, query = '') =>
  json(service.fetchAs(id, `https://outkey.internal/approvals/${approval}${query}`));

async function pending() {
  const id = await service.create({ policy: 'payer' });
  const refusal = await json(pay(id));
  return { id, refusal, approval: refusal.approval };
}

test('the agent is told that it is pending, waits, and its request then passes once', async () => {
  const { id, refusal, approval } = await pending();
  expect(refusal).toMatchObject({ error: 'approval_timeout', reason: expect.stringContaining('pending') });
  expect(refusal.reason).toContain(`https://outkey.internal/approvals/${approval}`);
  expect(await waitAs(id, approval, '?wait=0')).toMatchObject({ state: 'pending' });
  expect(await service.questions(1)).toMatchObject([{ id: approval, isClientWaiting: false }]);

  await service.post(id, 'pause');
  await service.restart();
  await service.post(id, 'resume');
  const waiting = waitAs(id, approval);
  await service.cli(['approve', approval]);
  expect(await waiting).toMatchObject({ state: 'approved', next: expect.stringContaining('again') });

  const [branch] = await service.branch(id);
  const statuses = await Promise.all([pay(id, 6), pay(branch), pay(id), pay(id)]);
  expect(statuses.map(({ status }) => status).toSorted()).toEqual([200, 403, 403, 403]);
  expect(service.origin.requests.map(({ body }) => String(body))).toEqual(['{"amount":5}']);
  expect(await service.owner.approvals.get(approval)).toMatchObject({ state: 'used', url: `${API}/pay`, body: '' });
});

test('a denial reaches the next try, with its reason and its author in the log', async () => {
  const { id, approval } = await pending();
  expect(await service.owner.approvals.deny(approval, { note: 'too much' })).toMatchObject({
    isClientWaiting: false,
    isDelivered: false,
  });
  expect(await waitAs(id, approval)).toMatchObject({ state: 'denied', reason: 'too much' });
  expect(await json(pay(id))).toMatchObject({ error: 'approval_denied', reason: expect.stringContaining('too much') });
  expect((await service.entries(id, 3)).at(-1).approval).toEqual({ id: approval, by: expect.any(String) });
  await expect(service.owner.approvals.approve(approval)).rejects.toThrow(/it was denied by \S+/);
  expect((await json(pay(id))).approval).not.toBe(approval);
});

test('a question lasts a day, and so does its approval', async () => {
  const [first, second] = await Promise.all([pending(), pending()]);
  onTestFinished(() => vi.useRealTimers());
  vi.useFakeTimers({ toFake: ['Date'], shouldAdvanceTime: true });
  vi.setSystemTime(Date.now() + 23 * HOUR_MS);
  await service.owner.approvals.approve(first.approval);
  vi.setSystemTime(Date.now() + 2 * HOUR_MS);
  await expect(service.owner.approvals.approve(second.approval)).rejects.toThrow('expired without an answer');
  expect(await waitAs(first.id, first.approval, '?wait=0')).toMatchObject({ state: 'approved' });
  vi.setSystemTime(Date.now() + 23 * HOUR_MS);
  expect((await pay(first.id)).status).toBe(403);
  // The clean-up must withdraw the questions that are pending by the real clock.
  vi.useRealTimers();
});

test('a question leaves the list when a guardrail denies its request, or its sandbox is removed', async () => {
  const [first, second] = await Promise.all([pending(), pending()]);
  await service.remove(second.id);
  await service.questions(1);
  const text = `version: 1\nname: company\nrules: [{ deny: '${API}/pay', body: { amount: { min: 3 } }, reason: Frozen. }]`;
  await service.api.call('PUT', '/v1/guardrails', { json: { text } });
  await service.questions(0);
  expect(await waitAs(first.id, first.approval)).toMatchObject({ state: 'withdrawn', reason: 'Frozen.' });
  await expect(service.owner.approvals.approve(second.approval)).rejects.toThrow('Its sandbox was removed');
});

test("a removed sandbox's requests are forgotten, also those whose answer it never fetched", async () => {
  const id = await service.create({ policy: 'payer' });
  const ids = (await Promise.all([1, 2, 3].map((amount) => json(pay(id, amount))))).map(({ approval }) => approval);
  const { approvals } = service.owner;
  await approvals.approve(ids[0]);
  await approvals.deny(ids[1]);
  await service.remove(id);
  await expect
    .poll(() => Promise.all(ids.map((each) => approvals.get(each))), PATIENTLY)
    .toMatchObject(
      ['withdrawn', 'denied', 'withdrawn'].map((state) => ({ state, url: `${API}/pay`, headers: [], body: '' })),
    );
});

test("a sandbox learns nothing of another's questions, and a wait has a limit", async () => {
  const { id, approval } = await pending();
  const other = await service.create({ policy: 'payer' });
  expect(await waitAs(other, approval)).toMatchObject({ error: 'not_found' });
  expect(await json(service.fetchAs(other, 'https://outkey.internal/approvals'))).toEqual({ pending: [] });
  expect(await waitAs(id, approval, '?wait=601')).toMatchObject({ error: 'malformed_request' });
});

test('the approver sees a header as text, and that a pack follows a push', async () => {
  await service.apply({ name: 'pusher', rules: [{ ask: `${API}/app`, git: 'push main' }] });
  const id = await service.create({ policy: 'pusher' });
  const command = `${'1'.repeat(40)} ${'2'.repeat(40)} refs/heads/main\n`;
  const body = Buffer.from(`${(command.length + 4).toString(16).padStart(4, '0')}${command}0000PACK`);
  const headers = {
    'content-type': 'application/x-git-receive-pack-request',
    'x-city': Buffer.from('Zürich').toString('latin1'),
  };
  await service.fetchAs(id, `${API}/app/git-receive-pack`, { method: 'POST', headers, body });
  const [question] = await service.questions(1);
  expect(question).toMatchObject({ hasPack: true, headers: expect.arrayContaining([['x-city', 'Zürich']]) });

  await service.apply({ name: 'pusher', rules: [{ ask: `${API}/app`, git: 'push main' }, { deny: `${API}/other` }] });
  await service.apply({ name: 'pusher', rules: [{ ask: `${API}/app`, git: 'push dev' }] });
  await expect
    .poll(() => service.owner.approvals.get(question.id), PATIENTLY)
    .toMatchObject({
      state: 'withdrawn',
      note: expect.stringContaining('git push refs/heads/main'),
    });
});
