import type { Kysely, SelectQueryBuilder } from 'kysely';
import type { Database } from '../../core/database.ts';
import { YEAR_SECONDS } from '../../core/tenant.ts';
import { batchesOf } from './released.ts';
import { type ReplyRecord, type Tables, tablesOf, type TokenRecord, type TokenTrace } from './schema.ts';

const TRACE = ['id', 'tenant', 'name', 'createdBy', 'expiresAt'] as const;
const TENANT_TABLES = [
  'apiTokens',
  'pastTokens',
  'apiReplies',
  'expiredSandboxes',
  'templateSizes',
  'templateBuilds',
] as const;

/** Stores the API's tokens, and the replies that are kept for idempotent calls. Only `traces` returns an expired row. */
export class AccessStore {
  readonly #db: Kysely<Tables>;

  constructor(database: Database) {
    this.#db = tablesOf(database);
  }

  token(id: string): Promise<TokenRecord | undefined> {
    return this.#db
      .selectFrom('apiTokens')
      .selectAll()
      .where('id', '=', id)
      .where('expiresAt', '>', now())
      .executeTakeFirst();
  }

  tokens(tenant: string): Promise<TokenRecord[]> {
    return this.#db
      .selectFrom('apiTokens')
      .selectAll()
      .where('tenant', '=', tenant)
      .where('expiresAt', '>', now())
      .orderBy('expiresAt')
      .execute();
  }

  async addToken(record: TokenRecord): Promise<void> {
    await this.#retireTokens('expiresAt', '<=', now());
    await this.#db.insertInto('apiTokens').values(record).execute();
  }

  async confirmToken(id: string): Promise<void> {
    await this.#db.updateTable('apiTokens').set({ isSuspended: 0 }).where('id', '=', id).execute();
  }

  removeToken(id: string): Promise<void> {
    return this.#retireTokens('id', '=', id);
  }

  /** Finds tokens by their ids or their issuers, whether or not they still stand. */
  async traces(column: 'id' | 'createdBy', values: readonly string[]): Promise<TokenTrace[]> {
    const found: TokenTrace[] = [];
    for (const batch of batchesOf(values)) {
      const from = (table: 'apiTokens' | 'pastTokens'): SelectQueryBuilder<Tables, typeof table, TokenTrace> =>
        this.#db.selectFrom(table).select(TRACE).where(column, 'in', batch);
      found.push(...(await from('apiTokens').unionAll(from('pastTokens')).execute()));
    }
    return found;
  }

  async removeTenant(tenant: string): Promise<void> {
    for (const table of TENANT_TABLES) await this.#db.deleteFrom(table).where('tenant', '=', tenant).execute();
  }

  reply(key: string): Promise<ReplyRecord | undefined> {
    return this.#db
      .selectFrom('apiReplies')
      .selectAll()
      .where('key', '=', key)
      .where('expiresAt', '>', now())
      .executeTakeFirst();
  }

  async addReply(record: ReplyRecord): Promise<void> {
    await this.#db.transaction().execute(async (tx) => {
      await tx.deleteFrom('apiReplies').where('expiresAt', '<=', now()).execute();
      await tx.insertInto('apiReplies').values(record).execute();
    });
  }

  async #retireTokens(column: 'id' | 'expiresAt', comparison: '=' | '<=', value: string): Promise<void> {
    await this.#db.transaction().execute(async (tx) => {
      const gone = await tx.deleteFrom('apiTokens').where(column, comparison, value).returning(TRACE).execute();
      if (gone.length === 0) return;
      for (const batch of batchesOf(gone)) await tx.insertInto('pastTokens').values(batch).execute();
      // No token that issued one of these can stand any more.
      const longAgo = new Date(Date.now() - 1000 * YEAR_SECONDS).toISOString();
      await tx.deleteFrom('pastTokens').where('expiresAt', '<', longAgo).execute();
    });
  }
}

function now(): string {
  return new Date().toISOString();
}
