// Has a sandbox tainted before a request is sent, so that no reply can come before the rules that its taint brings.
import { TAINT_POLL_MS, type TaintStore } from '../../access/taint-store.ts';
import { Refusal } from '../../net/refusal.ts';
import { newTaints, waitsForTaints } from '../../policy/taint.ts';
import type { PolicyInForce } from '../policy-in-force.ts';

const LATE = new Refusal('unavailable', 'The store did not say in time whether this client is tainted. Try again.');

type Source = Pick<TaintStore, 'isShared' | 'add'>;
type OnFailure = (error: unknown) => void;

export class TaintGate {
  readonly #inForce: PolicyInForce;
  readonly #source: Source;
  readonly #followers = new Set<{ onFailure: OnFailure }>();
  /** All open requests share one poll. */
  #poll: NodeJS.Timeout | undefined;
  #isReading = false;

  constructor(inForce: PolicyInForce, source: Source) {
    this.#inForce = inForce;
    this.#source = source;
  }

  /** Returns once the taints are durable and in force. By then every request that they stop has been ended. */
  async add(taints: readonly string[], rule: string): Promise<void> {
    const isInForce = (): boolean => newTaints(this.#inForce.current, taints).length === 0;
    // A shared taint may be in force here, and not yet at another broker.
    if (isInForce() && !this.#source.isShared) return;
    await this.#source.add(taints, rule);
    if (!isInForce()) throw new Refusal('policy_changed', 'A taint was lifted during this request. Send it again.');
  }

  /**
   * Where other brokers can taint this client too, reads their taints now, and again at each poll until the returned
   * function is called. Returns undefined at once where that is needless.
   */
  follow(onFailure: OnFailure): Promise<() => void> | undefined {
    if (!this.#source.isShared) return undefined;
    return this.#read().then(() => {
      const follower = { onFailure };
      this.#followers.add(follower);
      this.#poll ??= setInterval(() => this.#readAgain(), TAINT_POLL_MS);
      return () => {
        this.#followers.delete(follower);
        if (this.#followers.size > 0) return;
        clearInterval(this.#poll);
        this.#poll = undefined;
      };
    });
  }

  /** Another broker waits for only two polls before it lets a tainting request go, so a late answer is a failure. */
  #readAgain(): void {
    const fail = (error: unknown): void => this.#followers.forEach((each) => each.onFailure(error));
    if (this.#isReading) return fail(LATE);
    this.#isReading = true;
    void this.#read()
      .catch(fail)
      .finally(() => (this.#isReading = false));
  }

  /** The policy is looked at each time, since a rule that waits for a taint may come while a request is open. */
  async #read(): Promise<void> {
    if (waitsForTaints(this.#inForce.current)) await this.#source.add([], '');
  }
}
