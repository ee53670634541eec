import type { Kysely } from 'kysely';
import type { Database } from '../../core/database.ts';
import { type ReplyRecord, type Tables, tablesOf, type TokenRecord } from './schema.ts';

/** Stores the API's tokens, and the replies that are kept for idempotent calls. An expired row is never returned. */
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
    await this.#db.deleteFrom('apiTokens').where('expiresAt', '<=', now()).execute();
    await this.#db.insertInto('apiTokens').values(record).execute();
  }

  async confirmToken(id: string): Promise<void> {
    await this.#db.updateTable('apiTokens').set({ isSuspended: 0 }).where('id', '=', id).execute();
  }

  async removeToken(id: string): Promise<void> {
    await this.#db.deleteFrom('apiTokens').where('id', '=', id).execute();
  }

  async removeTenant(tenant: string): Promise<void> {
    for (const table of ['apiTokens', 'apiReplies', 'expiredSandboxes'] as const)
      await this.#db.deleteFrom(table).where('tenant', '=', tenant).execute();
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
}

function now(): string {
  return new Date().toISOString();
}
