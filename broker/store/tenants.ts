// The tenants of an installation, with their settings.
import { type RawBuilder, sql } from 'kysely';
import { OutkeyError } from '../../core/errors.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { likelyMeant } from '../../core/nearest.ts';
import type { TenantSettings } from '../../core/tenant.ts';
import type { BrokerStore, Row } from './tables.ts';

/** A revocation of this, in place of a sandbox's id, is a tenant's suspension. */
export const EVERY_SANDBOX = '*';

const NO_SETTINGS: TenantSettings = { quotas: {}, lifetimes: {} };

/** A tenant that has a row in one of these exists, whichever release wrote it. */
const EVIDENCE = ['tenant_keys', 'policies', 'api_tokens', 'sandboxes', 'templates'];

/** A tenant's revocations stay, since they keep it suspended. Its keys go last, and are not among these. */
const BELONGINGS = [
  ...(['secrets', 'retired_secrets', 'tokens', 'policies', 'grants', 'approvals', 'usage'] as const),
  ...(['certificate_authorities', 'signing_keys', 'decoy_keys', 'pending_consents', 'workload_taints'] as const),
];

export interface Tenant extends TenantSettings {
  readonly name: string;
  /** The reason, while it is suspended. */
  readonly suspended: string | null;
}

/** The rows that each listing shows. The last three tables exist once a daemon has run. */
const LISTED = {
  secrets: () => sql`secrets where sealed_value is not null`,
  policies: () => sql`policies where 1 = 1`,
  guardrails: () => sql`overlays where guardrails is not null`,
  approvals: (now) => sql`approvals where state = 'pending' and expires_at > ${now}`,
  sandboxes: () => sql`sandboxes where 1 = 1`,
  templates: () => sql`templates where 1 = 1`,
  tokens: (now) => sql`api_tokens where expires_at > ${now}`,
} satisfies Record<string, (now: string) => RawBuilder<unknown>>;

export type Listing = keyof typeof LISTED;

/** How many items each other tenant has, by its name. A tenant that has none is left out. */
export type OtherTenants = Record<string, number>;

export class Tenants {
  readonly #store: BrokerStore;

  constructor(store: BrokerStore) {
    this.#store = store;
  }

  /** Enters the tenants that were made without a row of their own. The daemon's tables must exist. */
  async discover(): Promise<void> {
    const names = sql.join(
      EVIDENCE.map((table) => sql`select tenant from ${sql.table(table)}`),
      sql` union `,
    );
    await sql`insert into tenants (tenant, settings) select tenant, ${JSON.stringify(NO_SETTINGS)}
      from (${names} union select ${DEFAULT_TENANT}) found where true on conflict do nothing`.execute(this.#store);
  }

  /** Says whether the tenant is new. */
  async ensure(tenant: string): Promise<boolean> {
    const row = await this.#row(tenant);
    if (row?.removed_at) {
      const message = `The tenant ${tenant} was removed, and the audit log keeps its records under that name.`;
      throw new OutkeyError('conflict', message, 'Choose another name.');
    }
    if (row) return false;
    const insert = this.#store.insertInto('tenants').values({ tenant, settings: JSON.stringify(NO_SETTINGS) });
    const result = await insert.onConflict((conflict) => conflict.doNothing()).executeTakeFirstOrThrow();
    return result.numInsertedOrUpdatedRows === 1n;
  }

  /** A removed tenant counts only with `evenIfRemoved`, which is for reading its audit log and its usage. */
  async require(tenant: string, { evenIfRemoved = false } = {}): Promise<void> {
    if (tenant === DEFAULT_TENANT) return;
    const row = await this.#row(tenant);
    if (row && (evenIfRemoved || !row.removed_at)) return;
    if (row) throw new OutkeyError('not_found', `The tenant ${tenant} was removed.`, 'See `outkey tenant ls`.');
    const meant = likelyMeant(
      tenant,
      (await this.list()).map(({ name }) => name),
    );
    const fix = meant ? `Did you mean ${meant}?` : 'See `outkey tenant ls`, or run `outkey tenant create`.';
    throw new OutkeyError('not_found', `There is no tenant ${tenant}.`, fix);
  }

  async list(): Promise<Tenant[]> {
    const query = this.#store.selectFrom('tenants').selectAll().where('removed_at', 'is', null).orderBy('tenant');
    const suspensions = await this.suspensions();
    return (await query.execute()).map(({ tenant, settings }) => ({
      name: tenant,
      suspended: suspensions.get(tenant) ?? null,
      ...(JSON.parse(settings) as TenantSettings),
    }));
  }

  async settings(tenant: string): Promise<TenantSettings> {
    const row = await this.#row(tenant);
    return row ? (JSON.parse(row.settings) as TenantSettings) : NO_SETTINGS;
  }

  async setSettings(tenant: string, settings: TenantSettings): Promise<void> {
    const update = this.#store.updateTable('tenants').set({ settings: JSON.stringify(settings) });
    await update.where('tenant', '=', tenant).execute();
  }

  /** Maps each suspended tenant, or only the given one, to the reason. */
  async suspensions(only?: string): Promise<Map<string, string>> {
    const all = this.#store.selectFrom('revocations').selectAll().where('sandbox', '=', EVERY_SANDBOX);
    const rows = await (only === undefined ? all : all.where('tenant', '=', only)).execute();
    return new Map(rows.map(({ tenant, reason }) => [tenant, reason]));
  }

  async requireActive(tenant: string): Promise<void> {
    const reason = (await this.suspensions(tenant)).get(tenant);
    if (reason === undefined) return;
    const fix = `The host's owner can end that with \`outkey tenant resume ${tenant}\`.`;
    throw new OutkeyError('permission_denied', `The tenant ${tenant} is suspended: ${reason}`, fix);
  }

  /** Deletes all that the broker holds for a tenant, and then the key that sealed it. */
  async erase(tenant: string): Promise<void> {
    await this.#store.transaction().execute(async (tx) => {
      for (const table of [...BELONGINGS, 'tenant_keys'] as const)
        await tx.deleteFrom(table).where('tenant', '=', tenant).execute();
      await tx.updateTable('overlays').set({ guardrails: null }).where('tenant', '=', tenant).execute();
      const removal = { removed_at: new Date().toISOString() };
      await tx.updateTable('tenants').set(removal).where('tenant', '=', tenant).execute();
    });
  }

  /** Counts one listing's items for each tenant that has any, but for `except`. */
  async counts(listing: Listing, except = ''): Promise<Map<string, number>> {
    const listed = LISTED[listing](new Date().toISOString());
    const within = (range: RawBuilder<unknown>): RawBuilder<unknown> =>
      sql`select tenant, count(*) as total from ${listed} and ${range} group by tenant`;
    // Two ranges let an index skip that tenant's rows, of which it may have one for each of its subjects.
    const { rows } = await sql<{ tenant: string; total: number | string }>`${within(sql`tenant < ${except}`)}
      union all ${within(sql`tenant > ${except}`)} order by tenant`.execute(this.#store);
    return new Map(rows.map(({ tenant, total }) => [tenant, Number(total)]));
  }

  /** Tells the host's owner what a listing of one tenant's items leaves out. */
  async others(tenant: string, listing: Listing): Promise<OtherTenants> {
    const others = [...(await this.counts(listing, tenant))];
    // The row of the default tenant's own guardrails has more after its name.
    return Object.fromEntries(others.map(([name, total]) => [name.replace(/\/.*/, ''), total]));
  }

  #row(tenant: string): Promise<Row<'tenants'> | undefined> {
    return this.#store.selectFrom('tenants').selectAll().where('tenant', '=', tenant).executeTakeFirst();
  }
}
