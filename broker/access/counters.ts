// The counters of limits. They belong to a rule or a credential, so no branch, rollback or restart resets one.
import { hash } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { databaseTime, exclusively, isPostgres } from '../../core/database.ts';
import { DAY_MS } from '../../core/units.ts';
import type { Limit } from '../policy/model.ts';
import type { BrokerStore } from '../store/tables.ts';

/** An entry of a PostgreSQL index holds 2,704 bytes, and a rule's id can have more. */
const MAX_KEY_BYTES = 2600;
const PRUNE_ROWS = 100;
/** A row outlives its period by a day, so that a clock which ran ahead for a while hands no budget back. */
const PRUNE_MARGIN_MS = DAY_MS;

/** A share takes at most this part of the rest, so that one sandbox's leaves enough for the others. */
export const SHARE_OF_REST = 1 / 16;
/** A share must be used within this time, which is as long as a request may take to reach its origin anyway. */
export const SHARE_MS = 250;

const lanes = new WeakMap<BrokerStore, Map<string, Promise<unknown>>>();

export interface Counter {
  readonly used: number;
  readonly since: number;
}

export interface LimitCounter extends Counter {
  readonly limit: Limit;
}

/** Runs `work` in a transaction that alone may change these limits' counters. `at` stands in for the store's clock. */
export function withCounters<Result>(
  store: BrokerStore,
  { tenant, limits, at }: { tenant: string; limits: readonly Limit[]; at?: number | undefined },
  work: (counters: LimitCounter[], tx: BrokerStore, now: number) => Promise<Result>,
): Promise<Result> {
  const locks = limits.map(({ key }) => `usage ${tenant} ${storedKey(key)}`);
  return exclusively(store, locks, async (tx, clock) =>
    work(await readCounters(tx, tenant, limits, at ?? clock), tx, at ?? clock),
  );
}

export async function readCounters(
  store: BrokerStore,
  tenant: string,
  limits: readonly Limit[],
  now: number,
): Promise<LimitCounter[]> {
  const query = store.selectFrom('usage').selectAll().where('tenant', '=', tenant);
  const rows = limits.length > 0 ? await query.where('key', 'in', limits.flatMap(keysOf)).execute() : [];
  const stored = new Map(rows.map((row) => [row.key, row]));
  return limits.map((limit) => {
    const [own, former] = keysOf(limit).map((key) => stored.get(key));
    return { limit, ...aged(limit, own ?? former, now) };
  });
}

export async function addToCounters(
  store: BrokerStore,
  tenant: string,
  counters: readonly LimitCounter[],
  amountFor: (limit: Limit) => number,
): Promise<void> {
  if (counters.length === 0) return;
  const rows = counters.map(({ limit, used, since }) => ({
    tenant,
    key: storedKey(limit.key),
    used: Math.max(0, used + amountFor(limit)),
    since,
  }));
  await store
    .insertInto('usage')
    .values(rows)
    .onConflict((conflict) =>
      conflict
        .columns(['tenant', 'key'])
        .doUpdateSet(({ ref }) => ({ used: ref('excluded.used'), since: ref('excluded.since') })),
    )
    .execute();
}

/** Deletes the counters whose period is over. `aged` reads such a row as it reads a missing one. */
export async function pruneUsage(store: BrokerStore, at?: number): Promise<void> {
  const now = at ?? (await databaseTime(store));
  for (let after = { tenant: '', key: '' }; ; await nextTurn()) {
    const rows = await store
      .selectFrom('usage')
      .selectAll()
      .where(({ eb, refTuple, tuple }) => eb(refTuple('tenant', 'key'), '>', tuple(after.tenant, after.key)))
      .orderBy('tenant')
      .orderBy('key')
      .limit(PRUNE_ROWS)
      .execute();
    const over = rows.filter(({ key, since }) => now - since >= periodOf(key) + PRUNE_MARGIN_MS);
    if (over.length > 0) {
      // A counter that has begun a new period meanwhile has another `since`, and stays.
      const query = store.deleteFrom('usage');
      await query
        .where((where) => where.or(over.map(({ tenant, key, since }) => where.and({ tenant, key, since }))))
        .execute();
    }
    const last = rows[PRUNE_ROWS - 1];
    if (!last) return;
    after = last;
  }
}

/** Runs a lane's work in turn, and lets the thread do something else after each, however many requests wait. */
export function inLane<Result>(store: BrokerStore, name: string, work: () => Promise<Result>): Promise<Result> {
  const open = lanes.get(store) ?? new Map<string, Promise<unknown>>();
  const result = (open.get(name) ?? Promise.resolve()).then(work);
  const end: Promise<unknown> = Promise.allSettled([result])
    .then(() => nextTurn())
    .then(() => open.get(name) === end && open.delete(name));
  lanes.set(store, open.set(name, end));
  return result;
}

/** PostgreSQL can count different limits at once, and SQLite cannot. */
export function laneOf(store: BrokerStore, tenant: string, limits: readonly Limit[]): string {
  return `${tenant} ${isPostgres(store) ? limits[0]?.key : ''}`;
}

/** A key that was too long to store is a hash, which shows no period, so its row is kept. */
function periodOf(key: string): number {
  const [, periodMs] = /^(?:policy|guardrails|narrowing) \S+ (?:\d+ )?(?:rate|budget|tokens) (\d+) /.exec(key) ?? [];
  return periodMs === undefined ? Infinity : Number(periodMs);
}

/** The present key comes first. The former one only gives a new counter its start, and is never written. */
function keysOf({ key, formerKey }: Limit): string[] {
  return (formerKey === undefined ? [key] : [key, formerKey]).map(storedKey);
}

function storedKey(key: string): string {
  return Buffer.byteLength(key) > MAX_KEY_BYTES ? hash('sha256', key) : key;
}

function aged({ kind, count, periodMs }: Limit, counter: Counter | undefined, now: number): Counter {
  // A clock that was set back refills nothing.
  const elapsedMs = counter ? Math.max(0, now - counter.since) : Infinity;
  if (!counter || elapsedMs >= periodMs) return { used: 0, since: now };
  if (kind !== 'rate') return { used: counter.used, since: counter.since };
  return { used: Math.max(0, counter.used - (count * elapsedMs) / periodMs), since: now };
}
