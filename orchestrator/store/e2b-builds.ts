// The builds that were started through E2B's API, with the names and tags that their callers know them by.
import type { Kysely, Updateable } from 'kysely';
import type { Database } from '../../core/database.ts';
import { type E2bBuildRecord, type Tables, tablesOf } from './schema.ts';

/** Clients ask for a failure's reason within moments, and an operator could otherwise fill the table with them. */
const KEPT_FAILURES = 100;

export type BuildChanges = Updateable<Pick<E2bBuildRecord, 'status' | 'tags' | 'reason'>>;
type Holder = Pick<E2bBuildRecord, 'tenant' | 'owner'>;

export class E2bBuildStore {
  readonly #db: Kysely<Tables>;

  constructor(database: Database) {
    this.#db = tablesOf(database);
  }

  /** Gives one caller's builds of a template, the oldest first. A build whose template was removed is left out. */
  ofTemplate({ tenant, owner }: Holder, nameOrId: string): Promise<E2bBuildRecord[]> {
    const kept = this.#db
      .selectFrom('templates')
      .select('name')
      .where((where) => where.and({ tenant, owner }));
    return this.#db
      .selectFrom('templateBuilds')
      .selectAll()
      .where((where) => where.and({ tenant, owner }))
      .where((where) => where('name', '=', nameOrId).or('templateId', '=', nameOrId))
      .where((where) => where('status', '<>', 'ready').or('template', 'in', kept))
      .orderBy('createdAt')
      .execute();
  }

  /** Gives the builds that were under way, or had just lost their last tag, when a daemon stopped. */
  unsettled(): Promise<E2bBuildRecord[]> {
    return this.#db
      .selectFrom('templateBuilds')
      .selectAll()
      .where((where) => where('status', '=', 'building').or(where.and({ status: 'ready', tags: '[]' })))
      .execute();
  }

  /** Also forgets the caller's old failures, and its builds whose templates were removed. */
  async add(record: E2bBuildRecord): Promise<void> {
    const holder = { tenant: record.tenant, owner: record.owner };
    await this.#db.transaction().execute(async (tx) => {
      const kept = tx
        .selectFrom('templates')
        .select('name')
        .where((where) => where.and(holder));
      const failures = tx
        .selectFrom('templateBuilds')
        .select('id')
        .where((where) => where.and({ ...holder, status: 'error' }));
      const own = tx.deleteFrom('templateBuilds').where((where) => where.and(holder));
      await own.where('status', '=', 'ready').where('template', 'not in', kept).execute();
      await own
        .where('status', '=', 'error')
        .where('id', 'not in', failures.orderBy('createdAt', 'desc').limit(KEPT_FAILURES))
        .execute();
      await tx.insertInto('templateBuilds').values(record).execute();
    });
  }

  /** Makes all of the changes, which are by the builds' ids, or none. */
  async update(changes: ReadonlyMap<string, BuildChanges>): Promise<void> {
    await this.#db.transaction().execute(async (tx) => {
      for (const [id, change] of changes)
        await tx.updateTable('templateBuilds').set(change).where('id', '=', id).execute();
    });
  }

  async remove(id: string): Promise<void> {
    await this.#db.deleteFrom('templateBuilds').where('id', '=', id).execute();
  }
}
