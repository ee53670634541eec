// What E2B's API says about a sandbox that Outkey's own does not.
import type { Kysely } from 'kysely';
import { type Database, migrate, statements } from '../../core/database.ts';
import type { Actor } from '../sandbox/actor.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import type { Sandboxes } from '../sandbox/sandboxes.ts';
import { noSuchSandbox } from '../sandbox/states.ts';

const MIGRATIONS = [
  statements(`create table e2b_entries (
    sandbox text primary key references sandboxes (id) on delete cascade,
    tenant text not null,
    entry text not null)`),
];

interface Tables {
  e2b_entries: { sandbox: string; tenant: string; entry: string };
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
  /** Only a running sandbox has one. */
  deadline: { at: number; action: Entry['onTimeout'] } | null;
  /** It was paused without its memory. */
  reboots: boolean;
  /** The hosts that its network options have narrowed it to. */
  hosts: string[] | null;
  /** The API tokens that last got an access token for it. */
  holders: string[];
}

/** The sandboxes that were made through this API. It shows no others. */
export class Entries {
  readonly sandboxes: Sandboxes;
  readonly #db: Kysely<Tables>;
  readonly #entries = new WeakMap<Sandbox, Entry>();

  private constructor(sandboxes: Sandboxes, db: Kysely<Tables>) {
    this.sandboxes = sandboxes;
    this.#db = db;
  }

  static async open(sandboxes: Sandboxes, database: Database): Promise<Entries> {
    const db = await migrate<Tables>(database, 'e2b', MIGRATIONS);
    const rows = await db.selectFrom('e2b_entries').selectAll().execute();
    const stored = new Map(rows.map(({ sandbox, entry }) => [sandbox, entry]));
    const entries = new Entries(sandboxes, db);
    for (const sandbox of sandboxes.all()) {
      const entry = stored.get(sandbox.id);
      if (entry) entries.#entries.set(sandbox, JSON.parse(entry) as Entry);
    }
    return entries;
  }

  has(sandbox: Sandbox, kind?: Entry['kind']): boolean {
    const entry = this.#entries.get(sandbox);
    return entry !== undefined && entry.kind === (kind ?? entry.kind) && sandbox.record.state !== 'deleting';
  }

  of(sandbox: Sandbox): Readonly<Entry> {
    const entry = this.#entries.get(sandbox);
    if (!entry) throw noSuchSandbox(sandbox.id);
    return entry;
  }

  /** Every tenant's, unless there is an actor. */
  list(kind: Entry['kind'], actor?: Actor): Sandbox[] {
    return (actor ? this.sandboxes.list(actor) : this.sandboxes.all()).filter((sandbox) => this.has(sandbox, kind));
  }

  get(actor: Actor, id: string): Sandbox {
    const sandbox = this.sandboxes.get(actor, id);
    if (!this.has(sandbox, 'sandbox')) throw noSuchSandbox(id);
    return sandbox;
  }

  /** All or none. */
  async add(sandboxes: readonly Sandbox[], entry: Entry): Promise<void> {
    const text = JSON.stringify(entry);
    const rows = sandboxes.map(({ id, record }) => ({ sandbox: id, tenant: record.tenant, entry: text }));
    await this.#db.insertInto('e2b_entries').values(rows).execute();
    for (const sandbox of sandboxes) this.#entries.set(sandbox, entry);
  }

  /** The caller holds the sandbox's turn. */
  async change(sandbox: Sandbox, changes: Partial<Entry>): Promise<void> {
    const entry = { ...this.of(sandbox), ...changes };
    await this.#db
      .updateTable('e2b_entries')
      .set({ entry: JSON.stringify(entry) })
      .where('sandbox', '=', sandbox.id)
      .execute();
    this.#entries.set(sandbox, entry);
  }
}

export function isPaused({ record }: Sandbox): boolean {
  return record.state === 'paused' || record.state === 'pausing';
}
