// The counters of rates and budgets. They belong to a rule or a credential, so no branch, rollback or restart resets one.
import { hash } from 'node:crypto';
import { exclusively } from '../../core/database.ts';
import type { Limit } from '../policy/model.ts';
import type { Store } from './tables.ts';

/** An entry of a PostgreSQL index holds 2,704 bytes, and a rule's id can have more. */
const MAX_KEY_BYTES = 2600;

export interface Excess {
  readonly label: string;
  readonly retryAfterSeconds: number;
}

interface Counter {
  readonly used: number;
  readonly since: number;
}

/** Counts one request against all of `limits`, or against none if one is spent. */
export function reserve(
  store: Store,
  tenant: string,
  limits: readonly Limit[],
  at?: number,
): Promise<Excess | undefined> {
  const keys = limits.map(storedKey);
  const names = keys.map((key) => `usage ${tenant} ${key}`);
  return exclusively(store, names, async (tx, clock) => {
    const now = at ?? clock;
    const rows = await tx
      .selectFrom('usage')
      .selectAll()
      .where('tenant', '=', tenant)
      .where('key', 'in', keys)
      .execute();
    const counters = limits.map((limit) => ({
      limit,
      ...aged(
        limit,
        rows.find(({ key }) => key === storedKey(limit)),
        now,
      ),
    }));
    const [excess] = counters
      .filter(({ limit, used }) => used + 1 > limit.count)
      .map(({ limit, ...counter }) => ({
        label: limit.label,
        retryAfterSeconds: Math.max(1, Math.ceil(Math.round(waitMs(limit, counter, now)) / 1000)),
      }))
      .sort((a, b) => b.retryAfterSeconds - a.retryAfterSeconds);
    if (excess) return excess;
    for (const { limit, used, since } of counters) {
      await tx
        .insertInto('usage')
        .values({ tenant, key: storedKey(limit), used: used + 1, since })
        .onConflict((conflict) => conflict.columns(['tenant', 'key']).doUpdateSet({ used: used + 1, since }))
        .execute();
    }
    return undefined;
  });
}

function storedKey({ key }: Limit): string {
  return Buffer.byteLength(key) > MAX_KEY_BYTES ? hash('sha256', key) : key;
}

function aged({ kind, count, periodMs }: Limit, counter: Counter | undefined, now: number): Counter {
  // A clock that was set back gives nothing.
  const elapsedMs = counter ? Math.max(0, now - counter.since) : Infinity;
  if (!counter || elapsedMs >= periodMs) return { used: 0, since: now };
  if (kind === 'budget') return { used: counter.used, since: counter.since };
  return { used: Math.max(0, counter.used - (count * elapsedMs) / periodMs), since: now };
}

function waitMs({ kind, count, periodMs }: Limit, { used, since }: Counter, now: number): number {
  return kind === 'budget' ? since + periodMs - now : Math.min(periodMs, ((used + 1 - count) * periodMs) / count);
}
