// Counts a model's tokens against budgets. They are debited before a call and settled after it, so a crash can only
// waste some.
import { randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Limit } from '../policy/model.ts';
import type { BrokerStore } from '../store/tables.ts';
import { addToCounters, inLane, laneOf, type LimitCounter, SHARE_OF_REST, withCounters } from './counters.ts';
import type { LimitExceeded } from './rate-limits.ts';

/** A share that is forgotten stays debited in full. No call lasts this long. */
const OPEN_SHARES = { max: 65_536, ttl: 3_600_000 };
/** Each share costs two commits, for which calls wait. */
const TOKEN_SHARE_MS = 1000;

export interface TokenShare {
  readonly id: string;
  readonly tokens: number;
  /** Calls after the first may use the share for this long. */
  readonly validMs: number;
}

export interface TokensExceeded extends LimitExceeded {
  /** Calls that are under way have reserved the rest, and may give some of it back. */
  readonly isReserved: boolean;
}

interface OpenShare {
  readonly tenant: string;
  readonly counters: readonly LimitCounter[];
  readonly tokens: number;
}

export class TokenBudgets {
  readonly #store: BrokerStore;
  readonly #open = new LRUCache<string, OpenShare>(OPEN_SHARES);

  constructor(store: BrokerStore) {
    this.#store = store;
  }

  /**
   * Debits the `needed` tokens of one call while any of each budget is left, so only the last call can overshoot. Where
   * plenty is left, it debits up to `wanted`.
   */
  reserve(
    tenant: string,
    limits: readonly Limit[],
    { needed, wanted }: { needed: number; wanted: number },
  ): Promise<TokenShare | TokensExceeded> {
    return this.#change(tenant, limits, async (counters, tx, now) => {
      const spent = counters.filter(({ limit, used }) => used >= limit.count);
      if (spent.length > 0) return this.#excessOf(tenant, spent, now);
      const rest = Math.min(...counters.map(({ limit, used }) => limit.count - used - needed));
      const tokens = needed + Math.max(0, Math.floor(Math.min(wanted - needed, rest * SHARE_OF_REST)));
      await addToCounters(tx, tenant, counters, () => tokens);
      const id = randomUUID();
      this.#open.set(id, { tenant, counters, tokens });
      const periodLeftMs = Math.min(...counters.map(({ limit, since }) => since + limit.periodMs - now));
      return { id, tokens, validMs: rest < 0 ? 0 : Math.min(TOKEN_SHARE_MS, periodLeftMs) };
    });
  }

  /** Puts what a share's calls used in place of what was debited. It works once for each share. */
  async settle(id: string, used: number): Promise<void> {
    const share = this.#open.get(id);
    if (!share) return;
    const { tenant, counters: debited, tokens } = share;
    const limits = debited.map(({ limit }) => limit);
    await this.#change(tenant, limits, async (counters, tx) => {
      if (!this.#open.delete(id)) return;
      // What an earlier period was debited is not paid back into this one.
      const owed = counters.filter(({ since }, index) => used > tokens || since === debited[index]?.since);
      await addToCounters(tx, tenant, owed, () => used - tokens);
    });
  }

  #change<Result>(
    tenant: string,
    limits: readonly Limit[],
    work: Parameters<typeof withCounters<Result>>[2],
  ): Promise<Result> {
    const store = this.#store;
    return inLane(store, laneOf(store, tenant, limits), () => withCounters(store, { tenant, limits }, work));
  }

  /** Only this process's calls are known. Those of another node count as spent until it settles them. */
  #excessOf(tenant: string, spent: readonly LimitCounter[], now: number): TokensExceeded {
    const shares = [...this.#open.values()].filter((share) => share.tenant === tenant);
    const excesses = spent.map(({ limit, used, since }) => {
      const own = shares.filter(({ counters }) =>
        counters.some((each) => each.limit.key === limit.key && each.since === since),
      );
      const isReserved = used - own.reduce((sum, { tokens }) => sum + tokens, 0) < limit.count;
      const retryAfterSeconds = isReserved ? 1 : Math.ceil((since + limit.periodMs - now) / 1000);
      return { label: limit.label, retryAfterSeconds, isReserved };
    });
    return excesses.reduce((a, b) => (b.retryAfterSeconds > a.retryAfterSeconds || a.isReserved ? b : a));
  }
}
