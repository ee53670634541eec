// Divides a summary's work between the roll-ups, which have whole spans of time, and the entries, which have the rest.
import { type AuditFilter, type Clause, EVERY_TENANT, whereOf } from './filter.ts';
import { type Dimension, DIMENSIONS } from './measures.ts';

/** No date lies further from 1970, and every grain divides this. */
const END_OF_TIME = 8.64e15;

interface Span {
  readonly since: number;
  readonly until: number;
  /** Is missing where no roll-up fits. */
  readonly grain?: number;
}

export interface Sources {
  /** Each is what follows `from` in a query of the entries. */
  readonly entries: Clause[];
  /** Each is a whole query, which gives a tenant, a time, a name and the dimension's measures. */
  rollups(dimension: Dimension): Clause[];
}

/** The roll-ups know only tenants and times. Any other filter has an index, which leads to its own entries. */
export function sourcesOf(filter: AuditFilter, grains: readonly number[]): Sources {
  const { tenant, hidesQuiet, since = -END_OF_TIME, until = END_OF_TIME, ...others } = filter;
  if (Object.values(others).some((value) => value !== undefined)) return { entries: [scan(filter)], rollups: () => [] };
  const spans = cover({ since, until }, grains);
  const pending = whereOf(filter);
  return {
    entries: [
      { ...pending, sql: `entries indexed by entries_pending where result = 'pending' and ${pending.sql}` },
      ...spans.filter(({ grain }) => !grain).map((span) => scan({ ...filter, ...span }, "and result is not 'pending'")),
    ],
    rollups: (dimension) =>
      spans.flatMap(({ grain, ...span }) => {
        if (!grain) return [];
        const sql = `select tenant, time, name, ${DIMENSIONS[dimension].measures.join()} from rollups
          where dimension = ? and grain = ? and time >= ? and time < ? ${hidesQuiet ? 'and not is_hidden' : ''}
          and tenant ${tenant === EVERY_TENANT ? 'in tenants' : '= ?'}`;
        return {
          sql,
          values: [dimension, grain, span.since, span.until, ...(tenant === EVERY_TENANT ? [] : [tenant])],
        };
      }),
  };
}

export function unionOf(queries: readonly Clause[]): Clause {
  return { sql: queries.map(({ sql }) => sql).join(' union all '), values: queries.flatMap(({ values }) => values) };
}

function scan(filter: AuditFilter, more = ''): Clause {
  const { sql, values } = whereOf(filter);
  return { sql: `entries where ${sql} ${more}`, values };
}

/** Covers a span with the coarsest grains that fit into it. */
function cover({ since, until }: Span, [grain, ...finer]: readonly number[]): Span[] {
  if (since >= until) return [];
  if (!grain) return [{ since, until }];
  const whole = { since: Math.ceil(since / grain) * grain, until: Math.floor(until / grain) * grain, grain };
  if (whole.since >= whole.until) return cover({ since, until }, finer);
  return [...cover({ since, until: whole.since }, finer), whole, ...cover({ since: whole.until, until }, finer)];
}
