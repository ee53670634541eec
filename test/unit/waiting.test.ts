// Those who wait: requests for an approval or a taint, and processes for a lock.
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Approvals } from '../../broker/access/approvals.ts';
import { takeLock } from '../../broker/store/locks.ts';
import { openBrokerStore } from '../../broker/store/tables.ts';
import { decide } from '../../broker/policy/decide.ts';
import { targetOf } from '../../broker/policy/pattern.ts';
import { CancelToken } from '../../broker/net/cancel-token.ts';
import { ApprovalGate } from '../../broker/proxy/admit/approval-gate.ts';
import { TaintGate } from '../../broker/proxy/admit/taint-gate.ts';
import { PolicyInForce } from '../../broker/proxy/policy-in-force.ts';
import { CLOSED } from '../../broker/net/refusal.ts';
import { TAINT_POLL_MS } from '../../broker/access/taint-store.ts';
import { openDatabase } from '../../core/database.ts';
import { createTestHome } from '../support/home.ts';
import { compile } from '../support/random-policies.ts';
import { PATIENTLY } from '../support/stage.ts';
import { describeForApproval } from '../../broker/proxy/request/approval-request.ts';

let home, store;

beforeEach(async () => void (store = await openBrokerStore(openDatabase((home = createTestHome())))));
afterEach(() => (vi.useRealTimers(), store.destroy().then(home.remove)));

test('held requests share one poll, and each claims its answer once', async () => {
  const approvals = new Approvals(store, { timeoutSeconds: 600 });
  const asker = { tenant: 't', sandbox: 'sb-1' };
  const calls = { claim: 0, unanswered: 0 };
  const room = new ApprovalGate({
    ask: async (...question) => ({
      id: (await approvals.open(asker, ...question)).approval.id,
      holdMs: approvals.holdMs,
    }),
    claim: (id) => (calls.claim++, approvals.claim({ ...asker, id })),
    unanswered: () => (calls.unanswered++, approvals.unanswered(asker)),
  });
  const policy = compile([{ ask: 'https://a.test/**' }]);
  const approved = [];
  const held = Array.from({ length: 20 }, (_, number) => {
    const request = targetOf('POST', `https://a.test/${number}`);
    return room.hold(
      describeForApproval(request, decide(policy, request)),
      new CancelToken(),
      ({ id, by }) => by && approved.push(id),
    );
  });
  await expect.poll(() => approvals.pending(asker), PATIENTLY).toHaveLength(20);
  await expect.poll(() => calls.claim + calls.unanswered, PATIENTLY).toBeGreaterThan(23);
  expect(calls.claim).toBe(20);

  const waiting = await approvals.pending(asker);
  for (const { id } of waiting) await approvals.answer('t', id, { state: 'approved', actor: 'me' });
  await Promise.all(held);
  expect(approved.toSorted()).toEqual(waiting.map(({ id }) => id).toSorted());
});

test('a guest can wait for only so many answers at once', async () => {
  const source = { unanswered: async () => ['ask-1'], status: async () => ({ state: 'pending' }) };
  const gate = new ApprovalGate(source);
  const left = new CancelToken();
  const waits = Array.from({ length: 64 }, () => gate.awaitStatus('ask-1', Infinity, left));
  await expect(gate.awaitStatus('ask-1', 0, left)).rejects.toMatchObject({ error: 'too_many_approvals' });
  await expect(gate.pendingIds()).rejects.toMatchObject({ error: 'too_many_approvals' });
  left.cancel(CLOSED);
  await Promise.allSettled(waits);
  expect(await gate.pendingIds()).toEqual(['ask-1']);
});

test("a workload's open requests share one poll for taints, which follows a rule that came after them", async () => {
  vi.useFakeTimers();
  const reading = { allow: 'https://a.test/**', taint: 'private' };
  const inForce = new PolicyInForce(compile([reading]));
  const add = vi.fn(async () => {});
  const gate = new TaintGate(inForce, { isShared: true, add });
  const onFailure = vi.fn();
  const unfollows = await Promise.all(Array.from({ length: 20 }, () => gate.follow(onFailure)));
  await vi.advanceTimersByTimeAsync(TAINT_POLL_MS);
  expect(add).toHaveBeenCalledTimes(0);

  inForce.replace(compile([reading, { deny: 'POST https://a.test/**', whenTainted: 'private' }]));
  unfollows[0]();
  add.mockRejectedValue(new Error('The store is down.'));
  await vi.advanceTimersByTimeAsync(TAINT_POLL_MS);
  expect([add.mock.calls.length, onFailure.mock.calls.length]).toEqual([1, 19]);
  for (const unfollow of unfollows) unfollow();
  expect(vi.getTimerCount()).toBe(0);
});

test('a lock lasts as long as its holder, and is not renewed after its release', async () => {
  vi.useFakeTimers({ toFake: ['Date', 'setInterval', 'clearInterval'] });
  const release = await takeLock(store, { tenant: 't', name: 'slow' });
  await vi.advanceTimersByTimeAsync(300_000);
  const { expires_at } = await store.selectFrom('locks').selectAll().executeTakeFirstOrThrow();
  expect(Date.parse(expires_at)).toBeGreaterThan(Date.now());
  await release();
  expect([vi.getTimerCount(), await store.selectFrom('locks').selectAll().execute()]).toEqual([0, []]);
});
