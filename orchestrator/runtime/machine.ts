import { setTimeout as sleep } from 'node:timers/promises';
import { OutkeyError } from '../../core/errors.ts';
import { stepDone } from '../../core/step.ts';
import { scaledTimeout } from '../../core/time-scale.ts';
import type { Capture, Lineage } from '../snapshots/files.ts';
import { Agent } from './guest/agent.ts';
import { AgentUnreachable } from './guest/call.ts';
import type { Instance } from './runtime.ts';

const GREETING_DEADLINE_MS = scaledTimeout(120_000);
const ATTEMPT_DEADLINE_MS = scaledTimeout(3000);
const RETRY_MS = 20;

/** Says why a guest is kept frozen: its node has lost its lease, or the host's disk is nearly full. */
export type Hold = 'lease' | 'disk';

/** A runtime's guest, with the client for its agent. It has no identity until a sandbox gives it one. */
export class Machine<Own extends Instance = Instance> {
  readonly instance: Own;
  readonly agent: Agent;
  readonly #holds = new Set<Hold>();
  /** Whether the lifecycle wants the guest to run. */
  #runs = false;
  #frozenAt = 0;
  /** The runtime knows what has changed since this snapshot. One that failed is nobody's parent. */
  #latestSnapshot: string | undefined;

  constructor(instance: Own, restoredFrom?: string) {
    this.instance = instance;
    this.#latestSnapshot = restoredFrom;
    this.agent = new Agent(() => instance.dialAgent());
    void instance.ended.then((reason) =>
      this.agent.close(
        new OutkeyError('guest_failure', `The VM stopped: ${reason}.`, 'See what became of it with `outkey ls`.'),
      ),
    );
  }

  get id(): string {
    return this.instance.id;
  }

  /** Lets the guest run, and returns once its agent has set the clock, reseeded and reset dead connections. */
  async wake(maxProcesses?: number): Promise<void> {
    await this.#thaw();
    for (const deadline = Date.now() + GREETING_DEADLINE_MS; ; await sleep(RETRY_MS)) {
      try {
        return await this.agent.sync({ machine: this.id, maxProcesses }, ATTEMPT_DEADLINE_MS);
      } catch (error) {
        if (!(error instanceof AgentUnreachable) || Date.now() > deadline) throw error;
      }
    }
  }

  /** Lets a guest go on after a freeze. Its clock is corrected in the background, since a hostile agent may never answer. */
  async resumeCpus(): Promise<void> {
    await this.#thaw();
    this.agent.sync({ machine: this.id }).catch(() => {});
  }

  /** Keeps the guest frozen until `release`, whatever operations are under way. */
  async hold(reason: Hold): Promise<void> {
    this.#holds.add(reason);
    await this.instance.freeze();
  }

  async release(reason: Hold): Promise<void> {
    if (this.#holds.delete(reason) && this.#runs) await this.resumeCpus();
  }

  isHeld(reason: Hold): boolean {
    return this.#holds.has(reason);
  }

  /** Freezes the guest and leaves it so. The capture holds only until a thaw. */
  captureFrozen(folder: string, lineage?: Lineage): Promise<Capture> {
    return this.#capture(folder, lineage, { outlastsThaw: false });
  }

  /** Stops the guest only for what could not be copied while it ran. */
  async captureLive(folder: string, lineage?: Lineage): Promise<Capture & { stoppedMs: number }> {
    const capture = await this.#capture(folder, lineage, { outlastsThaw: true }).catch(async (error: unknown) => {
      // If the capture has ended the guest, its own failure says more.
      await this.resumeCpus().catch(() => {});
      throw error;
    });
    await this.resumeCpus();
    return { ...capture, stoppedMs: Math.round(performance.now() - this.#frozenAt) };
  }

  /** Ends the guest, and leaves its disk. Calls to its agent fail with `reason`. */
  async halt(reason?: OutkeyError): Promise<void> {
    if (reason) this.agent.close(reason);
    await this.instance.kill();
    stepDone('machine.kill');
  }

  /** Ends the guest and removes all that it had. */
  async destroy(reason?: OutkeyError): Promise<void> {
    await this.halt(reason);
    await this.instance.cleanUp();
  }

  async #capture(
    folder: string,
    lineage: Lineage | undefined,
    { outlastsThaw }: { outlastsThaw: boolean },
  ): Promise<Capture> {
    const isIncremental = lineage !== undefined && lineage.parent === this.#latestSnapshot;
    this.#latestSnapshot = lineage?.id;
    const capture = await this.instance.capture(folder, { outlastsThaw, isIncremental, freeze: () => this.#freeze() });
    stepDone('machine.capture');
    return capture;
  }

  async #freeze(): Promise<void> {
    this.#runs = false;
    this.#frozenAt = performance.now();
    await this.instance.freeze();
    stepDone('machine.freeze');
  }

  async #thaw(): Promise<void> {
    this.#runs = true;
    if (this.#holds.size > 0) return;
    await this.instance.thaw();
    stepDone('machine.thaw');
  }
}
