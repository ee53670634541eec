import { randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { OutkeyError } from '../../core/errors.ts';
import { bindingOf, type KeyContext, type Kms } from '../../core/kms/kms.ts';
import { KEY_BYTES, seal, unseal } from '../../core/kms/seal.ts';
import type { BrokerStore, Row } from '../store/tables.ts';

/** With a worker's lease on top, a revoked KMS key stops being of use within a minute. */
const TENANT_KEY_TTL_MS = 55_000;

const HOW_TO_MOVE = 'To change keys, name the old one as previousKms and run `outkey key rotate`.';

/** The KMS wraps one key for each tenant, which wraps one key for each thing stored. */
export class Keys {
  readonly #store: BrokerStore;
  readonly #kms: Kms;
  readonly #previous: Kms | undefined;
  readonly #tenantKeys = new LRUCache<string, Buffer>({
    max: 1000,
    ttl: TENANT_KEY_TTL_MS,
    ttlAutopurge: true,
    ignoreFetchAbort: true,
    fetchMethod: (tenant) => this.#loadTenantKey(tenant),
  });

  constructor(store: BrokerStore, kms: Kms, previous?: Kms) {
    this.#store = store;
    this.#previous = previous;
    this.#kms = kms;
  }

  async generate(context: KeyContext): Promise<{ key: Buffer; wrapped: Buffer }> {
    const key = randomBytes(KEY_BYTES);
    return { key, wrapped: seal(await this.#tenantKeys.forceFetch(context.tenant), bindingOf(context), key) };
  }

  async unwrap(context: KeyContext, wrapped: Buffer): Promise<Buffer> {
    return unsealOrThrow(await this.#tenantKeys.forceFetch(context.tenant), context, wrapped);
  }

  /** Drops this process's copy of a tenant's key. Other processes' copies expire within a minute. */
  forget(tenant: string): void {
    this.#tenantKeys.delete(tenant);
  }

  /** Makes the local key that `kms` names, for a rotation to move to. Returns false if that KMS keeps its own keys. */
  createKmsKey(): boolean {
    this.#kms.createKey?.();
    return this.#kms.createKey !== undefined;
  }

  /** Wraps each tenant's key under the KMS key as it is now, and says how many. Nothing that they protect changes. */
  async rewrap(store = this.#store): Promise<number> {
    const rows = await store.selectFrom('tenant_keys').selectAll().execute();
    for (const row of rows) {
      const key = await this.#open(row);
      const wrapped = await this.#kms.wrap(contextOf(row.tenant), key);
      // Permission to encrypt without permission to decrypt would otherwise lose everything.
      await this.#kms.unwrap(contextOf(row.tenant), wrapped);
      const changes = { provider: this.#kms.provider, wrapped_key: wrapped };
      await store.updateTable('tenant_keys').set(changes).where('tenant', '=', row.tenant).execute();
    }
    return rows.length;
  }

  async #loadTenantKey(tenant: string): Promise<Buffer> {
    const query = this.#store.selectFrom('tenant_keys').selectAll().where('tenant', '=', tenant);
    let row: Row<'tenant_keys'> | undefined = await query.executeTakeFirst();
    if (!row) {
      await this.#requireOneKey();
      const wrapped = await this.#kms.wrap(contextOf(tenant), randomBytes(KEY_BYTES));
      await this.#store
        .insertInto('tenant_keys')
        .values({ tenant, provider: this.#kms.provider, wrapped_key: wrapped })
        .onConflict((conflict) => conflict.doNothing())
        .execute();
      // Another process may have been first.
      row = await query.executeTakeFirstOrThrow();
    }
    return this.#open(row);
  }

  /** A key file is made only for an empty store. Any other store must already be encrypted under that key. */
  async #requireOneKey(): Promise<void> {
    const other = await this.#store.selectFrom('tenant_keys').selectAll().limit(1).executeTakeFirst();
    if (!other) this.#kms.createKey?.();
    // A remote KMS may rightly refuse one tenant's key and serve another's.
    else if (this.#kms.createKey || other.provider !== this.#kms.provider) await this.#open(other);
  }

  async #open({ tenant, provider, wrapped_key }: Row<'tenant_keys'>): Promise<Buffer> {
    const [first, second] = [this.#kms, this.#previous].filter((kms) => kms?.provider === provider);
    if (!first) {
      const message = `This data directory's keys are wrapped by the ${provider} KMS, but config.yaml names the ${this.#kms.provider} one.`;
      throw new OutkeyError('kms_unavailable', message, `Restore the kms section of config.yaml. ${HOW_TO_MOVE}`);
    }
    return first.unwrap(contextOf(tenant), wrapped_key).catch((error: unknown) => {
      // The present key's failure is the one to report.
      if (second) return second.unwrap(contextOf(tenant), wrapped_key).catch(() => Promise.reject(error));
      throw error instanceof OutkeyError
        ? new OutkeyError(error.code, error.message, `${error.fix} ${HOW_TO_MOVE}`, { cause: error })
        : error;
    });
  }
}

function contextOf(tenant: string): KeyContext {
  return { tenant, kind: 'tenant', id: '1' };
}

export function unsealOrThrow(key: Buffer, context: KeyContext, sealed: Buffer, binding = bindingOf(context)): Buffer {
  const plaintext = unseal(key, binding, sealed);
  if (plaintext) return plaintext;
  throw new OutkeyError(
    'corrupt_data',
    `The stored ${context.kind} ${context.id} does not decrypt: it was changed, or belongs elsewhere.`,
    'Restore it from a backup, or remove it and create it again.',
  );
}
