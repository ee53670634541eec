import { randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { OutkeyError } from '../../core/errors.ts';
import { bindingOf, type KeyContext, type Kms } from '../../core/kms/kms.ts';
import { KEY_BYTES, seal, unseal } from '../../core/kms/seal.ts';
import type { Row, Store } from './tables.ts';

/** With a worker's lease on top, a revoked KMS key stops being of use within a minute. */
const TENANT_KEY_TTL_MS = 55_000;

/** The KMS wraps one key for each tenant, which wraps one key for each thing stored. */
export class Keys {
  readonly #store: Store;
  readonly #kms: Kms;
  readonly #tenantKeys = new LRUCache<string, Buffer>({
    max: 1000,
    ttl: TENANT_KEY_TTL_MS,
    ttlAutopurge: true,
    ignoreFetchAbort: true,
    fetchMethod: (tenant) => this.#loadTenantKey(tenant),
  });

  constructor(store: Store, kms: Kms) {
    this.#store = store;
    this.#kms = kms;
  }

  async generate(context: KeyContext): Promise<{ key: Buffer; wrapped: Buffer }> {
    const key = randomBytes(KEY_BYTES);
    return { key, wrapped: seal(await this.#tenantKeys.forceFetch(context.tenant), bindingOf(context), key) };
  }

  async unwrap(context: KeyContext, wrapped: Buffer): Promise<Buffer> {
    return unsealOrThrow(await this.#tenantKeys.forceFetch(context.tenant), context, wrapped);
  }

  async #loadTenantKey(tenant: string): Promise<Buffer> {
    const context = { tenant, kind: 'tenant', id: '1' };
    const query = this.#store.selectFrom('tenant_keys').selectAll().where('tenant', '=', tenant);
    let row: Row<'tenant_keys'> | undefined = await query.executeTakeFirst();
    if (!row) {
      const wrapped = await this.#kms.wrap(context, randomBytes(KEY_BYTES));
      await this.#store
        .insertInto('tenant_keys')
        .values({ tenant, provider: this.#kms.provider, wrapped_key: wrapped })
        .onConflict((conflict) => conflict.doNothing())
        .execute();
      // Another process may have been first.
      row = await query.executeTakeFirstOrThrow();
    }
    if (row.provider !== this.#kms.provider) {
      throw new OutkeyError(
        'kms_unavailable',
        `This home's keys are wrapped by the ${row.provider} KMS, but config.yaml names the ${this.#kms.provider} one.`,
        'Restore the kms section of config.yaml, or start a new home.',
      );
    }
    return this.#kms.unwrap(context, row.wrapped_key);
  }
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
