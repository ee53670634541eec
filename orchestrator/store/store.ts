import { CamelCasePlugin, type Kysely } from 'kysely';
import { migrate, type Database } from '../../core/database.ts';
import { MIGRATIONS } from './migrations.ts';
import type { CheckpointRecord, PortRecord, SandboxRecord, SnapshotRecord, Tables, TemplateRecord } from './schema.ts';

/** What comes into being together with a change to a sandbox. */
export interface Additions {
  snapshot?: SnapshotRecord;
  checkpoint?: CheckpointRecord;
}

/** The orchestrator's state. Each method is one transaction, and is on disk when it returns. */
export class Store {
  readonly #db: Kysely<Tables>;

  private constructor(db: Kysely<Tables>) {
    this.#db = db;
  }

  static async open(database: Database): Promise<Store> {
    const db = await migrate<Tables>(database, 'orchestrator', MIGRATIONS);
    return new Store(db.withPlugin(new CamelCasePlugin()));
  }

  sandboxes(): Promise<SandboxRecord[]> {
    return this.#db.selectFrom('sandboxes').selectAll().orderBy('createdAt').execute();
  }

  async addSandboxes(records: readonly SandboxRecord[]): Promise<void> {
    await this.#db.insertInto('sandboxes').values(records).execute();
  }

  async updateSandboxes(
    updates: readonly { id: string; changes: Partial<SandboxRecord> }[],
    { snapshot, checkpoint }: Additions = {},
  ): Promise<void> {
    await this.#db.transaction().execute(async (tx) => {
      if (snapshot) {
        const { layers, ...row } = snapshot;
        await tx.insertInto('snapshots').values(row).execute();
        await tx
          .insertInto('snapshotLayers')
          .values(layers.map((layer) => ({ tenant: row.tenant, snapshot: row.id, layer })))
          .execute();
      }
      if (checkpoint) await tx.insertInto('checkpoints').values(checkpoint).execute();
      for (const { id, changes } of updates) {
        await tx.updateTable('sandboxes').set(changes).where('id', '=', id).execute();
      }
    });
  }

  /** Its checkpoints and ports go with it. */
  async removeSandbox(id: string): Promise<void> {
    await this.#db.deleteFrom('sandboxes').where('id', '=', id).execute();
  }

  /** The oldest first. */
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

  async snapshotIds(): Promise<string[]> {
    return (await this.#db.selectFrom('snapshots').select('id').execute()).map(({ id }) => id);
  }

  /** Forgets and returns the snapshots that no sandbox or checkpoint needs, as itself or as a layer. */
  removeUnreachableSnapshots(): Promise<Pick<SnapshotRecord, 'id' | 'tenant'>[]> {
    const roots = this.#db
      .selectFrom('sandboxes')
      .select('snapshot')
      .union(this.#db.selectFrom('checkpoints').select('snapshot'));
    const needed = this.#db
      .selectFrom('snapshotLayers')
      .select('layer')
      .where('snapshot', 'in', roots.$castTo<{ snapshot: string }>());
    return this.#db.deleteFrom('snapshots').where('id', 'not in', needed).returning(['id', 'tenant']).execute();
  }

  templates(): Promise<TemplateRecord[]> {
    return this.#db.selectFrom('templates').selectAll().execute();
  }

  async putTemplate(record: TemplateRecord): Promise<void> {
    await this.#db
      .insertInto('templates')
      .values(record)
      .onConflict((conflict) => conflict.columns(['tenant', 'name']).doUpdateSet(record))
      .execute();
  }

  async removeTemplate(tenant: string, name: string): Promise<void> {
    await this.#db
      .deleteFrom('templates')
      .where((where) => where.and({ tenant, name }))
      .execute();
  }

  async hasSandboxOf(template: string): Promise<boolean> {
    const query = this.#db.selectFrom('sandboxes').select('id').where('template', '=', template).limit(1);
    return (await query.executeTakeFirst()) !== undefined;
  }

  ports(): Promise<PortRecord[]> {
    return this.#db.selectFrom('ports').selectAll().execute();
  }

  async putPort(record: PortRecord): Promise<void> {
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
}
