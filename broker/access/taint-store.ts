// Where the taints of one client of the broker are kept. A sandbox's are in its own record.
import { setTimeout as sleep } from 'node:timers/promises';
import { databaseTime } from '../../core/database.ts';
import type { BrokerStore } from '../store/tables.ts';

/** While a workload has a request open, its broker reads its taints this often. */
export const TAINT_POLL_MS = 1000;

export interface TaintStore {
  /** The taints as this process last saw them. */
  readonly names: readonly string[];
  /** Other processes add taints too, so a worker must ask before each request that one could stop. */
  readonly isShared: boolean;
  /** Once this resolves, the taints are durable and among `names`. `rule` is the label of the rule that matched. */
  add(taints: readonly string[], rule: string): Promise<void>;
}

/** Keeps the taints of a client whose proxy token ends with this process. */
export class ProcessTaints implements TaintStore {
  readonly isShared = false;
  names: readonly string[] = [];

  async add(taints: readonly string[]): Promise<void> {
    this.names = [...new Set([...this.names, ...taints])];
  }
}

/** Keeps the taints of a signed token's holder, which any broker on the same store may serve. */
export class WorkloadTaints implements TaintStore {
  readonly isShared = true;
  names: readonly string[] = [];
  readonly #store: BrokerStore;
  readonly #owner: { tenant: string; workload: string };
  readonly #expiresAt: number;

  constructor(store: BrokerStore, tenant: string, { id, expiresAt }: { id: string; expiresAt: number }) {
    this.#store = store;
    this.#owner = { tenant, workload: id };
    this.#expiresAt = expiresAt;
  }

  /** With no taints, this only reads those that other brokers have added. */
  async add(taints: readonly string[]): Promise<void> {
    const now = await databaseTime(this.#store);
    const fresh = taints.filter((name) => !this.names.includes(name));
    if (fresh.length > 0) {
      const rows = fresh.map((name) => ({ ...this.#owner, name, since: now, expires_at: this.#expiresAt }));
      await this.#store
        .insertInto('workload_taints')
        .values(rows)
        .onConflict((conflict) => conflict.doNothing())
        .execute();
    }
    const query = this.#store.selectFrom('workload_taints').select(['name', 'since']);
    const rows = await query.where((where) => where.and(this.#owner)).execute();
    this.names = [...new Set([...this.names, ...rows.map(({ name }) => name)])];
    // Another broker may have a stream open, which it ends at its next poll.
    const newest = Math.max(...rows.filter(({ name }) => taints.includes(name)).map(({ since }) => since));
    if (now < newest + 2 * TAINT_POLL_MS) await sleep(newest + 2 * TAINT_POLL_MS - now);
  }
}

export async function pruneWorkloadTaints(store: BrokerStore): Promise<void> {
  await store
    .deleteFrom('workload_taints')
    .where('expires_at', '<', await databaseTime(store))
    .execute();
}
