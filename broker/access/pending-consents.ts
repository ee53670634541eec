// The consents that users have been asked for. Each is found by its state, within its tenant, for a short while.
import { hash } from 'node:crypto';
import type { KeyContext } from '../../core/kms/kms.ts';
import { seal } from '../../core/kms/seal.ts';
import { type Keys, unsealOrThrow } from '../secrets/keys.ts';
import { type SecretOwner, storedName } from '../secrets/secret-id.ts';
import { withSubjectLock } from '../secrets/subjects.ts';
import type { BrokerStore, Row } from '../store/tables.ts';

/** A user who clicks again and again has no use for the earlier ones. */
const MAX_PER_SUBJECT = 16;
const BINDING = 'pending consent 1';

export interface PendingConsent<Details> extends SecretOwner {
  readonly state: string;
  /** This is sealed, since it holds the PKCE verifier or the device code. */
  readonly details: Details;
  /** The wait between the device flow's polls. */
  readonly intervalSeconds: number;
  readonly expiresAt: string;
}

type StateId = Pick<PendingConsent<unknown>, 'tenant' | 'state'>;

export class PendingConsents {
  readonly #store: BrokerStore;
  readonly #keys: Keys;

  constructor(store: BrokerStore, keys: Keys) {
    this.#store = store;
    this.#keys = keys;
  }

  async add(pending: PendingConsent<object>): Promise<void> {
    const own = { tenant: pending.tenant, subject: pending.subject ?? '' };
    const named = { ...rowKeyOf(pending), ...own };
    const { key, wrapped } = await this.#keys.generate(contextOf(named));
    await this.#store
      .insertInto('pending_consents')
      .values({
        ...named,
        wrapped_key: wrapped,
        sealed_value: seal(key, BINDING, Buffer.from(JSON.stringify(pending.details))),
        interval_seconds: pending.intervalSeconds,
        poll_at: inSeconds(pending.intervalSeconds),
        expires_at: pending.expiresAt,
      })
      .execute();
    const all = this.#store.selectFrom('pending_consents').select('id');
    const newest = all.where((where) => where.and(own)).orderBy('expires_at', 'desc');
    const query = this.#store.deleteFrom('pending_consents').where((where) => where.and(own));
    await query.where('id', 'not in', newest.limit(MAX_PER_SUBJECT)).where('id', '!=', named.id).execute();
  }

  async find<Details>(id: StateId): Promise<PendingConsent<Details> | undefined> {
    const row = await this.#store
      .selectFrom('pending_consents')
      .selectAll()
      .where((where) => where.and({ ...rowKeyOf(id), is_spent: 0 }))
      .where('expires_at', '>', new Date().toISOString())
      .executeTakeFirst();
    if (!row) return undefined;
    const key = await this.#keys.unwrap(contextOf(row), row.wrapped_key);
    const details = JSON.parse(unsealOrThrow(key, contextOf(row), row.sealed_value, BINDING).toString()) as Details;
    const timing = { intervalSeconds: row.interval_seconds, expiresAt: row.expires_at };
    return { tenant: id.tenant, state: id.state, subject: row.subject || undefined, details, ...timing };
  }

  /** Says whether this caller was the one to use the state up. */
  async spend(id: StateId): Promise<boolean> {
    const { numUpdatedRows } = await this.#store
      .updateTable('pending_consents')
      .set({ is_spent: 1 })
      .where((where) => where.and({ ...rowKeyOf(id), is_spent: 0 }))
      .executeTakeFirstOrThrow();
    return numUpdatedRows === 1n;
  }

  /** Runs `store` unless the subject has been removed since the consent began, and keeps a removal waiting meanwhile. */
  unlessRemoved<Result>(pending: PendingConsent<unknown>, store: () => Promise<Result>): Promise<Result | undefined> {
    return withSubjectLock(this.#store, pending, async () => {
      const query = this.#store.selectFrom('pending_consents').select('id');
      return (await query.where((where) => where.and(rowKeyOf(pending))).executeTakeFirst()) && store();
    });
  }

  /** Says whether a poll is due, and if so keeps every other caller from making it. */
  async claimPoll(pending: PendingConsent<unknown>): Promise<boolean> {
    const { numUpdatedRows } = await this.#store
      .updateTable('pending_consents')
      .set({ poll_at: inSeconds(pending.intervalSeconds) })
      .where((where) => where.and(rowKeyOf(pending)))
      .where('poll_at', '<=', new Date().toISOString())
      .executeTakeFirstOrThrow();
    return numUpdatedRows === 1n;
  }

  async setInterval(id: StateId, seconds: number): Promise<void> {
    const update = this.#store.updateTable('pending_consents');
    await update
      .set({ interval_seconds: seconds, poll_at: inSeconds(seconds) })
      .where((where) => where.and(rowKeyOf(id)))
      .execute();
  }

  async prune(): Promise<void> {
    await this.#store.deleteFrom('pending_consents').where('expires_at', '<=', new Date().toISOString()).execute();
  }
}

/** Only the state's hash is stored, so that a copy of the store cannot finish a consent. */
function rowKeyOf({ tenant, state }: StateId): { tenant: string; id: string } {
  return { tenant, id: hash('sha256', state) };
}

function contextOf({ tenant, id, subject }: Pick<Row<'pending_consents'>, 'tenant' | 'id' | 'subject'>): KeyContext {
  return { tenant, kind: 'consent', id: storedName({ name: id, subject }) };
}

function inSeconds(seconds: number): string {
  return new Date(Date.now() + 1000 * seconds).toISOString();
}
