// Sums what was used by tenant, token, policy, subject or label.
import { type Actor, spansTenants } from '../../core/actor.ts';
import { AUDITORS, requireRole } from '../auth/roles.ts';
import { type Account, dayOf, MEASURES, NOTHING_USED, type UsageStore } from '../store/usage.ts';
import type { Meter } from './meter.ts';

export type Dimension = 'tenant' | 'token' | 'policy' | 'subject' | `label:${string}`;

export interface UsageFigures {
  sandboxSeconds: number;
  cpuSeconds: number;
  storedBytes: number;
  requests: number;
}

/** A row also has its dimension as a key, which is null for use that has no such value. */
export type UsageRow = { tenant: string } & Partial<Record<Exclude<Dimension, 'tenant'>, string | null>> & UsageFigures;

export interface UsageReport {
  /** The first day that is counted. */
  since: string;
  usage: UsageRow[];
}

export class UsageReports {
  readonly #store: UsageStore;
  readonly #meter: Meter;

  constructor(store: UsageStore, meter: Meter) {
    this.#store = store;
    this.#meter = meter;
  }

  /** The host's owner sees every tenant's, unless it has named one. */
  async report(actor: Actor, { by, since }: { by: Dimension; since: number }): Promise<UsageReport> {
    requireRole(actor, AUDITORS);
    await this.#meter.flush();
    const tenant = spansTenants(actor) ? undefined : actor.tenant;
    const query = { tenant, since: dayOf(since), byAccount: by !== 'tenant' };
    const rows = new Map<string, UsageRow>();
    for (const total of await this.#store.totals(query)) {
      const value = by === 'tenant' ? total.tenant : valueOf(JSON.parse(total.account) as Account, by);
      const key = JSON.stringify([total.tenant, value]);
      const row: UsageRow = rows.get(key) ?? { tenant: total.tenant, [by]: value, ...NOTHING_USED, storedBytes: 0 };
      for (const measure of [...MEASURES, 'storedBytes'] as const) row[measure] += total[measure];
      rows.set(key, row);
    }
    return { since: query.since, usage: [...rows].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, row]) => rounded(row)) };
  }
}

/** An owner that is no token's holder keeps its prefix, as in `local:ada`. */
function valueOf({ owner, policy, subject, labels = {} }: Account, by: Exclude<Dimension, 'tenant'>): string | null {
  if (by === 'token') return owner?.replace(/^token:/, '') ?? null;
  if (by === 'policy') return policy ?? null;
  if (by === 'subject') return subject ?? null;
  return new Map(Object.entries(labels)).get(by.slice('label:'.length)) ?? null;
}

function rounded(row: UsageRow): UsageRow {
  const round = (seconds: number): number => Math.round(100 * seconds) / 100;
  return { ...row, sandboxSeconds: round(row.sandboxSeconds), cpuSeconds: round(row.cpuSeconds) };
}
