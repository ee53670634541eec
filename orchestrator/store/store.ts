import { setTimeout as sleep } from 'node:timers/promises';
import { type Kysely, type RawBuilder, sql } from 'kysely';
import { migrate, type Database } from '../../core/database.ts';
import { codeOf, DatabaseDown } from '../../core/errors.ts';
import { Moved, nameInUse, NoSuchSandbox } from './states.ts';
import { ExpiredSandboxes } from './expired.ts';
import { MIGRATIONS } from './migrations.ts';
import { stepDone } from '../../core/step.ts';
import { batchesOf, release, ReleasedFolders } from './released.ts';
import type { CheckpointRecord, PortRecord, SandboxRecord, SnapshotRecord, Tables, TemplateRecord } from './schema.ts';
import { tablesOf } from './schema.ts';
import { UsageStore } from './usage.ts';

/** These are stored in the same transaction as a change to a sandbox. */
export interface Additions {
  snapshot?: SnapshotRecord;
  checkpoint?: CheckpointRecord;
  /** No record names these machines after the change. */
  released?: readonly string[];
}

/** Identifies a sandbox at the epoch at which its owner holds it. */
export type Claim = Pick<SandboxRecord, 'id' | 'epoch'>;

type Update = Claim & { changes: Partial<SandboxRecord> };

export type SnapshotId = Pick<SnapshotRecord, 'id' | 'tenant'>;

/** A sandbox must match every field that is given. */
export interface Selection extends Partial<Pick<SandboxRecord, 'state'>> {
  name?: string | undefined;
  subject?: string | undefined;
  labels?: Readonly<Record<string, string>> | undefined;
}

export interface Search extends Selection {
  /** Undefined selects every tenant's. */
  tenant: string | undefined;
  /** Selects this owner's sandboxes, and those that have none. */
  owner?: string | undefined;
  idPrefix?: string;
  /** Selects the sandboxes that follow one of these applied policies. */
  policies?: readonly string[] | undefined;
  subjects?: readonly string[] | undefined;
  /** Selects this sandbox and its descendants. */
  family?: string;
  onlyBranches?: boolean;
  after?: Pick<SandboxRecord, 'createdAt' | 'id'> | undefined;
  limit?: number;
}

const RETRY_MS = 500;
const UNIQUE_VIOLATIONS = ['SQLITE_CONSTRAINT_UNIQUE', '23505'];
/** A snapshot is kept for as long as one of these columns names it. */
const ROOTS = [
  ['sandboxes', 'snapshot'],
  ['sandboxes', 'uploaded'],
  ['checkpoints', 'snapshot'],
] as const;

/** The orchestrator's state. Each method is one transaction, which is on disk when the method returns. */
export class Store {
  readonly released: ReleasedFolders;
  readonly expired: ExpiredSandboxes;
  readonly usage: UsageStore;
  readonly #db: Kysely<Tables>;
  readonly #node: string | null;

  private constructor(database: Database, node: string | null) {
    this.released = new ReleasedFolders(database);
    this.expired = new ExpiredSandboxes(database);
    this.usage = new UsageStore(database);
    this.#db = tablesOf(database);
    this.#node = node;
  }

  /** A fleet's `node` owns only its own sandboxes and ports. Without a node, this daemon owns all of them. */
  static async open(database: Database, node: string | null = null): Promise<Store> {
    await migrate(database, 'orchestrator', MIGRATIONS);
    return new Store(database, node);
  }

  /** Gives this node's sandboxes. */
  sandboxes(): Promise<SandboxRecord[]> {
    return this.#db.selectFrom('sandboxes').selectAll().where(this.#isOurs).orderBy('createdAt').execute();
  }

  claims(): Promise<Claim[]> {
    return this.#db.selectFrom('sandboxes').select(['id', 'epoch']).where(this.#isOurs).execute();
  }

  /** Gives this node's sandboxes that are stored as pausing or resuming. */
  intents(): Promise<Claim[]> {
    const ours = this.#db.selectFrom('sandboxes').select(['id', 'epoch']).where(this.#isOurs);
    return ours.where('state', 'in', ['pausing', 'resuming']).execute();
  }

  /** Finds a sandbox, whichever node owns it. */
  sandbox(id: string): Promise<SandboxRecord | undefined> {
    return this.#db.selectFrom('sandboxes').selectAll().where('id', '=', id).executeTakeFirst();
  }

  /** Gives the sandboxes that a call has made, whichever nodes own them. */
  sandboxesOfCall(digest: string): Promise<SandboxRecord[]> {
    return this.#db.selectFrom('sandboxes').selectAll().where('callDigest', '=', digest).orderBy('id').execute();
  }

  /** Searches the sandboxes of all nodes. The oldest comes first. */
  async search(search: Search): Promise<SandboxRecord[]> {
    const { tenant, owner, policies, family, onlyBranches, idPrefix, labels = {}, after, limit = Infinity } = search;
    if (policies?.length === 0) return [];
    let query = this.#db.selectFrom('sandboxes').selectAll();
    if (tenant !== undefined) query = query.where('tenant', '=', tenant);
    if (owner !== undefined) query = query.where((where) => where('owner', '=', owner).or('owner', 'is', null));
    if (policies) query = query.where('policyText', 'is', null).where('policyName', 'in', policies);
    if (search.subjects) query = query.where('subject', 'in', search.subjects);
    if (family) query = query.where((where) => where('id', '=', family).or('ancestors', 'like', `%"${family}"%`));
    if (onlyBranches) query = query.where('parent', 'is not', null);
    if (idPrefix) query = query.where('id', 'like', `${idPrefix}%`);
    for (const column of ['name', 'state', 'subject'] as const)
      if (search[column] !== undefined) query = query.where(column, '=', search[column]);
    // The two databases share no JSON operator and no search function, but both have `replace`.
    for (const label of labelTexts(labels)) query = query.where(sql<boolean>`replace(labels, ${label}, '') <> labels`);
    if (after)
      query = query.where((where) =>
        where(where.refTuple('createdAt', 'id'), '>', where.tuple(after.createdAt, after.id)),
      );
    return (limit === Infinity ? query : query.limit(limit)).orderBy('createdAt').orderBy('id').execute();
  }

  async addSandboxes(records: readonly SandboxRecord[]): Promise<void> {
    const insert = this.#db.insertInto('sandboxes').values(records);
    await insert.execute().catch((error: unknown) => {
      const names = records.flatMap(({ name }) => name ?? []);
      throw names.length > 0 && UNIQUE_VIOLATIONS.includes(codeOf(error) ?? '') ? nameInUse(names.join(' or ')) : error;
    });
    stepDone('store.insert');
  }

  /**
   * Fails, and changes nothing, if one of the sandboxes has a new owner. Callers act on the outcome, for example by
   * deleting a snapshot that was not stored. So if the answer to the commit is lost, this retries until it has one.
   */
  async updateSandboxes(updates: readonly Update[], additions: Additions = {}): Promise<void> {
    for (let isInDoubt = false; ; await sleep(RETRY_MS)) {
      try {
        await this.#db.transaction().execute(async (tx) => {
          await this.#update(tx, updates, additions);
          isInDoubt = true;
        });
        return stepDone('store.update');
      } catch (error) {
        // A hand-over that went through refuses its own repeat.
        if (isInDoubt && error instanceof Moved && updates.every(({ changes }) => changes.epoch !== undefined)) return;
        if (!isInDoubt || !(error instanceof DatabaseDown)) throw error;
      }
    }
  }

  /**
   * Removes a sandbox with its checkpoints and ports. `released` names the folders that only this sandbox may have
   * needed.
   */
  async removeSandbox({ id, epoch }: Claim, released: readonly string[] = []): Promise<void> {
    await this.#db.transaction().execute(async (tx) => {
      await tx
        .deleteFrom('sandboxes')
        .where((where) => where.and({ id, epoch }))
        .execute();
      await release(tx, released);
    });
    stepDone('store.delete');
  }

  /** The oldest checkpoint comes first. */
  checkpoints(sandbox: string): Promise<CheckpointRecord[]> {
    return this.#db.selectFrom('checkpoints').selectAll().where('sandbox', '=', sandbox).orderBy('createdAt').execute();
  }

  findCheckpoint(tenant: string, id: string): Promise<CheckpointRecord | undefined> {
    return this.#db
      .selectFrom('checkpoints')
      .selectAll()
      .where((where) => where.and({ tenant, id }))
      .executeTakeFirst();
  }

  async addCheckpoint(checkpoint: CheckpointRecord): Promise<void> {
    await this.#db.insertInto('checkpoints').values(checkpoint).execute();
  }

  async removeCheckpoints(ids: readonly string[]): Promise<void> {
    if (ids.length > 0) await this.#db.deleteFrom('checkpoints').where('id', 'in', ids).execute();
  }

  /** Gives the snapshots among `ids` that the store has. */
  async snapshotsAmong(ids: readonly string[]): Promise<Set<string>> {
    const found = new Set<string>();
    for (const batch of batchesOf(ids))
      for (const { id } of await this.#db.selectFrom('snapshots').select('id').where('id', 'in', batch).execute())
        found.add(id);
    return found;
  }

  /**
   * Forgets and returns the snapshots that no sandbox or checkpoint needs, as itself or as a layer. `discard` runs in
   * the same transaction.
   */
  async removeUnreachableSnapshots(
    discard?: (tx: Database, gone: SnapshotId[]) => Promise<void>,
  ): Promise<SnapshotId[]> {
    const removed = await this.#db.transaction().execute(async (tx) => {
      let query = tx.deleteFrom('snapshots');
      for (const [table, column] of ROOTS) {
        const needs = sql`select 1 from snapshot_layers layers join ${sql.table(table)} roots
          on roots.${sql.ref(column)} = layers.snapshot where layers.layer = snapshots.id`;
        query = query.where(sql<boolean>`not exists (${needs})`);
      }
      const gone = await query.returning(['id', 'tenant']).execute();
      await release(
        tx,
        gone.map(({ id }) => id),
      );
      await discard?.(tx as unknown as Database, gone);
      return gone;
    });
    stepDone('store.collect');
    return removed;
  }

  /** Gives one tenant's templates, or those of all tenants. */
  templates(tenant?: string): Promise<TemplateRecord[]> {
    const all = this.#db.selectFrom('templates').selectAll();
    return (tenant === undefined ? all : all.where('tenant', '=', tenant)).execute();
  }

  async putTemplate(record: TemplateRecord): Promise<void> {
    await this.#db.transaction().execute(async (tx) => {
      await forgetTemplate(tx, record);
      await tx
        .insertInto('templates')
        .values(record)
        .onConflict((conflict) => conflict.columns(['tenant', 'name']).doUpdateSet(record))
        .execute();
    });
  }

  async shareTemplate({ id }: TemplateRecord, isShared: number): Promise<void> {
    await this.#db.updateTable('templates').set({ isShared }).where('id', '=', id).execute();
  }

  removeTemplate(tenant: string, name: string): Promise<void> {
    return this.#db.transaction().execute((tx) => forgetTemplate(tx, { tenant, name }));
  }

  async hasSandboxOf(template: string): Promise<boolean> {
    const query = this.#db
      .selectFrom('sandboxes')
      .select('id')
      .where('template', '=', template)
      .where(this.#isOurs)
      .limit(1);
    return (await query.executeTakeFirst()) !== undefined;
  }

  ports(): Promise<PortRecord[]> {
    return this.#db.selectFrom('ports').selectAll().where(this.#isOurs).execute();
  }

  /** Gives a sandbox's ports, whichever nodes listen on them. */
  portsOf(sandbox: string): Promise<PortRecord[]> {
    return this.#db.selectFrom('ports').selectAll().where('sandbox', '=', sandbox).execute();
  }

  async putPort(port: Omit<PortRecord, 'node'>): Promise<void> {
    const record = { ...port, node: this.#node };
    await this.#db
      .insertInto('ports')
      .values(record)
      .onConflict((conflict) => conflict.columns(['sandbox', 'port']).doUpdateSet(record))
      .execute();
  }

  async removePort(sandbox: string, port: number): Promise<void> {
    await this.#db
      .deleteFrom('ports')
      .where((where) => where.and({ sandbox, port }))
      .execute();
  }

  /** This is safe to run twice. */
  async #update(tx: Kysely<Tables>, updates: readonly Update[], additions: Additions): Promise<void> {
    const { snapshot, checkpoint, released = [] } = additions;
    if (snapshot) {
      const { layers, ...row } = snapshot;
      await tx
        .insertInto('snapshots')
        .values({ ...row, holder: this.#node })
        .onConflict((conflict) => conflict.doNothing())
        .execute();
      await tx
        .insertInto('snapshotLayers')
        .values(layers.map((layer) => ({ tenant: row.tenant, snapshot: row.id, layer })))
        .onConflict((conflict) => conflict.doNothing())
        .execute();
    }
    for (const { id, epoch, changes } of updates) {
      const query = tx
        .updateTable('sandboxes')
        .set(changes)
        .where((where) => where.and({ id, epoch }));
      if ((await query.executeTakeFirstOrThrow()).numUpdatedRows === 0n)
        throw this.#node === null ? new NoSuchSandbox(id) : new Moved(id);
    }
    await release(tx, released);
    if (checkpoint)
      await tx
        .insertInto('checkpoints')
        .values(checkpoint)
        .onConflict((conflict) => conflict.column('id').doNothing())
        .execute();
  }

  get #isOurs(): RawBuilder<boolean> {
    return this.#node === null ? sql<boolean>`true` : sql<boolean>`node = ${this.#node}`;
  }
}

/** Gives each label as it stands in a record's `labels`. Keys hold no quote, so no other text there looks the same. */
export function labelTexts(labels: Readonly<Record<string, string>>): string[] {
  return Object.entries(labels).map(([key, value]) => `${JSON.stringify(key)}:${JSON.stringify(value)}`);
}

async function forgetTemplate(
  tx: Kysely<Tables>,
  { tenant, name }: Pick<TemplateRecord, 'tenant' | 'name'>,
): Promise<void> {
  const query = tx.deleteFrom('templates').where((where) => where.and({ tenant, name }));
  const gone = await query.returning('id').execute();
  await release(
    tx,
    gone.map(({ id }) => id),
  );
}
