// The secrets of all subjects together: pages of them, and the removal of one subject's.
import { sql } from 'kysely';
import type { BrokerStore } from '../store/tables.ts';
import { parseStoredName } from './secret-id.ts';
import { EMPTY_COLUMNS, infoOf, type SecretInfo } from './secret-rows.ts';

export interface Paging {
  /** The `next` of the page before. */
  readonly after?: string | undefined;
  readonly limit: number;
}

export interface SubjectSummary {
  readonly subject: string;
  readonly secrets: number;
  readonly lapsed: number;
}

export class Subjects {
  readonly #store: BrokerStore;

  constructor(store: BrokerStore) {
    this.#store = store;
  }

  /** Lists the subjects that have a secret. A page's cursor is its last subject. */
  async page(tenant: string, { after = '', limit }: Paging): Promise<SubjectSummary[]> {
    const rows = await this.#store
      .selectFrom('secrets')
      .select(({ fn }) => ['subject', fn.countAll().as('secrets'), fn.count('lapse').as('lapsed')])
      .where('tenant', '=', tenant)
      .where('subject', '>', after)
      .where('sealed_value', 'is not', null)
      .groupBy('subject')
      .orderBy('subject')
      .limit(limit)
      .execute();
    return rows.map(({ subject, secrets, lapsed }) => ({ subject, secrets: Number(secrets), lapsed: Number(lapsed) }));
  }

  /** Lists secrets by subject. A page's cursor is the `storedName` of its last. */
  async secrets(
    tenant: string,
    { after = '', limit, onlyLapsed }: Paging & { onlyLapsed: boolean },
  ): Promise<SecretInfo[]> {
    const { subject = '' } = parseStoredName(after);
    const rows = await this.#store
      .selectFrom('secrets')
      .selectAll()
      .where('tenant', '=', tenant)
      .where(({ eb, refTuple, tuple }) =>
        subject === '' ? eb('subject', '>', '') : eb(refTuple('subject', 'name'), '>', tuple(subject, after)),
      )
      .where(sql.ref(onlyLapsed ? 'lapse' : 'sealed_value'), 'is not', null)
      .orderBy('subject')
      .orderBy('name')
      .limit(limit)
      .execute();
    return rows.map(infoOf);
  }

  /** Destroys a subject's secrets, with their earlier values, minted tokens and open consents. Gives their names. */
  erase(tenant: string, subject: string): Promise<string[]> {
    const own = { tenant, subject };
    return this.#store.transaction().execute(async (tx) => {
      const erased = await tx
        .updateTable('secrets')
        .set({ ...EMPTY_COLUMNS, updated_at: new Date().toISOString() })
        .where((where) => where.and(own))
        .where('sealed_value', 'is not', null)
        .returning('name')
        .execute();
      const names = tx
        .selectFrom('secrets')
        .select('name')
        .where((where) => where.and(own));
      await tx.deleteFrom('retired_secrets').where('tenant', '=', tenant).where('name', 'in', names).execute();
      for (const table of ['tokens', 'pending_consents'] as const)
        await tx.deleteFrom(table).where('tenant', '=', tenant).where('subject', '=', subject).execute();
      return erased.map((row) => parseStoredName(row.name).name).sort();
    });
  }
}
