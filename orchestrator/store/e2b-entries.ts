// The table in which the E2B front end keeps what its API says about a sandbox and Outkey's own does not.
import type { Kysely } from 'kysely';
import { type Database, migrate, statements } from '../../core/database.ts';
import { E2bBuildStore } from './e2b-builds.ts';
import { batchesOf } from './released.ts';

const MIGRATIONS = [
  statements(`create table e2b_entries (
    sandbox text primary key references sandboxes (id) on delete cascade,
    tenant text not null,
    entry text not null)`),
];

interface Row {
  sandbox: string;
  tenant: string;
  /** This is JSON, whose shape is the front end's. */
  entry: string;
}

export class E2bEntryStore {
  readonly builds: E2bBuildStore;
  readonly #db: Kysely<{ e2b_entries: Row }>;

  private constructor(db: Kysely<{ e2b_entries: Row }>, builds: E2bBuildStore) {
    this.#db = db;
    this.builds = builds;
  }

  static async open(database: Database): Promise<E2bEntryStore> {
    return new E2bEntryStore(await migrate(database, 'e2b', MIGRATIONS), new E2bBuildStore(database));
  }

  async read(ids: readonly string[]): Promise<Row[]> {
    const rows: Row[] = [];
    for (const batch of batchesOf(ids))
      rows.push(...(await this.#db.selectFrom('e2b_entries').selectAll().where('sandbox', 'in', batch).execute()));
    return rows;
  }

  async add(rows: readonly Row[]): Promise<void> {
    await this.#db.insertInto('e2b_entries').values(rows).execute();
  }

  async update(sandbox: string, entry: string): Promise<void> {
    await this.#db.updateTable('e2b_entries').set({ entry }).where('sandbox', '=', sandbox).execute();
  }
}
