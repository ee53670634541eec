// What E2B's API says about a sandbox that Outkey's own does not.
import type { Actor } from '../../../core/actor.ts';
import type { SandboxInfo } from '../../sandbox/lookup.ts';
import type { SandboxService } from '../../sandbox/service.ts';
import type { E2bEntryStore } from '../../store/e2b-entries.ts';
import type { SandboxRecord } from '../../store/schema.ts';
import { NoSuchSandbox } from '../../store/states.ts';
import { Catalog } from './builds/catalog.ts';

/** This comes before the caller's name, in the audit log and in `createdBy`. */
export const ACTOR_PREFIX = 'e2b:';

/** How requests reach the sandbox's ports. What the creator did not say is left out. */
export interface Traffic {
  allowPublic?: boolean;
  /** This replaces a request's Host, with `${PORT}` filled in. */
  maskRequestHost?: string;
  /** These ports of the guest speak TLS. */
  httpsPorts?: number[];
}

export interface Entry {
  /** A snapshot is a paused branch that is never resumed, so that it outlives the sandbox that it was taken of. */
  kind: 'sandbox' | 'snapshot';
  /** The template of a sandbox, or the name of a snapshot. */
  name: string | null;
  metadata: Record<string, string>;
  timeoutSeconds: number;
  onTimeout: 'kill' | 'pause';
  keepMemory: boolean;
  autoResume: boolean;
  /** A pause through this API clears the deadline. */
  deadline: { at: number; action: Entry['onTimeout'] } | null;
  /** The sandbox was paused without its memory. */
  reboots: boolean;
  /** The sandbox's network options have narrowed it to these hosts. */
  hosts: string[] | null;
  /** The entries of earlier releases have none. */
  traffic?: Traffic;
  /** The template's build ended as this user. */
  user?: string | undefined;
  /** These API tokens last got an access token for the sandbox. */
  holders: string[];
}

export interface E2bSandbox extends SandboxInfo {
  readonly id: string;
  readonly entry: Readonly<Entry>;
}

type Known = Pick<SandboxRecord, 'id' | 'createdBy'>;

/** Tracks the sandboxes that were made through E2B's API, which shows no others. */
export class Entries {
  readonly sandboxes: SandboxService;
  /** These are the templates that were built through E2B's API. */
  readonly catalog: Catalog;
  /** This aborts when the daemon stops serving E2B's API. */
  readonly stopping = new AbortController();
  readonly #store: E2bEntryStore;
  /** These are the entries of this node's sandboxes, which no other node changes. */
  readonly #own = new Map<string, Entry>();

  private constructor(sandboxes: SandboxService, store: E2bEntryStore) {
    this.sandboxes = sandboxes;
    this.catalog = new Catalog(store.builds, sandboxes.templates);
    this.#store = store;
    sandboxes.node.on('unregistered', ({ id }) => this.#own.delete(id));
    sandboxes.node.wakeOnlyIf((id) => {
      const entry = this.#own.get(id);
      return !entry || wakesOnCall(entry);
    });
  }

  static async open(sandboxes: SandboxService, store: E2bEntryStore): Promise<Entries> {
    const entries = new Entries(sandboxes, store);
    await entries.load(sandboxes.node.records());
    await entries.catalog.recover();
    return entries;
  }

  /** Gives the entries that these sandboxes have, by id, and remembers those of this node. */
  async load(records: readonly Known[]): Promise<Map<string, Entry>> {
    const unknown = records.filter(({ id, createdBy }) => createdBy.startsWith(ACTOR_PREFIX) && !this.#own.has(id));
    // A sandbox that changes hands meanwhile may have been changed by its other owner after this was read.
    const epochs = new Map(unknown.map(({ id }) => [id, this.sandboxes.node.record(id)?.epoch]));
    const found = new Map<string, Entry>();
    for (const { sandbox: id, entry } of await this.#store.read([...epochs.keys()])) {
      found.set(id, JSON.parse(entry) as Entry);
      const epoch = this.sandboxes.node.record(id)?.epoch;
      if (epoch !== undefined && epoch === epochs.get(id) && !this.#own.has(id))
        this.#own.set(id, found.get(id) as Entry);
    }
    for (const { id } of records) if (this.#own.has(id)) found.set(id, this.#own.get(id) as Entry);
    return found;
  }

  /** Gives the entry of one of this node's sandboxes, if it has been loaded. */
  find(id: string): Readonly<Entry> | undefined {
    return this.#own.get(id);
  }

  of(id: string): Readonly<Entry> {
    const entry = this.#own.get(id);
    if (!entry) throw new NoSuchSandbox(id);
    return entry;
  }

  async list(kind: Entry['kind'], actor: Actor): Promise<E2bSandbox[]> {
    // Snapshots are looked for at every create, and are all branches.
    return this.#withEntries(kind, await this.sandboxes.list(actor, { onlyBranches: kind === 'snapshot' }));
  }

  async get(actor: Actor, id: string): Promise<E2bSandbox> {
    const [sandbox] = await this.#withEntries('sandbox', [await this.sandboxes.get(actor, id)]);
    if (!sandbox) throw new NoSuchSandbox(id);
    return sandbox;
  }

  async madeBy(actor: Actor, digest: string | undefined): Promise<E2bSandbox | undefined> {
    return (await this.#withEntries('sandbox', await this.sandboxes.madeBy(actor, digest)))[0];
  }

  /** Gives all of the sandboxes this entry, or none of them. */
  async add(made: readonly SandboxInfo[], entry: Entry): Promise<E2bSandbox[]> {
    const text = JSON.stringify(entry);
    await this.#store.add(made.map(({ record }) => ({ sandbox: record.id, tenant: record.tenant, entry: text })));
    for (const { record } of made) if (this.sandboxes.node.record(record.id)) this.#own.set(record.id, entry);
    return made.map((info) => ({ ...info, id: info.record.id, entry }));
  }

  /** The caller holds the sandbox's lock. */
  async change(id: string, changes: Partial<Entry>): Promise<void> {
    const entry = { ...this.of(id), ...changes };
    await this.#store.update(id, JSON.stringify(entry));
    if (this.#own.has(id)) this.#own.set(id, entry);
  }

  async #withEntries(kind: Entry['kind'], infos: readonly SandboxInfo[]): Promise<E2bSandbox[]> {
    const entries = await this.load(infos.map(({ record }) => record));
    return infos.flatMap((info) => {
      const { id, state } = info.record;
      const entry = entries.get(id);
      return entry?.kind === kind && state !== 'deleting' ? { ...info, id, entry } : [];
    });
  }
}

export function isPaused({ state }: Pick<SandboxRecord, 'state'>): boolean {
  return state === 'paused' || state === 'pausing';
}

export function answersCalls(record: Pick<SandboxRecord, 'state'>, entry: Entry): boolean {
  return !isPaused(record) || wakesOnCall(entry);
}

/** A sandbox that still has its deadline was not paused through this API. */
function wakesOnCall({ kind, deadline, autoResume, reboots }: Entry): boolean {
  return kind === 'sandbox' && (deadline !== null || (autoResume && !reboots));
}
