// Those who wait: requests for an approval, and processes for a lock.
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Approvals } from '../../broker/access/approvals.ts';
import { takeLock } from '../../broker/store/locks.ts';
import { openBrokerStore } from '../../broker/store/tables.ts';
import { decide } from '../../broker/policy/decide.ts';
import { targetOf } from '../../broker/policy/pattern.ts';
import { CancelToken } from '../../broker/net/cancel-token.ts';
import { ApprovalGate } from '../../broker/proxy/admit/approval-gate.ts';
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

test('a lock lasts as long as its holder, and is not renewed after its release', async () => {
  vi.useFakeTimers({ toFake: ['Date', 'setInterval', 'clearInterval'] });
  const release = await takeLock(store, { tenant: 't', name: 'slow' });
  await vi.advanceTimersByTimeAsync(300_000);
  const { expires_at } = await store.selectFrom('locks').selectAll().executeTakeFirstOrThrow();
  expect(Date.parse(expires_at)).toBeGreaterThan(Date.now());
  await release();
  expect([vi.getTimerCount(), await store.selectFrom('locks').selectAll().execute()]).toEqual([0, []]);
});
