import { randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { KeyContext, Kms } from '../../core/kms/kms.ts';
import { KEY_BYTES, seal } from '../../core/kms/seal.ts';
import type { Identity } from '../tls/certificates.ts';
import { type Keys, unsealOrThrow } from './keys.ts';
import type { Row, Store } from './tables.ts';

const RENEW_BEFORE_MS = 6 * 86_400_000;
const RECHECK_MS = 60_000;

type CaRow = Row<'certificate_authorities'>;

/**
 * Each tenant's root, whose key only the KMS opens, and its intermediate, whose key a local file opens.
 * During a KMS outage the broker can thus still finish a handshake and tell the guest what is wrong.
 */
export class CertificateAuthorities {
  readonly #store: Store;
  readonly #keys: Keys;
  readonly #local: Kms;
  readonly #issuers = new LRUCache<string, Identity>({
    max: 1000,
    ttl: RECHECK_MS,
    ignoreFetchAbort: true,
    fetchMethod: (tenant) => this.#currentIssuer(tenant),
  });

  constructor(store: Store, keys: Keys, local: Kms) {
    this.#store = store;
    this.#keys = keys;
    this.#local = local;
  }

  async rootCertificate(tenant: string): Promise<string> {
    const root = await this.#find(tenant, 'root');
    if (root) return root.certificate;
    await this.issuer(tenant);
    return (await this.#root(tenant)).certificate;
  }

  /** The intermediate that signs leaves. The first call for a tenant creates its root too. */
  issuer(tenant: string): Promise<Identity> {
    return this.#issuers.forceFetch(tenant);
  }

  async #currentIssuer(tenant: string): Promise<Identity> {
    const stored = await this.#storedIssuer(tenant);
    const remainingMs = (stored?.expiresAt ?? 0) - Date.now();
    if (stored && remainingMs > RENEW_BEFORE_MS) return stored;
    try {
      return await this.#renewIssuer(tenant);
    } catch (error) {
      if (stored && remainingMs > RECHECK_MS) return stored;
      throw error;
    }
  }

  /** One that cannot be opened, as after a move to another machine, is simply replaced. */
  async #storedIssuer(tenant: string): Promise<Identity | undefined> {
    const row = await this.#find(tenant, 'intermediate');
    const key = row && (await this.#local.unwrap(contextOf(row), row.wrapped_key).catch(() => undefined));
    return row && key && identityOf(row, key);
  }

  async #renewIssuer(tenant: string): Promise<Identity> {
    const { createIntermediate } = await import('../tls/certificates.ts');
    const root = await this.#root(tenant);
    const issuer = await createIntermediate(
      identityOf(root, await this.#keys.unwrap(contextOf(root), root.wrapped_key)),
    );
    const id = { tenant, role: 'intermediate' } as const;
    const key = randomBytes(KEY_BYTES);
    const row = { ...id, ...columnsOf(issuer, key), wrapped_key: await this.#local.wrap(contextOf(id), key) };
    await this.#store
      .insertInto('certificate_authorities')
      .values(row)
      .onConflict((conflict) => conflict.columns(['tenant', 'role']).doUpdateSet(row))
      .execute();
    return issuer;
  }

  async #root(tenant: string): Promise<CaRow> {
    const existing = await this.#find(tenant, 'root');
    if (existing) return existing;
    const { createRoot } = await import('../tls/certificates.ts');
    const id = { tenant, role: 'root' } as const;
    const { key, wrapped } = await this.#keys.generate(contextOf(id));
    await this.#store
      .insertInto('certificate_authorities')
      .values({ ...id, ...columnsOf(await createRoot('Outkey root'), key), wrapped_key: wrapped })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
    // Another process may have been first.
    return this.#root(tenant);
  }

  #find(tenant: string, role: CaRow['role']): Promise<CaRow | undefined> {
    const query = this.#store.selectFrom('certificate_authorities').selectAll();
    return query.where((where) => where.and({ tenant, role })).executeTakeFirst();
  }
}

function contextOf({ tenant, role }: Pick<CaRow, 'tenant' | 'role'>): KeyContext {
  return { tenant, kind: 'ca', id: role };
}

function columnsOf(identity: Identity, key: Buffer): Pick<CaRow, 'certificate' | 'sealed_private_key' | 'expires_at'> {
  return {
    certificate: identity.cert,
    sealed_private_key: seal(key, identity.cert, Buffer.from(identity.key)),
    expires_at: new Date(identity.expiresAt).toISOString(),
  };
}

function identityOf(row: CaRow, key: Buffer): Identity {
  const privateKey = unsealOrThrow(key, contextOf(row), row.sealed_private_key, row.certificate);
  return { cert: row.certificate, key: privateKey.toString(), expiresAt: Date.parse(row.expires_at) };
}
