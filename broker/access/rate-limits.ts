// Counts requests against rates and budgets.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { databaseTime } from '../../core/database.ts';
import type { Limit } from '../policy/model.ts';
import type { BrokerStore } from '../store/tables.ts';
import {
  addToCounters,
  type Counter,
  inLane,
  laneOf,
  type LimitCounter,
  readCounters,
  SHARE_MS,
  SHARE_OF_REST,
  withCounters,
} from './counters.ts';

/**
 * One transaction counts this many limits. It takes an advisory lock for each, and PostgreSQL plans for 64 a
 * transaction.
 */
const BATCH_LIMITS = 32;

/** The last this many of a limit are counted one by one, so a small limit is exact. */
export const EXACT_REQUESTS = 1000;

/** A rate has refilled meanwhile, so a later return would take off what others have used since. */
const RATE_RETURN_MS = 3 * SHARE_MS;

export interface LimitExceeded {
  readonly label: string;
  readonly retryAfterSeconds: number;
}

/** Requests that were counted before they came. */
export interface Share {
  readonly requests: number;
  readonly validMs: number;
  /** Takes unused requests off the counters again, unless the budget's period has ended or the rate has refilled. */
  giveBack(unused: number): Promise<void>;
}

/**
 * Counts a request against all of `limits`, or against none if one is spent. Where all have plenty left, it counts up to
 * `wanted`. No two limits may have one key. More than `BATCH_LIMITS` take several transactions. A race with another
 * process can then leave a refused request counted in some, and never lets one pass uncounted.
 */
export function reserve(
  store: BrokerStore,
  tenant: string,
  limits: readonly Limit[],
  { wanted = 1, at }: { wanted?: number; at?: number | undefined } = {},
): Promise<LimitExceeded | Share> {
  if (limits.length <= BATCH_LIMITS)
    return inLane(store, laneOf(store, tenant, limits), () => count(store, tenant, limits, wanted, at));
  const batches = Array.from({ length: Math.ceil(limits.length / BATCH_LIMITS) }, (_, index) =>
    limits.slice(index * BATCH_LIMITS, (index + 1) * BATCH_LIMITS),
  );
  const check = async (batch: readonly Limit[]): Promise<LimitExceeded | undefined> => {
    const now = at ?? (await databaseTime(store));
    return excessOf(await readCounters(store, tenant, batch, now), now);
  };
  return inLane(store, tenant, async () => {
    for (const step of [check, (batch: readonly Limit[]) => count(store, tenant, batch, 1, at)]) {
      for (const batch of batches) {
        const outcome = await step(batch);
        if (outcome && 'label' in outcome) return outcome;
        await nextTurn();
      }
    }
    return { requests: 1, validMs: 0, giveBack: async () => {} };
  });
}

function count(
  store: BrokerStore,
  tenant: string,
  limits: readonly Limit[],
  wanted: number,
  at?: number,
): Promise<LimitExceeded | Share> {
  return withCounters(store, { tenant, limits, at }, async (counters, tx, now) => {
    const excess = excessOf(counters, now);
    if (excess) return excess;
    const spare = counters.map(
      ({ limit, used }) => ((limit.count - used - EXACT_REQUESTS) * SHARE_OF_REST) / costOf(limit),
    );
    const requests = Math.max(1, Math.floor(Math.min(wanted, ...spare)));
    await addToCounters(tx, tenant, counters, (limit) => requests * costOf(limit));

    const budgets = counters.filter(({ limit }) => limit.kind === 'budget');
    // What was counted in one period of a budget must not be sent in the next.
    const validMs = Math.min(SHARE_MS, ...budgets.map(({ limit, since }) => since + limit.periodMs - now));
    async function giveBack(unused: number): Promise<void> {
      await inLane(store, laneOf(store, tenant, limits), () =>
        withCounters(store, { tenant, limits, at }, async (current, later) => {
          const owed = current.filter(({ limit, since }, index) =>
            limit.kind === 'rate' ? since - now <= RATE_RETURN_MS : since === counters[index]?.since,
          );
          await addToCounters(later, tenant, owed, (limit) => -unused * costOf(limit));
        }),
      );
    }
    return { requests, validMs, giveBack };
  });
}

function costOf({ cost = 1 }: Limit): number {
  return cost;
}

/** Returns the spent limit with the longest wait, if any limit is spent. */
function excessOf(counters: readonly LimitCounter[], now: number): LimitExceeded | undefined {
  const [excess] = counters
    .filter(({ limit, used }) => used + costOf(limit) > limit.count)
    .map(({ limit, ...counter }) => ({
      label: limit.label,
      retryAfterSeconds: Math.max(1, Math.ceil(Math.round(waitMs(limit, counter, now)) / 1000)),
    }))
    .sort((a, b) => b.retryAfterSeconds - a.retryAfterSeconds);
  return excess;
}

function waitMs({ kind, count, periodMs, cost = 1 }: Limit, { used, since }: Counter, now: number): number {
  return kind === 'budget' ? since + periodMs - now : Math.min(periodMs, ((used + cost - count) * periodMs) / count);
}
