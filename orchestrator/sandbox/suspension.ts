// Stops the guests of a suspended tenant. One that cannot be paused is frozen, so that it does not keep its CPU.
import type { Machine } from '../runtime/machine.ts';
import type { Needs } from './deps.ts';
import type { LockedSandbox } from './locked.ts';
import type { Sandbox } from './sandbox.ts';

const FROZEN = 'It is frozen, since its tenant is suspended and its pause failed. The daemon keeps trying.';

/** The caller of each method holds the sandbox's lock. */
export class Suspensions {
  readonly #deps: Needs<'tenancy'>;
  readonly #frozen = new WeakSet<Machine>();

  constructor(deps: Needs<'tenancy'>) {
    this.#deps = deps;
  }

  async pause(sandbox: Sandbox, locked: LockedSandbox): Promise<void> {
    try {
      await locked.pause({ cause: 'suspension' });
    } catch (error) {
      const { machine } = sandbox;
      if (machine) {
        this.#frozen.add(machine);
        sandbox.trouble ??= FROZEN;
        await machine.instance.freeze();
      }
      throw error;
    }
  }

  isDueToThaw({ machine, record }: Sandbox): boolean {
    return machine !== undefined && this.#frozen.has(machine) && !this.#deps.tenancy.isSuspended(record.tenant);
  }

  async thaw(sandbox: Sandbox): Promise<void> {
    const { machine } = sandbox;
    if (!machine) return;
    await machine.resumeCpus();
    this.#frozen.delete(machine);
    if (sandbox.trouble === FROZEN) sandbox.trouble = undefined;
  }
}
