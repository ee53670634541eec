import { EventEmitter } from 'node:events';
import type { OutkeyError } from '../../core/errors.ts';
import { Queue } from '../../core/queue.ts';
import type { Agent } from '../runtime/guest/agent.ts';
import type { Machine } from '../runtime/machine.ts';
import type { SandboxRecord } from '../store/schema.ts';
import { Moved, NoSuchSandbox } from '../store/states.ts';
import type { Additions, Store } from '../store/store.ts';
import { nextState, type Transition } from './states.ts';

interface Events {
  change: [];
  /** Its VMM ended without being asked to. */
  died: [machine: Machine, reason: string];
  /** It has got or lost a machine. One that it lost has not been ended yet. */
  machine: [];
  removed: [];
  /** Another node owns it now. */
  moved: [];
}

/** An unbroken run of a guest's history. A pause continues it. A rollback, a crash or a removal ends it. */
export interface Timeline {
  endedBy?: OutkeyError;
}

/** A sandbox of this node, or what the store says of another node's. */
export interface HasRecord {
  readonly record: Readonly<SandboxRecord>;
}

type Amendment = Partial<
  Pick<
    SandboxRecord,
    | 'narrowing'
    | 'uploaded'
    | 'state'
    | 'node'
    | 'epoch'
    | 'template'
    | 'notice'
    | 'repository'
    | 'expiresAt'
    | 'holdsWrites'
  >
>;

/** Gives the ids of the sandbox's ancestors, the oldest first, and then its own. */
export function lineageOf({ id, ancestors }: Pick<SandboxRecord, 'id' | 'ancestors'>): string[] {
  return [...(JSON.parse(ancestors) as string[]), id];
}

/** Gives the agent only of a sandbox that runs. */
export function agentOf({ record, machine }: Sandbox): Agent | undefined {
  return record.state === 'running' ? machine?.agent : undefined;
}

/** One of this node's sandboxes: its stored record, its lock, and the machine that it has while it runs. */
export class Sandbox extends EventEmitter<Events> {
  /** Says why the sandbox cannot be used just now. Unlike a notice, this is not stored, and ends with its cause. */
  trouble: string | undefined;
  readonly #store: Pick<Store, 'updateSandboxes'>;
  readonly #lock = new Queue();
  readonly #taintChanges = new Queue();
  #record: SandboxRecord;
  #machine: Machine | undefined;
  #timeline: Timeline = {};
  #pendingNotice: string | undefined;
  #sessions = 0;
  #idleSince = Date.now();
  #usedAt: string | undefined;
  #fate: 'removed' | 'moved' | undefined;

  constructor(store: Pick<Store, 'updateSandboxes'>, record: SandboxRecord) {
    super();
    this.setMaxListeners(0);
    this.#store = store;
    this.#record = record;
    this.#pendingNotice = record.notice ?? undefined;
  }

  get id(): string {
    return this.#record.id;
  }

  get record(): Readonly<SandboxRecord> {
    return this.#record;
  }

  get machine(): Machine | undefined {
    return this.#machine;
  }

  get timeline(): Timeline {
    return this.#timeline;
  }

  get isRemoved(): boolean {
    return this.#fate === 'removed';
  }

  get hasMoved(): boolean {
    return this.#fate === 'moved';
  }

  /** A notice that no command's caller has been shown yet. */
  get pendingNotice(): string | undefined {
    return this.#pendingNotice;
  }

  /** When the guest started, or a caller last worked in it. That is now while one does. */
  get idleSince(): number {
    return this.#sessions > 0 ? Date.now() : this.#idleSince;
  }

  /** When a caller last worked in the guest. It is undefined until this daemon has served one. */
  get usedAt(): string | undefined {
    return this.#sessions > 0 ? new Date().toISOString() : this.#usedAt;
  }

  /** Runs a lifecycle operation after every one that was asked for before it. Those behind a removal fail. */
  withLock<T>(operation: () => Promise<T>, { evenIfDeleting = false } = {}): Promise<T> {
    return this.#lock.run(() => {
      if (this.hasMoved) throw new Moved(this.id);
      if (this.#record.state === 'deleting' && !evenIfDeleting) throw new NoSuchSandbox(this.id);
      return operation();
    });
  }

  /** Resolves when the operations that were asked for so far are over. */
  idle(): Promise<void> {
    return this.#lock.settled();
  }

  advance(transition: Transition, changes: Partial<SandboxRecord> = {}, additions?: Additions): Promise<void> {
    return Sandbox.advanceAll([this], transition, () => changes, additions);
  }

  /** Stores the same transition for several sandboxes in one transaction. */
  static async advanceAll(
    sandboxes: readonly Sandbox[],
    transition: Transition,
    changesOf: (sandbox: Sandbox) => Partial<SandboxRecord>,
    additions?: Additions,
  ): Promise<void> {
    const [first] = sandboxes;
    if (!first) return;
    const updates = sandboxes.map((sandbox) => {
      const { id, epoch, state } = sandbox.#record;
      return { sandbox, id, epoch, changes: { ...changesOf(sandbox), state: nextState(id, state, transition) } };
    });
    const released = updates.flatMap(({ sandbox, changes }) =>
      changes.machine === null ? (sandbox.#record.machine ?? []) : [],
    );
    await first.#store.updateSandboxes(updates, { ...additions, released });
    for (const { sandbox, changes } of updates) sandbox.#apply(changes);
  }

  /** Takes back an intent. This holds even if the disk is too full to store it, since start-up would do the same. */
  async undo(transition: Extract<Transition, `undo ${string}`>): Promise<void> {
    await this.advance(transition).catch(() =>
      this.#apply({ state: nextState(this.id, this.#record.state, transition) }),
    );
  }

  /** Stores a change that is no step of the lifecycle. */
  async amend(changes: Amendment): Promise<void> {
    await this.#store.updateSandboxes([{ ...this.#record, changes }]);
    this.#apply(changes);
  }

  /** This takes no lock, since a request must not wait behind a slow operation. */
  changeTaints(change: (stored: string) => string): Promise<void> {
    return this.#taintChanges.run(async () => {
      const changes = { taints: change(this.#record.taints) };
      if (changes.taints === this.#record.taints) return;
      await this.#store.updateSandboxes([{ ...this.#record, changes }]);
      this.#apply(changes);
    });
  }

  setMachine(machine: Machine | undefined): void {
    if (machine && machine !== this.#machine)
      void machine.instance.ended.then((reason) => this.#machine === machine && this.emit('died', machine, reason));
    this.#machine = machine;
    this.#idleSince = Date.now();
    this.emit('machine');
  }

  endTimeline(reason: OutkeyError): void {
    this.#timeline.endedBy = reason;
    this.#timeline = {};
    this.emit('change');
  }

  /** Keeps the sandbox from going idle until the result is called. */
  beginUse(): () => void {
    this.#sessions++;
    return () => {
      this.#sessions--;
      this.#usedAt = new Date().toISOString();
      this.#idleSince = Date.now();
    };
  }

  takePendingNotice(): string | undefined {
    const notice = this.#pendingNotice;
    this.#pendingNotice = undefined;
    return notice;
  }

  /** The sandbox is no longer this node's. */
  markGone(fate: 'removed' | 'moved'): void {
    this.#fate = fate;
    this.emit(fate);
  }

  #apply(update: Partial<SandboxRecord>): void {
    this.#record = { ...this.#record, ...update };
    if (update.machine === null) this.trouble = undefined;
    if ('notice' in update) this.#pendingNotice = update.notice ?? undefined;
    this.emit('change');
  }
}
