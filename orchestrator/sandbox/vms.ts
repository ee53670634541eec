// Gives sandboxes their machines, and takes them away.
import { availableParallelism } from 'node:os';
import type { OutkeyError } from '../../core/errors.ts';
import type { Drafts } from '../host/drafts.ts';
import { Machine } from '../runtime/machine.ts';
import type { WarmPool } from '../runtime/pool.ts';
import type { Runtime, StartingPoint, TemplateFiles } from '../runtime/runtime.ts';
import { Moved } from '../store/states.ts';
import type { Templates } from '../templates/templates.ts';
import type { Capacity } from './capacity.ts';
import type { SandboxNetwork } from './network.ts';
import type { Ownership } from './ownership.ts';
import { Sandbox } from './sandbox.ts';

/** More at once would only make each guest's first reply slower. */
const STARTS_AT_ONCE = availableParallelism() * 2;

interface Deps {
  runtime: Runtime;
  pool: WarmPool;
  capacity: Capacity;
  ownership: Ownership;
  network: SandboxNetwork;
  templates: Pick<Templates, 'get'>;
  drafts: Drafts;
}

export class SandboxVms {
  readonly runtime: Runtime;
  readonly pool: WarmPool;
  readonly capacity: Capacity;
  readonly ownership: Ownership;
  readonly #deps: Deps;

  constructor(deps: Deps) {
    this.runtime = deps.runtime;
    this.pool = deps.pool;
    this.capacity = deps.capacity;
    this.ownership = deps.ownership;
    this.#deps = deps;
  }

  async launch(template: TemplateFiles, start: StartingPoint): Promise<Machine> {
    return new Machine(
      await this.runtime.launch(template, start),
      start.from === 'snapshot' ? start.files.id : undefined,
    );
  }

  /**
   * This is the last step of a create, a branch, a resume and a rollback. All of the sandboxes come to be running in one
   * transaction, so that a crash leaves none half made. The caller holds their locks, and capacity for them. After a
   * failure their machines are gone again.
   */
  async start(
    sandboxes: readonly Sandbox[],
    launch: () => Promise<Machine>,
    prepare?: (sandbox: Sandbox) => Promise<void>,
  ): Promise<void> {
    const waiting = [...sandboxes];
    const failures: unknown[] = [];
    const work = async (): Promise<void> => {
      for (let next = waiting.shift(); next && failures.length === 0; next = waiting.shift()) {
        const machine = await launch();
        await this.connect(next, machine);
        await machine.wake(next.record.maxProcesses);
        await prepare?.(next);
      }
    };
    await Promise.all(
      Array.from({ length: STARTS_AT_ONCE }, () => work().catch((error: unknown) => failures.push(error))),
    );
    try {
      if (failures.length > 0) throw failures[0];
      await Sandbox.advanceAll(sandboxes, 'start', ({ machine }) => ({ machine: machine?.id }));
    } catch (error) {
      await Promise.allSettled(sandboxes.map((sandbox) => this.disconnect(sandbox)));
      throw error;
    }
    for (const { record } of sandboxes) if (record.machine) this.#deps.drafts.remove(record.machine);
  }

  /** Gives a machine the sandbox's identity. After a failure it can be tried again. */
  async connect(sandbox: Sandbox, machine: Machine): Promise<void> {
    const { network, templates } = this.#deps;
    sandbox.setMachine(machine);
    if (network.isAttached(sandbox)) return network.reloadPolicy(sandbox);
    if (!this.ownership.isHeld) await machine.hold('lease');
    if (this.capacity.freezesGuests) await machine.hold('disk');
    const { tenant, trustedRoot: root } = await templates.get(sandbox.record.template);
    await network.attach(sandbox, machine, { tenant, root });
  }

  /** Ends the sandbox's machine, if it has one. Calls to its agent fail with `reason`. */
  async disconnect(sandbox: Sandbox, reason?: OutkeyError, { keepDisk = false } = {}): Promise<void> {
    const { machine } = sandbox;
    sandbox.setMachine(undefined);
    await Promise.all([
      this.#deps.network.detach(sandbox),
      keepDisk ? machine?.halt(reason) : machine?.destroy(reason),
    ]);
  }

  /** Gives back the capacity that was held for a sandbox, unless it has come to run. */
  releaseIfStopped(sandbox: Sandbox): void {
    if (!sandbox.machine) this.capacity.release(sandbox.id);
  }

  /** Gives up a sandbox that another node owns. This takes no lock, since nothing may go on running here meanwhile. */
  async relinquish(sandbox: Sandbox): Promise<void> {
    if (sandbox.hasMoved) return;
    const reason = new Moved(sandbox.id);
    sandbox.markGone('moved');
    sandbox.endTimeline(reason);
    // A machine that the record names has files that no snapshot has, so its disk is kept to be rescued.
    const { machine } = sandbox.record;
    await this.disconnect(sandbox, reason, { keepDisk: machine !== null });
    if (machine !== null) await this.runtime.kill(machine);
    this.capacity.release(sandbox.id);
  }
}
