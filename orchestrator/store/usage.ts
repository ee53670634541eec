// What tenants have used and hold. Each addition moves a mark in the same transaction, so nothing is counted twice.
import { hash } from 'node:crypto';
import { type Kysely, type RawBuilder, sql } from 'kysely';
import type { Database } from '../../core/database.ts';
import { DAY_MS } from '../../core/units.ts';
import { batchesOf } from './released.ts';
import { type DailyUsageRecord, type MeterReadingRecord, type Tables, tablesOf } from './schema.ts';
import type { State } from './states.ts';

/** A machine that nobody has read for this long is taken to have ended. */
const READING_KEPT_MS = 30 * DAY_MS;

const IS_HELD = sql<boolean>`(id in (select id from templates)
  or exists (select 1 from sandboxes where sandboxes.template = template_sizes.id))`;

export const MEASURES = ['sandboxSeconds', 'cpuSeconds', 'requests'] as const;

/** Usage is summed by these. Requests that no known sandbox made have none of them. */
export interface Account {
  readonly owner?: string;
  readonly policy?: string;
  readonly subject?: string | undefined;
  readonly labels?: Readonly<Record<string, string>>;
}

/** `account` is an `Account` as JSON. */
export type Charge = Omit<DailyUsageRecord, 'digest'>;

export interface Reading extends MeterReadingRecord, Pick<Charge, 'tenant' | 'account'> {
  /** Use counts from here if the store has no earlier reading of the machine. */
  readonly first: Omit<MeterReadingRecord, 'machine'>;
}

export interface ChainMark {
  readonly id: string;
  readonly meteredBytes: number;
}

export interface Total extends Omit<Charge, 'day'> {
  storedBytes: number;
}

export interface SandboxCount {
  tenant: string;
  template: string;
  state: State;
  total: number;
}

type WithChains = Tables & { auditChains: ChainMark & { writer: string | null; isSpare: number } };

export class UsageStore {
  readonly #db: Kysely<WithChains>;

  constructor(database: Database) {
    this.#db = tablesOf(database) as unknown as Kysely<WithChains>;
  }

  /** Charges what each machine has used since its stored reading, and gives that. */
  addReadings(readings: readonly Reading[]): Promise<Charge[]> {
    return this.#db.transaction().execute(async (tx) => {
      const charges: Charge[] = [];
      for (const batch of batchesOf(readings)) {
        const machines = batch.map(({ machine }) => machine);
        const stored = await tx.selectFrom('meterReadings').selectAll().where('machine', 'in', machines).execute();
        const earlier = new Map(stored.map((reading) => [reading.machine, reading]));
        charges.push(...batch.map((reading) => chargeFor(reading, earlier.get(reading.machine) ?? reading.first)));
        await tx
          .insertInto('meterReadings')
          .values(batch.map(({ machine, readAt, cpuSeconds }) => ({ machine, readAt, cpuSeconds })))
          .onConflict((conflict) =>
            conflict.column('machine').doUpdateSet(({ ref }) => ({
              readAt: ref('excluded.readAt'),
              cpuSeconds: ref('excluded.cpuSeconds'),
            })),
          )
          .execute();
      }
      await addCharges(tx, charges);
      return charges;
    });
  }

  /** Lists the audit chains that a data directory has written. On one machine, `writer` is null. */
  chains(writer: string | null): Promise<ChainMark[]> {
    const used = this.#db.selectFrom('auditChains').select(['id', 'meteredBytes']).where('isSpare', '=', 0);
    return (writer === null ? used : used.where('writer', '=', writer)).execute();
  }

  /** Charges the requests of a chain from its mark up to `end`. Says false if the mark had moved meanwhile. */
  addRequests({ id, meteredBytes }: ChainMark, end: number, charges: readonly Charge[]): Promise<boolean> {
    return this.#db.transaction().execute(async (tx) => {
      const move = tx.updateTable('auditChains').set({ meteredBytes: end });
      const moved = await move.where((where) => where.and({ id, meteredBytes })).executeTakeFirstOrThrow();
      if (moved.numUpdatedRows === 0n) return false;
      await addCharges(tx, charges);
      return true;
    });
  }

  async noteUses(uses: ReadonlyMap<string, string>): Promise<void> {
    await this.#db.transaction().execute(async (tx) => {
      for (const [id, usedAt] of uses) await tx.updateTable('sandboxes').set({ usedAt }).where('id', '=', id).execute();
    });
  }

  /** Sums the days from `since`, for each tenant or each account. Stored bytes come in rows of their own. */
  async totals(query: { tenant: string | undefined; since: string; byAccount: boolean }): Promise<Total[]> {
    const { tenant, since, byAccount } = query;
    const { rows } = await sql<
      Omit<Total, 'storedBytes'>
    >`select tenant, ${byAccount ? sql`account` : sql`'{}'`} as account,
        sum(sandbox_seconds) as sandbox_seconds, sum(cpu_seconds) as cpu_seconds, sum(requests) as requests
      from daily_usage where ${inTenant(tenant)} and day >= ${since}
      group by tenant ${byAccount ? sql`, account` : sql``}`.execute(this.#db);
    const used = rows.map((row) => ({ ...row, requests: Number(row.requests), storedBytes: 0 }));
    const stored = (await this.storedBytes(tenant, byAccount)).map((row) => ({ ...row, ...NOTHING_USED }));
    return [...used, ...stored];
  }

  /** Sums snapshots, and the templates that a name or a sandbox holds. A template counts for its tenant alone. */
  async storedBytes(
    tenant: string | undefined,
    byAccount = false,
  ): Promise<Pick<Total, 'tenant' | 'account' | 'storedBytes'>[]> {
    const account = byAccount ? sql`coalesce(account, '{}')` : sql`'{}'`;
    const { rows } = await sql<Total>`select tenant, account, sum(bytes) as stored_bytes from (
        select tenant, ${account} as account, bytes from snapshots where ${inTenant(tenant)}
        union all select tenant, '{}', bytes from template_sizes where ${inTenant(tenant)} and bytes > 0 and ${IS_HELD}) kept
      group by tenant, account`.execute(this.#db);
    return rows.map((row) => ({ ...row, storedBytes: Number(row.storedBytes) }));
  }

  async sandboxCounts(tenant: string | undefined): Promise<SandboxCount[]> {
    const { rows } = await sql<SandboxCount>`select tenant, template, state, count(*) as total from sandboxes
      where ${inTenant(tenant)} and state <> 'deleting' group by tenant, template, state`.execute(this.#db);
    return rows;
  }

  /** An earlier release stored these without their size. */
  unmeasuredSnapshots(): Promise<{ id: string; tenant: string }[]> {
    return this.#db.selectFrom('snapshots').select(['id', 'tenant']).where('bytes', 'is', null).execute();
  }

  async setSnapshotBytes(id: string, bytes: number): Promise<void> {
    await this.#db.updateTable('snapshots').set({ bytes }).where('id', '=', id).execute();
  }

  async unmeasuredTemplates(): Promise<string[]> {
    const { rows } = await sql<{ id: string }>`select id from templates union select distinct template from sandboxes
      except select id from template_sizes`.execute(this.#db);
    return rows.map(({ id }) => id);
  }

  async setTemplateBytes({ id, tenant }: { id: string; tenant: string }, bytes: number): Promise<void> {
    const insert = this.#db.insertInto('templateSizes').values({ id, tenant, bytes });
    await insert.onConflict((conflict) => conflict.doNothing()).execute();
  }

  async prune(): Promise<void> {
    await this.#db
      .deleteFrom('templateSizes')
      .where(({ not }) => not(IS_HELD))
      .execute();
    await this.#db
      .deleteFrom('meterReadings')
      .where('readAt', '<', Date.now() - READING_KEPT_MS)
      .execute();
  }
}

export const NOTHING_USED = { sandboxSeconds: 0, cpuSeconds: 0, requests: 0 } as const;

export function dayOf(time: number): string {
  return new Date(time).toISOString().slice(0, 'YYYY-MM-DD'.length);
}

function inTenant(tenant: string | undefined): RawBuilder<unknown> {
  return tenant === undefined ? sql`true` : sql`tenant = ${tenant}`;
}

function chargeFor({ tenant, account, readAt, cpuSeconds }: Reading, from: Reading['first']): Charge {
  return {
    tenant,
    account,
    day: dayOf(readAt),
    sandboxSeconds: Math.max(0, readAt - from.readAt) / 1000,
    cpuSeconds: Math.max(0, cpuSeconds - from.cpuSeconds),
    requests: 0,
  };
}

async function addCharges(tx: Kysely<WithChains>, charges: readonly Charge[]): Promise<void> {
  const rows = new Map<string, DailyUsageRecord>();
  for (const charge of charges) {
    const digest = hash('sha256', charge.account, 'base64url');
    const key = `${charge.tenant} ${charge.day} ${digest}`;
    const row = rows.get(key) ?? { ...charge, digest, ...NOTHING_USED };
    for (const measure of MEASURES) row[measure] += charge[measure];
    rows.set(key, row);
  }
  // Nodes lock the rows in one order, so that they cannot deadlock.
  const ordered = [...rows].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, row]) => row);
  const sums = MEASURES.map((name) => [name, sql`${sql.ref(`dailyUsage.${name}`)} + ${sql.ref(`excluded.${name}`)}`]);
  for (const batch of batchesOf(ordered)) {
    await tx
      .insertInto('dailyUsage')
      .values(batch)
      .onConflict((conflict) => conflict.columns(['tenant', 'day', 'digest']).doUpdateSet(Object.fromEntries(sums)))
      .execute();
  }
}
