import type { SelectQueryBuilder } from 'kysely';
import { OutkeyError } from '../../core/errors.ts';
import type { Secret } from '../../core/secret.ts';
import type { RequireUpgraded } from '../store/nodes.ts';
import type { BrokerStore, Row, Tables } from '../store/tables.ts';
import type { Keys } from './keys.ts';
import { refuseMangledFile, warningsAbout } from './mistakes.ts';
import { createPlaceholder, hasShapeOf } from './placeholder.ts';
import { RetiredSecrets } from './retired-secrets.ts';
import { rowKeyOf, type SecretId, type SecretOwner } from './secret-id.ts';
import { checkSecretId, checkSecretLength, parseSealedHosts, parseSecretValue } from './secret-input.ts';
import {
  bindingOf,
  type Consent,
  EMPTY_COLUMNS,
  infoOf,
  openRow,
  type OpenSecret,
  prepareRow,
  type SecretInfo,
} from './secret-rows.ts';
import { parseReference } from './sources/reference.ts';
import type { Sources } from './sources/sources.ts';

export interface StoredSecret extends SecretInfo {
  /** What looks wrong with the value. */
  readonly warnings: readonly string[];
}

/** What a worker is given to send. For a minted credential, that is the token and never the secret that bought it. */
export interface CredentialLease extends Pick<SecretInfo, 'name' | 'version' | 'placeholder'> {
  /** The value is empty if the secret has been removed, and only its earlier values are left. */
  readonly value: Secret;
  /** Earlier values, which an echo could still hold. */
  readonly retired: readonly Secret[];
  readonly usableUntil?: number;
  /** The sealed hosts of every secret that the lease stands for. */
  readonly hostAllowLists: readonly Pick<SecretInfo, 'hosts'>[];
}

/** The value of a secret that has a source is not stored. It only gives the placeholder its shape. */
interface Content {
  readonly value: Secret;
  readonly source: string | null;
  /** None keeps the hosts that the secret is sealed to. */
  readonly hosts: readonly string[];
  readonly consent?: Consent;
  /** Throws if the present value must stay. */
  readonly checkReplaced?: (present: OpenSecret) => void;
}

/** These run before a secret is stored. */
interface Hooks {
  prepareTenant(tenant: string): Promise<unknown>;
  readonly requireUpgraded: RequireUpgraded;
}

export class Secrets {
  readonly retired: RetiredSecrets;
  readonly #store: BrokerStore;
  readonly #keys: Keys;
  readonly #sources: Sources;
  readonly #hooks: Hooks;

  constructor(store: BrokerStore, keys: Keys, sources: Sources, hooks: Hooks) {
    this.#store = store;
    this.#keys = keys;
    this.retired = new RetiredSecrets(store, keys);
    this.#sources = sources;
    this.#hooks = hooks;
  }

  /** Stores a new version. It keeps the placeholder, and the sealed hosts unless `hosts` names others. */
  async set(id: SecretId, given: Secret, hosts: readonly string[] = []): Promise<StoredSecret> {
    checkSecretId(id);
    return this.#save(id, { value: parseSecretValue(given), source: null, hosts: parseSealedHosts(hosts) });
  }

  /** Like `set`, but stores where the value is kept. The source is read once, to check it. */
  async setSource(id: SecretId, source: string, hosts: readonly string[] = []): Promise<StoredSecret> {
    checkSecretId(id);
    const named = parseSealedHosts(hosts);
    if (parseReference(source).store === 'command') await this.#hooks.requireUpgraded('command sources');
    return this.#save(id, { value: await this.#sources.read(id.name, source), source, hosts: named });
  }

  /** Like `set`, for the token that a consent gave. */
  async setConsented(
    id: SecretId,
    token: Secret,
    rest: Pick<Content, 'consent' | 'checkReplaced'>,
  ): Promise<StoredSecret> {
    return this.#save(id, { value: parseSecretValue(token), source: null, hosts: [], ...rest });
  }

  async list({ tenant, subject = '' }: SecretOwner): Promise<SecretInfo[]> {
    const query = this.#live().where((where) => where.and({ tenant, subject }));
    return (await query.selectAll().orderBy('name').execute()).map(infoOf);
  }

  async describe(id: SecretId): Promise<SecretInfo | undefined> {
    const row = await this.#find(id);
    return row?.sealed_value ? infoOf(row) : undefined;
  }

  async remove(id: SecretId): Promise<void> {
    await this.#retire(await this.#find(id));
    const { numUpdatedRows } = await this.#store
      .updateTable('secrets')
      .set({ ...EMPTY_COLUMNS, updated_at: new Date().toISOString() })
      .where((where) => where.and(rowKeyOf(id)))
      .where('sealed_value', 'is not', null)
      .executeTakeFirstOrThrow();
    if (numUpdatedRows === 0n) throw noSuchSecret(id);
  }

  /** The placeholders of removed secrets are included, since running guests still hold them. */
  async placeholders(tenant: string): Promise<Record<string, string>> {
    const rows = await this.#store
      .selectFrom('secrets')
      .select(['name', 'placeholder'])
      .where((where) => where.and({ tenant, subject: '' }))
      .execute();
    return Object.fromEntries(rows.map(({ name, placeholder }) => [name, placeholder]));
  }

  async open(id: SecretId): Promise<OpenSecret | undefined> {
    const stored = await openRow(this.#keys, await this.#find(id));
    const source = stored?.source ?? null;
    const value = stored && source !== null ? await this.#sources.cached({ ...stored, source }) : undefined;
    await this.retired.noteSourced(id, value);
    return stored && value ? { ...stored, value } : stored;
  }

  async #save(id: SecretId, content: Content): Promise<StoredSecret> {
    const { value, source, consent } = content;
    checkSecretLength(value);
    refuseMangledFile(value);
    // An older node would take a subject's secret for a shared one, and drop a consent when its token rotates.
    if (id.subject !== undefined || consent) await this.#hooks.requireUpgraded('subjects or consents');
    await this.#hooks.prepareTenant(id.tenant);
    for (;;) {
      const previous = await this.#find(id);
      // Hosts are inherited through the seal, so that an edit of the row is not carried into the next version.
      const inherits = content.hosts.length === 0;
      const opening = openRow(this.#keys, previous);
      const before = await (inherits ? opening : opening.catch(() => undefined));
      if (before) content.checkReplaced?.(before);
      const sealAs = await prepareRow(this.#keys, {
        ...{ ...id, source, consent },
        version: (previous?.version ?? 0) + 1,
        hosts: inherits ? (before?.hosts ?? []) : content.hosts,
        placeholder: await this.#placeholderFor(id, previous, value),
      });
      const row = sealAs(value);
      // Setting the same value again must not push a real earlier value out of the retired ones.
      if (source !== null || before?.value.reveal() !== value.reveal()) await this.#retire(previous);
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
      if (numInsertedOrUpdatedRows === 1n) return { ...infoOf(row), warnings: warningsAbout(value) };
    }
  }

  /** A name has one placeholder for all its subjects. It changes only while nobody has a value under that name. */
  async #placeholderFor(id: SecretId, previous: Row<'secrets'> | undefined, value: Secret): Promise<string> {
    const shared = { tenant: id.tenant, name: id.name };
    const known = (id.subject === undefined ? previous : await this.#find(shared))?.placeholder;
    if (known !== undefined) {
      const holders = this.#live().where((where) => where.and({ tenant: id.tenant, placeholder: known }));
      if (hasShapeOf(known, value) || (await holders.select('name').limit(1).executeTakeFirst())) return known;
    }
    const placeholder = createPlaceholder(value);
    if (id.subject === undefined) return placeholder;
    const row = { ...EMPTY_COLUMNS, ...shared, subject: '', version: 0, updated_at: new Date().toISOString() };
    await this.#store
      .insertInto('secrets')
      .values({ ...row, placeholder })
      .onConflict((conflict) =>
        conflict
          .columns(['tenant', 'name'])
          .doUpdateSet({ placeholder })
          .where('secrets.placeholder', '=', known ?? ''),
      )
      .execute();
    // Another writer may have been first.
    return (await this.#find(shared))?.placeholder ?? placeholder;
  }

  /** This comes before the change, so that no crash leaves a value neither present nor retired. */
  async #retire(row: Row<'secrets'> | undefined): Promise<void> {
    if (!row?.wrapped_key || !row.sealed_value || row.source !== null) return;
    const { tenant, name, wrapped_key, sealed_value } = row;
    const key_id = String(row.version);
    await this.retired.add({ tenant, name, key_id, binding: bindingOf(row), wrapped_key, sealed_value });
  }

  #live(): SelectQueryBuilder<Tables, 'secrets', object> {
    return this.#store.selectFrom('secrets').where('sealed_value', 'is not', null);
  }

  #find(id: SecretId): Promise<Row<'secrets'> | undefined> {
    const query = this.#store.selectFrom('secrets').selectAll();
    return query.where((where) => where.and(rowKeyOf(id))).executeTakeFirst();
  }
}

export function noSuchSecret({ name, subject }: SecretId): OutkeyError {
  const message = subject === undefined ? `There is no secret "${name}".` : `That subject has no secret "${name}".`;
  return new OutkeyError('not_found', message, 'See the names with `outkey secret list`.');
}
