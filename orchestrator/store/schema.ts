import { CamelCasePlugin, type Kysely } from 'kysely';
import { migrate, type Database, type Migration } from '../../core/database.ts';
import type { State } from '../sandbox/states.ts';

export interface SandboxRecord {
  id: string;
  tenant: string;
  /** The host that runs it. */
  node: string;
  /** Rises each time the sandbox gets a VM. */
  epoch: number;
  state: State;
  createdAt: string;
  createdBy: string;
  /** 1 if it lasts only as long as its creator's connection. */
  ephemeral: number;
  policyName: string;
  /** The policy as it was at creation, or null to follow the one applied under `policyName`. */
  policyText: string | null;
  template: string;
  machine: string | null;
}

export type Tables = Kysely<{ sandboxes: SandboxRecord }>;

const MIGRATIONS: Migration[] = [
  async (db) => {
    await db.schema
      .createTable('sandboxes')
      .addColumn('id', 'text', (column) => column.primaryKey())
      .addColumn('tenant', 'text', (column) => column.notNull())
      .addColumn('node', 'text', (column) => column.notNull())
      .addColumn('epoch', 'integer', (column) => column.notNull())
      .addColumn('state', 'text', (column) => column.notNull())
      .addColumn('created_at', 'text', (column) => column.notNull())
      .addColumn('created_by', 'text', (column) => column.notNull())
      .addColumn('ephemeral', 'integer', (column) => column.notNull())
      .addColumn('policy_name', 'text', (column) => column.notNull())
      .addColumn('policy_text', 'text')
      .addColumn('template', 'text', (column) => column.notNull())
      .addColumn('machine', 'text')
      .execute();
  },
];

export async function openTables(database: Database): Promise<Tables> {
  const tables: Tables = await migrate(database, 'orchestrator', MIGRATIONS);
  return tables.withPlugin(new CamelCasePlugin());
}
