import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { hostTime, FencingDeadline } from '../../core/fencing-deadline.ts';
import { messageOf, OutkeyError } from '../../core/errors.ts';
import type { FleetConfig } from '../../core/fleet-config.ts';

const RENEWALS_PER_LEASE = 6;
/** A node uses this share of its lease. In the rest its guests come to a stop, before any other node may take them. */
const USED_SHARE = 2 / 3;

type Renew = (leaseMs: number, options?: { isStopping: boolean }) => Promise<'kept' | 'new'>;

export interface LeaseHolder {
  /** The lease has run out here. A third of a lease later, other nodes may take this node's sandboxes. */
  lapse(): void;
  /**
   * The lease is renewed after a lapse, but not yet in use. Sandboxes that other nodes took meanwhile must end here.
   */
  regain(): Promise<void>;
  /** The lease holds until this `hostTime`. */
  extend(until: number): void;
}

/**
 * This node's right to run its sandboxes. A lease counts from when its renewal was sent, so it ends here before it does
 * in the database.
 */
export class Lease {
  readonly #config: Pick<FleetConfig, 'leaseSeconds' | 'restartSeconds'>;
  readonly #log: Logger;
  readonly #renew: Renew;
  readonly #deadline = new FencingDeadline(() => this.#lapse());
  readonly #stopping = new AbortController();
  #holder: LeaseHolder | undefined;
  #loop: Promise<void> | undefined;
  #steadySince = Infinity;
  #cause = 'It has not been renewed in time.';

  constructor(config: Pick<FleetConfig, 'leaseSeconds' | 'restartSeconds'>, log: Logger, renew: Renew) {
    this.#config = config;
    this.#log = log;
    this.#renew = renew;
    this.#deadline.end();
  }

  get isHeld(): boolean {
    return !this.#deadline.isOver;
  }

  /** After an outage of the database every lease has run out. Only a node that has been in touch for a while can judge. */
  get mayJudgeOthers(): boolean {
    return this.isHeld && hostTime() - this.#steadySince >= this.#leaseMs;
  }

  require(): void {
    if (this.isHeld) return;
    const message = `This node's lease has run out, so its sandboxes are frozen. ${this.#cause}`;
    throw new OutkeyError(
      'unavailable',
      message,
      "Call another node, or restore this node's connection to the database.",
    );
  }

  /** Resolves once the lease is held, and keeps renewing it. */
  async take(holder: LeaseHolder): Promise<void> {
    await this.#renewOnce(holder);
    this.#holder = holder;
    this.#loop = this.#keep(holder);
  }

  /** Tells the other nodes at once of a change in this node's free capacity. */
  async announce(): Promise<void> {
    if ((await this.#renew(this.#leaseMs)) === 'new') this.#lapse();
  }

  /**
   * Call this once nothing is brokered any more. Other nodes leave this one's sandboxes alone for as long as a restart
   * may take.
   */
  async leave(): Promise<void> {
    this.#stopping.abort();
    await this.#loop;
    this.#holder = undefined;
    await this.#renew(1000 * this.#config.restartSeconds, { isStopping: true });
  }

  get #leaseMs(): number {
    return 1000 * this.#config.leaseSeconds;
  }

  async #keep(holder: LeaseHolder): Promise<void> {
    const { signal } = this.#stopping;
    const rest = (): Promise<boolean> => sleep(this.#leaseMs / RENEWALS_PER_LEASE, true, { signal }).catch(() => false);
    while (await rest()) {
      await this.#renewOnce(holder).catch((error: unknown) => {
        if (this.#steadySince !== Infinity) this.#log.error({ err: error }, 'the lease was not renewed');
        this.#steadySince = Infinity;
        this.#cause = messageOf(error);
      });
    }
  }

  async #renewOnce(holder: LeaseHolder): Promise<void> {
    const until = hostTime() + this.#leaseMs * USED_SHARE;
    // The database's clock may have jumped.
    if ((await this.#renew(this.#leaseMs)) === 'new' && this.isHeld) this.#lapse();
    if (!this.isHeld) {
      this.#steadySince = Infinity;
      await holder.regain();
    }
    if (hostTime() >= until) return;
    this.#deadline.set(until);
    this.#steadySince = Math.min(this.#steadySince, hostTime());
    holder.extend(until);
  }

  #lapse(): void {
    if (!this.#holder) return;
    this.#log.error('the lease has run out: sandboxes are frozen, and nothing is brokered');
    // A timer may run a moment early.
    this.#deadline.end();
    this.#holder.lapse();
  }
}
