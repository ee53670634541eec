// Remembers the sandboxes whose lifetime has ended, so that a later caller learns why one is gone.
import type { Kysely } from 'kysely';
import type { Database } from '../../core/database.ts';
import { DAY_MS } from '../../core/units.ts';
import { type SandboxRecord, type Tables, tablesOf } from './schema.ts';

const KEPT_MS = 7 * DAY_MS;

/** These fields decide who may see a sandbox. */
export type Visibility = Pick<SandboxRecord, 'tenant' | 'owner' | 'subject' | 'policyName' | 'policyText'>;

export class ExpiredSandboxes {
  readonly #db: Kysely<Tables>;

  constructor(database: Database) {
    this.#db = tablesOf(database);
  }

  async add(
    { id, tenant, name, owner, subject, policyName, policyText }: SandboxRecord,
    expiresAt: string,
  ): Promise<void> {
    // It only matters whether there was a text.
    const viewers = JSON.stringify({
      tenant,
      owner,
      subject,
      policyName,
      policyText: policyText && '',
    } satisfies Visibility);
    const insert = this.#db.insertInto('expiredSandboxes').values({ id, tenant, name, viewers, expiresAt });
    await insert.onConflict((conflict) => conflict.doNothing()).execute();
  }

  /** Finds the latest with this id or name. */
  async find(tenant: string, reference: string): Promise<(Visibility & { expiresAt: string }) | undefined> {
    const row = await this.#db
      .selectFrom('expiredSandboxes')
      .selectAll()
      .where('tenant', '=', tenant)
      .where((where) => where('id', '=', reference).or('name', '=', reference))
      .orderBy('expiresAt', 'desc')
      .executeTakeFirst();
    return row && { ...(JSON.parse(row.viewers) as Visibility), expiresAt: row.expiresAt };
  }

  async prune(): Promise<void> {
    const before = new Date(Date.now() - KEPT_MS).toISOString();
    await this.#db.deleteFrom('expiredSandboxes').where('expiresAt', '<', before).execute();
  }
}
