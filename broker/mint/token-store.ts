import type { KeyContext } from '../../core/kms/kms.ts';
import { seal } from '../../core/kms/seal.ts';
import { Secret } from '../../core/secret.ts';
import { type Keys, unsealOrThrow } from '../secrets/keys.ts';
import { type SecretOwner, storedName } from '../secrets/secret-id.ts';
import type { BrokerStore, Row } from '../store/tables.ts';

export interface TokenId extends SecretOwner {
  /** The credential's source. */
  readonly source: string;
}

type RowKey = Pick<Row<'tokens'>, 'tenant' | 'source'>;

export interface StoredToken {
  readonly value: Secret;
  /** Earlier tokens, which may still be valid. The newest comes first. */
  readonly retired: readonly Pick<StoredToken, 'value' | 'expiresAt'>[];
  /** The versions of the secrets that bought the token. The token is not used once they have changed. */
  readonly versions: string;
  readonly mintedAt: number;
  readonly renewAt: number;
  readonly expiresAt: number;
}

/** The first release reads and writes only `retired`, which is the newest of `earlier`. */
interface Sealed extends Omit<StoredToken, 'value' | 'retired'> {
  readonly value: string;
  readonly retired: string | undefined;
  readonly earlier?: readonly { value: string; expiresAt: number }[];
}

/** Minted tokens are kept encrypted in the store, so that processes share them and a restart needs no new ones. */
export class TokenStore {
  readonly #store: BrokerStore;
  readonly #keys: Keys;

  constructor(store: BrokerStore, keys: Keys) {
    this.#store = store;
    this.#keys = keys;
  }

  async read(tokenId: TokenId): Promise<StoredToken | undefined> {
    const id = rowKeyOf(tokenId);
    const query = this.#store.selectFrom('tokens').selectAll();
    const row = await query.where((where) => where.and(id)).executeTakeFirst();
    if (!row) return undefined;
    const key = await this.#keys.unwrap(contextOf(id), row.wrapped_key);
    const token = JSON.parse(unsealOrThrow(key, contextOf(id), row.sealed_value, id.source).toString()) as Sealed;
    const earlier = token.earlier ?? (token.retired ? [{ value: token.retired, expiresAt: token.expiresAt }] : []);
    const { versions, mintedAt, renewAt, expiresAt } = token;
    const retired = earlier.map((each) => ({ ...each, value: new Secret(each.value) }));
    return { value: new Secret(token.value), retired, versions, mintedAt, renewAt, expiresAt };
  }

  async write(tokenId: TokenId, token: StoredToken): Promise<void> {
    const id = rowKeyOf(tokenId);
    const { key, wrapped } = await this.#keys.generate(contextOf(id));
    const earlier = token.retired.map((each) => ({ ...each, value: each.value.reveal() }));
    const plain: Sealed = { ...token, value: token.value.reveal(), retired: earlier[0]?.value, earlier };
    const columns = {
      wrapped_key: wrapped,
      sealed_value: seal(key, id.source, Buffer.from(JSON.stringify(plain))),
      expires_at: new Date(token.expiresAt).toISOString(),
    };
    await this.#store.deleteFrom('tokens').where('expires_at', '<', new Date().toISOString()).execute();
    await this.#store
      .insertInto('tokens')
      .values({ ...id, subject: tokenId.subject ?? '', ...columns })
      .onConflict((conflict) => conflict.columns(['tenant', 'source']).doUpdateSet(columns))
      .execute();
  }

  async remove(tokenId: TokenId): Promise<void> {
    const query = this.#store.deleteFrom('tokens');
    await query.where((where) => where.and(rowKeyOf(tokenId))).execute();
  }
}

function rowKeyOf({ tenant, source, subject }: TokenId): RowKey {
  return { tenant, source: storedName({ name: source, subject }) };
}

function contextOf({ tenant, source }: RowKey): KeyContext {
  return { tenant, kind: 'token', id: source };
}
