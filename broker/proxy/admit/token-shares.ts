// Reserves each model call's tokens. A busy sandbox has them debited ahead, so that most calls wait for no store.
import { SHARE_MS } from '../../access/counters.ts';
import type { TokenShare, TokensExceeded } from '../../access/token-budgets.ts';
import type { Limit } from '../../policy/model.ts';

/** The authority's token budgets, as one sandbox reaches them. */
export interface TokenSource {
  reserve(limits: readonly Limit[], amounts: { needed: number; wanted: number }): Promise<TokenShare | TokensExceeded>;
  /** This never rejects. */
  settle(id: string, used: number): Promise<void>;
}

/** Ends a reservation with what its call used. */
export type SettleTokens = (used: number) => void;

interface Share extends Pick<TokenShare, 'id' | 'tokens'> {
  /** What its finished calls used, and what its open calls may use. */
  committed: number;
  openCalls: number;
  validUntil: number;
}

/** What a sandbox holds of one set of budgets. */
interface Holding {
  share: Share | undefined;
  /** The estimates of the calls that are open or waiting. The next share is sized by them. */
  demand: number;
  asking: Promise<unknown> | undefined;
  expiry: NodeJS.Timeout | undefined;
}

export class TokenShares {
  readonly #source: TokenSource;
  readonly #holdings = new Map<string, Holding>();
  readonly #settling = new Set<Promise<void>>();

  constructor(source: TokenSource) {
    this.#source = source;
  }

  async take(limits: readonly Limit[], estimate: number): Promise<SettleTokens | TokensExceeded> {
    const name = limits.map(({ key, count }) => `${count} ${key}`).join('\n');
    const holding = this.#holdings.get(name) ?? { share: undefined, demand: 0, asking: undefined, expiry: undefined };
    this.#holdings.set(name, holding);
    holding.demand += estimate;
    let share: Share | TokensExceeded | undefined;
    try {
      if (holding.asking && !hasRoom(holding.share, estimate)) await holding.asking;
      const { share: current } = holding;
      share = hasRoom(current, estimate) ? commit(current, estimate) : await this.#renew(holding, limits, estimate);
    } finally {
      if (!share || 'label' in share) holding.demand -= estimate;
    }
    if ('label' in share) return share;
    return (used) => {
      holding.demand -= estimate;
      share.committed += used - estimate;
      share.openCalls -= 1;
      // What was used beyond the share is not debited yet, and must not wait.
      if (share === holding.share && share.committed > share.tokens) this.#retire(holding);
      else if (share !== holding.share) this.#settleIfIdle(share);
    };
  }

  /** Gives back what is not used. The sandbox's calls must be over. */
  async close(): Promise<void> {
    for (const holding of this.#holdings.values()) this.#retire(holding);
    await Promise.all(this.#settling);
  }

  /** The first call of the new share is the caller's. Only one caller at a time asks for more than its own. */
  async #renew(holding: Holding, limits: readonly Limit[], needed: number): Promise<Share | TokensExceeded> {
    const isFirst = holding.asking === undefined;
    const pace = holding.demand - needed + (holding.share?.committed ?? 0);
    if (isFirst) this.#retire(holding);
    // The time counts from before the debit, so a slow answer cannot stretch it.
    const askedAt = performance.now();
    const asking = this.#source
      .reserve(limits, { needed, wanted: needed + (isFirst ? 2 * pace : 0) })
      .then((granted) => {
        if ('label' in granted) return granted;
        const share = commit({ ...granted, committed: 0, openCalls: 0, validUntil: askedAt + granted.validMs }, needed);
        if (!isFirst || granted.validMs === 0) return share;
        holding.share = share;
        // A call that comes just after the share's end sizes the next by it.
        holding.expiry = setTimeout(() => this.#retire(holding), granted.validMs + SHARE_MS);
        return share;
      });
    if (isFirst) holding.asking = asking.catch(() => {}).finally(() => (holding.asking = undefined));
    return asking;
  }

  #retire(holding: Holding): void {
    const { share } = holding;
    clearTimeout(holding.expiry);
    holding.share = undefined;
    if (share) this.#settleIfIdle(share);
  }

  #settleIfIdle({ id, committed, openCalls }: Share): void {
    if (openCalls > 0) return;
    const settling = this.#source.settle(id, committed).finally(() => this.#settling.delete(settling));
    this.#settling.add(settling);
  }
}

function hasRoom(share: Share | undefined, estimate: number): share is Share {
  return share !== undefined && share.committed + estimate <= share.tokens && performance.now() < share.validUntil;
}

function commit(share: Share, estimate: number): Share {
  share.committed += estimate;
  share.openCalls += 1;
  return share;
}
