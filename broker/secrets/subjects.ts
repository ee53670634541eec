// The secrets of all subjects together: pages of them, and the removal of one subject's.
import { sql } from 'kysely';
import { withLock } from '../store/locks.ts';
import type { BrokerStore } from '../store/tables.ts';
import { parseStoredName, type SecretOwner, storedName } from './secret-id.ts';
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

  /**
   * Destroys a subject's secrets, with their earlier values, minted tokens and unfinished consents. Gives the secrets'
   * names, or undefined if the subject had nothing.
   */
  erase(tenant: string, subject: string): Promise<string[] | undefined> {
    return withSubjectLock(this.#store, { tenant, subject }, () => this.#erase({ tenant, subject }));
  }

  #erase(own: { tenant: string; subject: string }): Promise<string[] | undefined> {
    const { tenant } = own;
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
      const deletions = [
        tx.deleteFrom('retired_secrets').where('tenant', '=', tenant).where('name', 'in', names),
        tx.deleteFrom('tokens').where((where) => where.and(own)),
        tx.deleteFrom('pending_consents').where((where) => where.and(own)),
      ];
      let rows = BigInt(erased.length);
      for (const deletion of deletions) rows += (await deletion.executeTakeFirstOrThrow()).numDeletedRows;
      return rows > 0n ? erased.map((row) => parseStoredName(row.name).name).sort() : undefined;
    });
  }
}

/** Keeps a subject's removal and the storing of its consent apart. No secret's name has a space. */
export function withSubjectLock<Result>(
  store: BrokerStore,
  { tenant, subject }: SecretOwner,
  work: () => Promise<Result>,
): Promise<Result> {
  return withLock(store, { tenant, name: storedName({ name: 'the subject', subject }) }, work);
}
