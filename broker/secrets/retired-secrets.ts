// Earlier values of secrets. An earlier value is often still valid after a rotation, so replies are searched for it for
// a while.
import { hash, randomUUID } from 'node:crypto';
import type { SelectQueryBuilder } from 'kysely';
import { LRUCache } from 'lru-cache';
import { codeOf } from '../../core/errors.ts';
import { groupBy } from '../../core/group.ts';
import type { KeyContext } from '../../core/kms/kms.ts';
import { seal } from '../../core/kms/seal.ts';
import { Secret } from '../../core/secret.ts';
import { DAY_MS } from '../../core/units.ts';
import type { BrokerStore, Row, Tables } from '../store/tables.ts';
import { type Keys, unsealOrThrow } from './keys.ts';
import { parseStoredName, rowKeyOf, type SecretId, type SecretOwner } from './secret-id.ts';

const RETIRED_MS = 7 * DAY_MS;
export const MAX_RETIRED = 8;

type Sealed = Omit<Row<'retired_secrets'>, 'expires_at'>;

export class RetiredSecrets {
  readonly #store: BrokerStore;
  readonly #keys: Keys;
  /** The value that each source last gave this process, sealed. It is not stored while it is the current value. */
  readonly #lastRead = new LRUCache<string, { digest: string; sealed: Sealed }>({ max: 10_000 });

  constructor(store: BrokerStore, keys: Keys) {
    this.#store = store;
    this.#keys = keys;
  }

  /** Takes a value as it was sealed, and so needs no KMS. The oldest values beyond `MAX_RETIRED` go. */
  async add(sealed: Sealed): Promise<void> {
    const expiry = { expires_at: new Date(Date.now() + RETIRED_MS).toISOString() };
    await this.#store
      .insertInto('retired_secrets')
      .values({ ...sealed, ...expiry })
      .onConflict((conflict) => conflict.columns(['tenant', 'name', 'key_id']).doUpdateSet(expiry))
      .execute();
    const { tenant, name } = sealed;
    const beyond = (await this.#rows({ tenant, name })).slice(MAX_RETIRED);
    for (const { key_id } of beyond) {
      const query = this.#store.deleteFrom('retired_secrets');
      await query.where((where) => where.and({ tenant, name, key_id })).execute();
    }
    await this.prune();
  }

  /** Takes the value that a secret's source has now, if any, and retires what the source gave before. */
  async noteSourced(id: SecretId, value: Secret | undefined): Promise<void> {
    const key = JSON.stringify(rowKeyOf(id));
    const last = this.#lastRead.get(key);
    const digest = value && hash('sha256', value.reveal());
    if (last?.digest === digest) return;
    // Every process that read the source sees the change, and one copy is enough.
    if (last && !(await this.list(id)).some((each) => hash('sha256', each.reveal()) === last.digest))
      await this.add(last.sealed);
    if (value && digest) this.#lastRead.set(key, { digest, sealed: await this.#seal(id, value) });
    else this.#lastRead.delete(key);
  }

  /** Returns a secret's earlier values, the newest first. */
  async list(id: SecretId): Promise<Secret[]> {
    const values: Secret[] = [];
    for (const row of await this.#rows(rowKeyOf(id))) {
      try {
        const key = await this.#keys.unwrap(contextOf(row), row.wrapped_key);
        values.push(new Secret(unsealOrThrow(key, contextOf(row), row.sealed_value, row.binding).toString()));
      } catch (error) {
        // Removing a damaged secret is the way to repair it, so its remains must not stop the next value.
        if (codeOf(error) !== 'corrupt_data') throw error;
      }
    }
    return values;
  }

  /** Says which values each of an owner's names has, without opening any. */
  async keyIds({ tenant, subject = '' }: SecretOwner): Promise<[name: string, keyIds: string[]][]> {
    const names = this.#store
      .selectFrom('secrets')
      .select('name')
      .where((where) => where.and({ tenant, subject }));
    const rows = await this.#unexpired().where('tenant', '=', tenant).where('name', 'in', names).execute();
    const byName = groupBy(rows, (row) => parseStoredName(row.name).name);
    return [...byName].map(([name, its]) => [name, its.map(({ key_id }) => key_id)]);
  }

  async prune(): Promise<void> {
    await this.#store.deleteFrom('retired_secrets').where('expires_at', '<=', new Date().toISOString()).execute();
  }

  #rows(key: Pick<Sealed, 'tenant' | 'name'>): Promise<Row<'retired_secrets'>[]> {
    return this.#unexpired()
      .where((where) => where.and(key))
      .execute();
  }

  #unexpired(): SelectQueryBuilder<Tables, 'retired_secrets', Row<'retired_secrets'>> {
    const all = this.#store.selectFrom('retired_secrets').selectAll();
    return all.where('expires_at', '>', new Date().toISOString()).orderBy('expires_at', 'desc');
  }

  async #seal(id: SecretId, value: Secret): Promise<Sealed> {
    const named = { ...rowKeyOf(id), key_id: randomUUID(), binding: '' };
    const { key, wrapped } = await this.#keys.generate(contextOf(named));
    return { ...named, wrapped_key: wrapped, sealed_value: seal(key, named.binding, Buffer.from(value.reveal())) };
  }
}

/** This is the context of a stored version too, whose `key_id` is its number. */
function contextOf({ tenant, name, key_id }: Pick<Sealed, 'tenant' | 'name' | 'key_id'>): KeyContext {
  return { tenant, kind: 'secret', id: `${name}@${key_id}` };
}
