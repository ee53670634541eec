// Records which folders may be deleted. A folder that the store merely does not know is never deleted.
import type { Kysely } from 'kysely';
import type { Database } from '../../core/database.ts';
import { DAY_MS } from '../../core/units.ts';
import { tablesOf, type ReleasedFolder, type Tables } from './schema.ts';

/** This is long enough for every node to learn of a release. A node that is away for longer keeps its copy. */
const KEPT_MS = 7 * DAY_MS;
const IDS_PER_QUERY = 1000;

/** `tx` must be the transaction that drops the last reference to the folders. */
export async function release(
  tx: Kysely<Tables>,
  ids: readonly string[],
  leftOn: Pick<ReleasedFolder, 'node' | 'sandbox'> = { node: null, sandbox: null },
): Promise<void> {
  const row = { releasedAt: new Date().toISOString(), ...leftOn };
  for (const batch of batchesOf(ids)) {
    await tx
      .insertInto('releasedFolders')
      .values(batch.map((id) => ({ id, ...row })))
      .onConflict((conflict) => conflict.column('id').doUpdateSet(row))
      .execute();
  }
}

export function* batchesOf<Item>(ids: readonly Item[]): Generator<Item[], void> {
  for (let at = 0; at < ids.length; at += IDS_PER_QUERY) yield ids.slice(at, at + IDS_PER_QUERY);
}

export class ReleasedFolders {
  readonly #db: Kysely<Tables>;

  constructor(database: Database) {
    this.#db = tablesOf(database);
  }

  /** Gives the folders among `ids` that may be deleted now. */
  async among(ids: readonly string[]): Promise<Set<string>> {
    const found = new Set<string>();
    for (const batch of batchesOf(ids)) {
      const query = this.#db.selectFrom('releasedFolders').select('id').where('id', 'in', batch);
      for (const { id } of await query.where('node', 'is', null).execute()) found.add(id);
    }
    return found;
  }

  /** Gives the machines that a node still had when its sandboxes were taken from it. */
  leftOn(node: string): Promise<ReleasedFolder[]> {
    return this.#db.selectFrom('releasedFolders').selectAll().where('node', '=', node).execute();
  }

  add(ids: readonly string[], leftOn?: Pick<ReleasedFolder, 'node' | 'sandbox'>): Promise<void> {
    return release(this.#db, ids, leftOn);
  }

  async expire(): Promise<void> {
    const before = new Date(Date.now() - KEPT_MS).toISOString();
    await this.#db.deleteFrom('releasedFolders').where('releasedAt', '<', before).where('node', 'is', null).execute();
  }
}
