// Reads how much of each rate and budget is used. Nothing here counts.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { sql } from 'kysely';
import { databaseTime } from '../../core/database.ts';
import { limitFor } from '../policy/limits.ts';
import type { Limit } from '../policy/model.ts';
import type { BrokerStore } from '../store/tables.ts';
import { type LimitCounter, readCounters } from './counters.ts';

const MAX_LIMITS = 1000;
const MAX_SUBJECTS = 20;

export interface CounterView {
  /** Is null for a counter that all share. */
  readonly subject: string | null;
  readonly used: number;
  /** A budget comes back whole at this time. It is null for a rate, and for a budget that is not in use. */
  readonly resetsAt: string | null;
}

export interface LimitView extends Pick<Limit, 'kind' | 'label' | 'count'> {
  readonly periodSeconds: number;
  /** The limit is the guardrails', so all of the tenant's policies share its counter. */
  readonly isGuardrail: boolean;
  readonly perSubject: boolean;
  /** A shared limit has one. Any other has those of the subjects that have used most. */
  readonly counters: readonly CounterView[];
  /** More subjects have a counter than are listed. */
  readonly hasMore: boolean;
}

export interface LimitsView {
  readonly limits: readonly LimitView[];
  /** The number of limits that are left out. */
  readonly omitted: number;
}

export class LimitUsage {
  readonly #store: BrokerStore;

  constructor(store: BrokerStore) {
    this.#store = store;
  }

  /** `limits` have the keys of their counters. With `subject`, no other subject's counter is read. */
  async read(tenant: string, limits: readonly Limit[], subject?: string): Promise<LimitsView> {
    const now = await databaseTime(this.#store);
    const listed = limits.slice(0, MAX_LIMITS);
    const own = await readCounters(
      this.#store,
      tenant,
      listed.map((limit) => limitFor(subject, limit)),
      now,
    );
    const views: LimitView[] = [];
    for (const counter of own) {
      const limit = listed[views.length] as Limit;
      const { kind, label, count, periodMs, key, perSubject = false } = limit;
      const counters =
        perSubject && subject === undefined
          ? await this.#busiest(tenant, limit, now)
          : [viewOf(counter, perSubject ? subject : undefined)];
      views.push({
        ...{
          kind,
          label,
          count,
          periodSeconds: periodMs / 1000,
          isGuardrail: key.startsWith('guardrails '),
          perSubject,
        },
        counters: counters.slice(0, MAX_SUBJECTS),
        hasMore: counters.length > MAX_SUBJECTS,
      });
    }
    return { limits: views, omitted: limits.length - listed.length };
  }

  async #busiest(tenant: string, limit: Limit, now: number): Promise<CounterView[]> {
    // Each of these queries reads all of a tenant's counters, so other work gets a turn between them.
    await nextTurn();
    const prefix = limitFor('', limit).key;
    const rows = await this.#store
      .selectFrom('usage')
      .select('key')
      .where('tenant', '=', tenant)
      .where(sql<string>`substr(key, 1, ${sql.lit([...prefix].length)})`, '=', prefix)
      .where('since', '>', now - limit.periodMs)
      .orderBy('used', 'desc')
      .orderBy('key')
      .limit(MAX_SUBJECTS + 1)
      .execute();
    const counters = await readCounters(
      this.#store,
      tenant,
      rows.map(({ key }) => ({ ...limit, key })),
      now,
    );
    return counters.map((each) => viewOf(each, each.limit.key.slice(prefix.length))).sort((a, b) => b.used - a.used);
  }
}

/** A rate refills by fractions, and a request needs a whole one. */
function viewOf({ limit, used, since }: LimitCounter, subject: string | undefined): CounterView {
  const resetsAt = limit.kind === 'rate' || used === 0 ? null : new Date(since + limit.periodMs).toISOString();
  return { subject: subject || null, used: Math.ceil(used), resetsAt };
}
