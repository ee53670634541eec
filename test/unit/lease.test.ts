import { pino } from 'pino';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Lease } from '../../orchestrator/fleet/lease.ts';

vi.mock('node:timers/promises', () => ({
  setTimeout: (ms, value) => new Promise((resolve) => setTimeout(resolve, ms, value)),
}));
beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const seconds = (count) => vi.advanceTimersByTimeAsync(1000 * count);

/** A lease of 30 s, which is renewed every 5. */
async function held() {
  const database = { renew: async () => {} };
  const events = [];
  const lease = new Lease({ leaseSeconds: 30 }, pino({ enabled: false }), () => database.renew());
  await lease.take({
    lapse: () => events.push('lapse'),
    regain: async () => events.push(`regain while ${lease.isHeld ? 'held' : 'lapsed'}`),
    extend() {},
  });
  events.length = 0;
  return { lease, database, events };
}

test('it lapses a third before others may act on it, with the cause, and is of use again only after a look at the store', async () => {
  const { lease, database, events } = await held();
  database.renew = () => Promise.reject(new Error('No way through.'));
  await seconds(19);
  expect([lease.isHeld, events]).toEqual([true, []]);
  await seconds(2);
  expect(() => lease.require()).toThrow('No way through.');
  database.renew = async () => {};
  await seconds(5);
  expect([lease.isHeld, events]).toEqual([true, ['lapse', 'regain while lapsed']]);
});

test('it counts from when a renewal was sent, however late the answer', async () => {
  const { lease, database } = await held();
  database.renew = () => new Promise((resolve) => setTimeout(resolve, 21_000));
  await seconds(27);
  expect(lease.isHeld).toBe(false);
});

test('it is looked at anew if the database found it run out', async () => {
  const { lease, database, events } = await held();
  database.renew = async () => 'new';
  await seconds(6);
  expect([lease.isHeld, events]).toEqual([true, ['lapse', 'regain while lapsed']]);
});

test('it is over once the host wakes from a suspension', async () => {
  const { lease } = await held();
  vi.setSystemTime(Date.now() + 60_000);
  expect(lease.isHeld).toBe(false);
});

test('a node judges others only after a whole lease without a failed renewal', async () => {
  const { lease, database } = await held();
  await seconds(29);
  expect(lease.mayJudgeOthers).toBe(false);
  await seconds(2);
  expect(lease.mayJudgeOthers).toBe(true);
  database.renew = vi.fn(async () => {}).mockRejectedValueOnce(new Error('Restarting.'));
  await seconds(35);
  expect([lease.isHeld, lease.mayJudgeOthers]).toEqual([true, false]);
  await seconds(5);
  expect(lease.mayJudgeOthers).toBe(true);
});
