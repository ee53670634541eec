// A busy sandbox has its requests counted ahead, so that most of them wait for no store.
import { SHARE_MS } from '../../access/counters.ts';
import { EXACT_REQUESTS, type LimitExceeded } from '../../access/rate-limits.ts';
import type { Limit } from '../../policy/model.ts';

export interface GrantedShare {
  readonly id: number;
  readonly requests: number;
  readonly validMs: number;
}

/** The authority's counters, as one sandbox reaches them. */
export interface ShareSource {
  reserve(limits: readonly Limit[], wanted: number): Promise<LimitExceeded | GrantedShare>;
  giveBack(id: number, unused: number): void;
}

/** What a sandbox holds of one set of limits. */
interface Holding {
  id: number;
  left: number;
  validUntil: number;
  /** The requests that have come since the last share was asked for. The next share is sized by them. */
  demand: number;
  asking: Promise<unknown> | undefined;
  expiry: NodeJS.Timeout | undefined;
}

export class Shares {
  readonly #source: ShareSource;
  readonly #holdings = new Map<string, Holding>();

  constructor(source: ShareSource) {
    this.#source = source;
  }

  /** Counts one request, or says which limit is spent. */
  async take(limits: readonly Limit[]): Promise<LimitExceeded | undefined> {
    if (limits.some(({ count }) => count <= EXACT_REQUESTS)) return this.#takeOne(limits);
    let name = '';
    for (const { key, count, cost = 1 } of limits) name += `${count} ${cost} ${key.length} ${key}`;
    const holding = this.#holdings.get(name) ?? this.#hold(name);
    holding.demand += 1;
    if (spend(holding)) return undefined;
    const { asking: earlier } = holding;
    if (earlier) {
      // A request waits for one share at most, so a spent limit costs each of them one call.
      await earlier;
      if (spend(holding)) return undefined;
      if (holding.asking) return this.#takeOne(limits);
    }
    const asking = this.#renew(name, holding, limits);
    holding.asking = asking.catch(() => {});
    return asking;
  }

  async #takeOne(limits: readonly Limit[]): Promise<LimitExceeded | undefined> {
    const outcome = await this.#source.reserve(limits, 1);
    return 'label' in outcome ? outcome : undefined;
  }

  #hold(name: string): Holding {
    const holding = { id: 0, left: 0, validUntil: 0, demand: 0, asking: undefined, expiry: undefined };
    this.#holdings.set(name, holding);
    return holding;
  }

  /** The first request of the new share is the caller's. */
  async #renew(name: string, holding: Holding, limits: readonly Limit[]): Promise<LimitExceeded | undefined> {
    // The time counts from before the debit, so a slow answer cannot stretch it.
    const askedAt = performance.now();
    // A share that ran out early was too small, and one that expired shows the pace.
    const wanted = askedAt < holding.validUntil ? 2 * holding.demand : holding.demand;
    this.#giveBack(holding);
    holding.demand = 0;
    try {
      const outcome = await this.#source.reserve(limits, Math.max(1, wanted));
      if ('label' in outcome) return outcome;
      holding.id = outcome.id;
      holding.left = outcome.requests - 1;
      holding.validUntil = askedAt + outcome.validMs;
      return undefined;
    } finally {
      holding.asking = undefined;
      holding.expiry = setTimeout(() => {
        this.#giveBack(holding);
        if (this.#holdings.get(name) === holding) this.#holdings.delete(name);
      }, 2 * SHARE_MS);
    }
  }

  #giveBack(holding: Holding): void {
    clearTimeout(holding.expiry);
    if (holding.left > 0) this.#source.giveBack(holding.id, holding.left);
    holding.left = 0;
  }
}

function spend(holding: Holding): boolean {
  if (holding.left === 0 || performance.now() >= holding.validUntil) return false;
  holding.left -= 1;
  return true;
}
