import { setTimeout as sleep } from 'node:timers/promises';
import { OutkeyError } from '../../core/errors.ts';
import { Agent } from '../guest/agent.ts';
import { AgentUnreachable } from '../guest/call.ts';
import type { Vm, VmSpec } from '../vmm/vmm.ts';

const GREETING_DEADLINE_MS = 120_000;
const ATTEMPT_DEADLINE_MS = 3000;
const RETRY_MS = 20;

/** One life of a VM, with its namespace, its folder and the way to its agent. It has no identity of its own. */
export class Machine {
  readonly spec: VmSpec;
  readonly vm: Vm;
  readonly agent: Agent;
  readonly #cleanUp: () => Promise<void>;
  #destroyed: Promise<void> | undefined;

  constructor(spec: VmSpec, vm: Vm, cleanUp: () => Promise<void>) {
    this.spec = spec;
    this.vm = vm;
    this.agent = new Agent(() => spec.namespace.dialAgent());
    this.#cleanUp = cleanUp;
    void vm.ended.then((reason) => this.agent.close(reason));
  }

  get id(): string {
    return this.spec.id;
  }

  /** Lets the guest run, and returns once its agent has set the clock and reseeded. */
  async wake(): Promise<void> {
    await this.vm.thaw();
    const deadline = Date.now() + GREETING_DEADLINE_MS;
    for (;;) {
      try {
        return await this.agent.sync(ATTEMPT_DEADLINE_MS);
      } catch (error) {
        if (!(error instanceof AgentUnreachable) || Date.now() > deadline) throw error;
      }
      const reason = await Promise.race([this.vm.ended, sleep(RETRY_MS)]);
      if (reason) throw new OutkeyError('guest_failure', `The VM did not come up: ${reason}.`, 'Run `outkey doctor`.');
    }
  }

  /** Ends the VM and removes all that it had. Safe to call again. */
  destroy(): Promise<void> {
    this.agent.close('its VM was stopped');
    return (this.#destroyed ??= this.vm.kill().then(this.#cleanUp));
  }
}
