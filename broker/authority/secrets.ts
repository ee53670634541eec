import { OutkeyError } from '../../core/errors.ts';
import type { KeyContext } from '../../core/kms/kms.ts';
import { seal } from '../../core/kms/seal.ts';
import { Secret } from '../../core/secret.ts';
import { createPlaceholder, hasShapeOf } from '../credentials/placeholder.ts';
import { type Keys, unsealOrThrow } from './keys.ts';
import { checkSecretName, parseSealedHosts, parseSecretValue } from './secret-input.ts';
import type { Row, Store } from './tables.ts';

/** What is known of a secret without the KMS. */
export interface SecretInfo {
  readonly name: string;
  readonly version: number;
  /** The host patterns that it may be sent to. Empty leaves that to the policy. */
  readonly hosts: readonly string[];
  readonly placeholder: string;
  readonly updatedAt: string;
}

export interface OpenSecret extends SecretInfo {
  readonly value: Secret;
}

export class Secrets {
  readonly #store: Store;
  readonly #keys: Keys;
  readonly #prepareTenant: (tenant: string) => Promise<unknown>;

  constructor(store: Store, keys: Keys, prepareTenant: (tenant: string) => Promise<unknown>) {
    this.#store = store;
    this.#keys = keys;
    this.#prepareTenant = prepareTenant;
  }

  /** Stores a new version. It keeps the placeholder, and the sealed hosts unless `hosts` names others. */
  async set(tenant: string, name: string, given: Secret, hosts: readonly string[] = []): Promise<SecretInfo> {
    checkSecretName(name);
    const value = parseSecretValue(given);
    const named = parseSealedHosts(hosts);
    await this.#prepareTenant(tenant);
    for (;;) {
      const row = await this.#nextVersion({ tenant, name }, await this.#find(tenant, name), value, named);
      const { numInsertedOrUpdatedRows } = await this.#store
        .insertInto('secrets')
        .values(row)
        .onConflict((conflict) =>
          conflict
            .columns(['tenant', 'name'])
            .doUpdateSet(row)
            .where('secrets.version', '=', row.version - 1),
        )
        .executeTakeFirstOrThrow();
      // The version is part of the seal, so a writer that lost a race seals again.
      if (numInsertedOrUpdatedRows === 1n) return infoOf(row);
    }
  }

  /** Stores a new version only while `ifVersion` is the present one. Undefined if it was set or removed meanwhile. */
  async replace(tenant: string, name: string, given: Secret, ifVersion: number): Promise<SecretInfo | undefined> {
    const value = parseSecretValue(given);
    const previous = await this.#find(tenant, name);
    if (!previous?.sealed_value || previous.version !== ifVersion) return undefined;
    const row = await this.#nextVersion({ tenant, name }, previous, value, []);
    const { numUpdatedRows } = await this.#store
      .updateTable('secrets')
      .set(row)
      .where((where) => where.and({ tenant, name, version: ifVersion }))
      // A removal leaves the version as it was.
      .where('sealed_value', 'is not', null)
      .executeTakeFirstOrThrow();
    return numUpdatedRows === 1n ? infoOf(row) : undefined;
  }

  async list(tenant: string): Promise<SecretInfo[]> {
    const live = this.#store.selectFrom('secrets').where('tenant', '=', tenant).where('sealed_value', 'is not', null);
    return (await live.selectAll().orderBy('name').execute()).map(infoOf);
  }

  async remove(tenant: string, name: string): Promise<void> {
    const { numUpdatedRows } = await this.#store
      .updateTable('secrets')
      .set({ wrapped_key: null, sealed_value: null, hosts: '[]', updated_at: new Date().toISOString() })
      .where((where) => where.and({ tenant, name }))
      .where('sealed_value', 'is not', null)
      .executeTakeFirstOrThrow();
    if (numUpdatedRows === 0n) {
      throw new OutkeyError('not_found', `There is no secret "${name}".`, 'See the names with `outkey secret list`.');
    }
  }

  /** Those of removed secrets are included, since running guests still hold them. */
  async placeholders(tenant: string): Promise<string[]> {
    const rows = await this.#store.selectFrom('secrets').select('placeholder').where('tenant', '=', tenant).execute();
    return rows.map(({ placeholder }) => placeholder);
  }

  async open(tenant: string, name: string): Promise<OpenSecret | undefined> {
    const row = await this.#find(tenant, name);
    return row && this.#decrypt(row);
  }

  #find(tenant: string, name: string): Promise<Row<'secrets'> | undefined> {
    const query = this.#store.selectFrom('secrets').selectAll();
    return query.where((where) => where.and({ tenant, name })).executeTakeFirst();
  }

  async #decrypt(row: Row<'secrets'>): Promise<OpenSecret | undefined> {
    if (!row.wrapped_key || !row.sealed_value) return undefined;
    const context = contextOf(row);
    const key = await this.#keys.unwrap(context, row.wrapped_key);
    return { ...infoOf(row), value: new Secret(unsealOrThrow(key, context, row.sealed_value, row.hosts).toString()) };
  }

  async #nextVersion(
    id: Pick<Row<'secrets'>, 'tenant' | 'name'>,
    previous: Row<'secrets'> | undefined,
    value: Secret,
    named: readonly string[],
  ): Promise<Row<'secrets'>> {
    // Hosts are inherited through the seal, so that an edit of the row is not carried into the next version.
    const inherited = named.length === 0 && previous ? (await this.#decrypt(previous))?.hosts : undefined;
    const hosts = JSON.stringify(inherited ?? named);
    const version = (previous?.version ?? 0) + 1;
    const keepsPlaceholder = previous && (previous.sealed_value || hasShapeOf(previous.placeholder, value));
    const { key, wrapped } = await this.#keys.generate(contextOf({ ...id, version }));
    return {
      ...id,
      version,
      hosts,
      placeholder: keepsPlaceholder ? previous.placeholder : createPlaceholder(value),
      wrapped_key: wrapped,
      sealed_value: seal(key, hosts, Buffer.from(value.reveal())),
      updated_at: new Date().toISOString(),
    };
  }
}

function contextOf({ tenant, name, version }: Pick<Row<'secrets'>, 'tenant' | 'name' | 'version'>): KeyContext {
  return { tenant, kind: 'secret', id: `${name}@${version}` };
}

function infoOf({ name, version, hosts, placeholder, updated_at }: Row<'secrets'>): SecretInfo {
  return { name, version, hosts: JSON.parse(hosts) as string[], placeholder, updatedAt: updated_at };
}
