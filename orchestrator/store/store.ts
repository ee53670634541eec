import type { Database } from '../../core/database.ts';
import { openTables, type SandboxRecord, type Tables } from './schema.ts';

/** The orchestrator's state. Each method is one transaction, and is on disk when it returns. */
export class Store {
  readonly #tables: Tables;

  private constructor(tables: Tables) {
    this.#tables = tables;
  }

  static async open(database: Database): Promise<Store> {
    return new Store(await openTables(database));
  }

  sandboxes(): Promise<SandboxRecord[]> {
    return this.#tables.selectFrom('sandboxes').selectAll().orderBy('createdAt').execute();
  }

  async addSandbox(record: SandboxRecord): Promise<void> {
    await this.#tables.insertInto('sandboxes').values(record).execute();
  }

  async updateSandbox(id: string, changes: Partial<SandboxRecord>): Promise<void> {
    await this.#tables.updateTable('sandboxes').set(changes).where('id', '=', id).execute();
  }

  async removeSandbox(id: string): Promise<void> {
    await this.#tables.deleteFrom('sandboxes').where('id', '=', id).execute();
  }
}
