// Has a sandbox tainted before a request is sent, so that no reply can come before the rules that its taint brings.
import { TAINT_POLL_MS, type TaintStore } from '../../access/taint-store.ts';
import { Refusal } from '../../net/refusal.ts';
import { newTaints, waitsForTaints } from '../../policy/taint.ts';
import type { PolicyInForce } from '../policy-in-force.ts';

type Source = Pick<TaintStore, 'isShared' | 'add'>;

export class TaintGate {
  readonly #inForce: PolicyInForce;
  readonly #source: Source;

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
  follow(onFailure: (error: unknown) => void): Promise<() => void> | undefined {
    if (!this.#source.isShared || !waitsForTaints(this.#inForce.current)) return undefined;
    return this.#source.add([], '').then(() => {
      const poll = setInterval(() => this.#source.add([], '').catch(onFailure), TAINT_POLL_MS);
      return () => clearInterval(poll);
    });
  }
}
