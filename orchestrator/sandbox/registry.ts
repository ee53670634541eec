import { EventEmitter } from 'node:events';
import { type Actor, mayActFor, mayUse } from '../../core/actor.ts';
import { OutkeyError } from '../../core/errors.ts';
import type { Ballast } from '../host/ballast.ts';
import type { Visibility } from '../store/expired.ts';
import type { SandboxRecord } from '../store/schema.ts';
import { NoSuchSandbox } from '../store/states.ts';
import { labelTexts, type Search, type Store } from '../store/store.ts';
import { isBuildId } from '../templates/template.ts';
import type { Directory } from './ownership.ts';
import { lineageOf, Sandbox } from './sandbox.ts';
import { OPERATORS, requireRole } from '../auth/roles.ts';

/** Only the host's owner views every tenant, for which `tenant` is undefined. */
export type Viewer = Pick<Search, 'tenant' | 'policies' | 'owner' | 'subjects'>;

interface Events {
  registered: [sandbox: Sandbox];
  /** The sandbox was removed, or has moved to another node. */
  unregistered: [sandbox: Sandbox];
}

/** Gives a sandbox's position in listings. A page's cursor is one, so it holds when that sandbox is gone. */
export function cursorOf({ createdAt, id }: Pick<SandboxRecord, 'createdAt' | 'id'>): string {
  return `${createdAt}_${id}`;
}

/** Whether the caller may know of a sandbox at all. To any other caller, it does not exist. */
export function isVisible(viewer: Viewer, record: Visibility): boolean {
  const isOwn = viewer.owner === undefined || record.owner === null || record.owner === viewer.owner;
  const isInReach = mayUse(viewer, record) && mayActFor(viewer, record.subject);
  return record.tenant === (viewer.tenant ?? record.tenant) && isOwn && isInReach;
}

/** Every sandbox that this node owns. On one machine, that makes it the whole directory. */
export class SandboxRegistry extends EventEmitter<Events> implements Directory {
  readonly #store: Store;
  readonly #ballast: Ballast;
  readonly #limits: { readonly kept: number };
  readonly #byId = new Map<string, Sandbox>();
  /** The keys are a tenant and a name. */
  readonly #byName = new Map<string, Sandbox>();
  /** These are in the order of `cursorOf`. */
  readonly #ordered: Sandbox[] = [];
  readonly #withMachine = new Set<Sandbox>();
  /** These are on their way in, or on their way out with an operation still under way. */
  readonly #inTransit = new Set<string>();

  constructor(store: Store, ballast: Ballast, limits: { readonly kept: number }) {
    super();
    this.#store = store;
    this.#ballast = ballast;
    this.#limits = limits;
  }

  /** Stores new sandboxes, and registers them. */
  async insert(records: readonly SandboxRecord[]): Promise<Sandbox[]> {
    if (this.#byId.size + this.#inTransit.size + records.length > this.#limits.kept) {
      const message = `The host is full: it may keep ${this.#limits.kept} sandboxes, paused ones included.`;
      throw new OutkeyError('at_capacity', message, 'Remove some, or raise capacity.kept.');
    }
    this.#ballast.trim().catch(() => {});
    for (const { id } of records) this.#inTransit.add(id);
    try {
      await this.#store.addSandboxes(records);
      return records.map((record) => this.register(record));
    } finally {
      for (const { id } of records) this.#inTransit.delete(id);
    }
  }

  /** Registers a sandbox if `claim` makes it this node's, unless it is here already or in transit. */
  async claim(id: string, claim: () => Promise<SandboxRecord | undefined>): Promise<Sandbox | undefined> {
    if (this.#byId.has(id) || this.#inTransit.has(id)) return undefined;
    this.#inTransit.add(id);
    try {
      const record = await claim();
      return record && this.register(record);
    } finally {
      this.#inTransit.delete(id);
    }
  }

  /** Takes charge of a sandbox that is in the store. */
  register(record: SandboxRecord): Sandbox {
    const sandbox = new Sandbox(this.#store, record);
    this.#byId.set(record.id, sandbox);
    if (record.name !== null) this.#byName.set(`${record.tenant} ${record.name}`, sandbox);
    this.#ordered.splice(this.#countUpTo(cursorOf(record)), 0, sandbox);
    sandbox.on('machine', () => {
      if (sandbox.machine && this.#byId.get(record.id) === sandbox) this.#withMachine.add(sandbox);
      else this.#withMachine.delete(sandbox);
    });
    sandbox.once('removed', () => this.#unregister(sandbox));
    sandbox.once('moved', () => {
      this.#unregister(sandbox);
      this.#inTransit.add(record.id);
      void sandbox.idle().then(() => this.#inTransit.delete(record.id));
    });
    this.emit('registered', sandbox);
    return sandbox;
  }

  /** Stores the intent to remove a sandbox. This works on a full disk, since removing is how room is made. */
  markDeleting(sandbox: Sandbox): Promise<void> {
    return this.#ballast.makeRoomFor(() => sandbox.advance('delete'));
  }

  /** Deletes a sandbox's record. This works on a full disk too. */
  async delete(sandbox: Sandbox): Promise<void> {
    const released = [sandbox.record.template].filter(isBuildId);
    await this.#ballast.makeRoomFor(() => this.#store.removeSandbox(sandbox.record, released));
    sandbox.markGone('removed');
  }

  /** Sets room aside again for the next removal on a full disk. */
  restoreBallast(): Promise<void> {
    return this.#ballast.trim();
  }

  all(): Sandbox[] {
    return [...this.#ordered];
  }

  /** A host may keep far more paused sandboxes than it runs, so frequent work goes over only these. */
  withMachine(): Sandbox[] {
    return [...this.#withMachine];
  }

  find(id: string): Sandbox | undefined {
    return this.#byId.get(id);
  }

  /** Throws unless this node has the sandbox, and the caller may see it. */
  get(viewer: Viewer, id: string): Sandbox {
    const sandbox = this.#byId.get(id);
    if (!sandbox || !isVisible(viewer, sandbox.record)) throw new NoSuchSandbox(id);
    return sandbox;
  }

  /** Gives a sandbox to act on, which only an operator or an admin may. */
  use(actor: Actor, id: string): Sandbox {
    requireRole(actor, OPERATORS);
    return this.get(actor, id);
  }

  async record(id: string): Promise<SandboxRecord | undefined> {
    return this.#byId.get(id)?.record;
  }

  async search(search: Search): Promise<SandboxRecord[]> {
    const { tenant, name, after, limit = Infinity } = search;
    const matches = matcherOf(search);
    const candidates = name === undefined ? this.#ordered : [this.#byName.get(`${tenant} ${name}`) ?? []].flat();
    const start = after && name === undefined ? this.#countUpTo(cursorOf(after)) : 0;
    const found: SandboxRecord[] = [];
    for (let index = start; index < candidates.length && found.length < limit; index++) {
      const { record } = candidates[index] as Sandbox;
      if (matches(record)) found.push(record);
    }
    return found;
  }

  async describeNode(): Promise<undefined> {}

  async broadcastChange(): Promise<void> {}

  /** Resolves when the operations that were asked for so far are over. */
  async idle(): Promise<void> {
    await Promise.all(this.all().map((sandbox) => sandbox.idle()));
  }

  #unregister(sandbox: Sandbox): void {
    this.#withMachine.delete(sandbox);
    if (this.#byId.get(sandbox.id) !== sandbox) return;
    this.#byId.delete(sandbox.id);
    const key = `${sandbox.record.tenant} ${sandbox.record.name}`;
    if (this.#byName.get(key) === sandbox) this.#byName.delete(key);
    this.#ordered.splice(this.#ordered.indexOf(sandbox), 1);
    this.emit('unregistered', sandbox);
  }

  #countUpTo(cursor: string): number {
    let [low, high] = [0, this.#ordered.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (cursorOf((this.#ordered[middle] as Sandbox).record) > cursor) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}

/** Selects the records that `Store.search` would. */
function matcherOf(search: Search): (record: Readonly<SandboxRecord>) => boolean {
  const { family, onlyBranches, idPrefix = '', state, subject, labels = {} } = search;
  const wanted = labelTexts(labels);
  return (record) =>
    isVisible(search, record) &&
    record.id.startsWith(idPrefix) &&
    (state === undefined || record.state === state) &&
    (subject === undefined || record.subject === subject) &&
    wanted.every((label) => record.labels.includes(label)) &&
    (!family || lineageOf(record).includes(family)) &&
    (!onlyBranches || record.parent !== null);
}
