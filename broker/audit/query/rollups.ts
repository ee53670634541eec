// Counts of the traffic, for each five minutes, hour and day, so that a summary need not read every entry. An entry joins
// them once it has ended, and so they only grow. When a counted entry changes or goes, its day is counted anew.
import { DAY_MS } from '../../../core/units.ts';
import { TRAFFIC } from './entry.ts';
import type { Clause } from './filter.ts';
import { type IndexDb, rowsOf } from './index-db.ts';
import { combined, DIMENSIONS, EVERY_MEASURE, type Measure, measured, MEASURES } from './measures.ts';

const FINEST_MS = 300_000;
/** Each divides the one before it. */
export const GRAINS_MS: readonly number[] = [DAY_MS, 3_600_000, FINEST_MS];

const IS_COUNTED = `kind in (${TRAFFIC.map((kind) => `'${kind}'`).join()}) and result is not 'pending'`;

/**
 * Fills the temporary table `groups` from the entries that the clauses select. Entries that are alike in every dimension
 * share a row, so each dimension is then counted from a few rows. `stepMs` also keeps spans of time apart.
 */
export function groupEntries(db: IndexDb, sources: readonly Clause[], stepMs?: number): void {
  const keys = ['time', 'is_hidden', ...Object.keys(DIMENSIONS)];
  const values = [
    stepMs ? `time / ${stepMs} * ${stepMs}` : 'null',
    'is_quiet is not null and is_finding is null',
    ...Object.values(DIMENSIONS).map(({ name }) => name),
  ];
  db.exec(`create temp table if not exists groups (${[...keys, ...EVERY_MEASURE].join()}); delete from groups`);
  for (const source of sources)
    db.prepare(
      `insert into groups select ${values.join()}, ${measured(EVERY_MEASURE)} from ${source.sql}
        group by ${keys.map((_, at) => at + 1).join()}`,
    ).run([...source.values]);
}

/** Counts the entries whose id is past `newest`, and those among `requestIds`. None of them may be counted yet. */
export function rollUp(db: IndexDb, newest: number, requestIds: readonly string[]): void {
  add(db, [
    { sql: `entries not indexed where id > ? and ${IS_COUNTED}`, values: [newest] },
    {
      sql: `entries where request_id in (select value from json_each(?)) and ${IS_COUNTED}`,
      values: [JSON.stringify(requestIds)],
    },
  ]);
}

/** Gives the days on which the entries that pass a test are counted. */
export function daysCounting(db: IndexDb, { sql, values }: Clause): number[] {
  const query = `select distinct time / ${DAY_MS} * ${DAY_MS} day from entries where (${sql}) and ${IS_COUNTED}`;
  return rowsOf<{ day: number }>(db, query, values).map(({ day }) => day);
}

export function recount(db: IndexDb, days: readonly number[]): void {
  const dimensions = Object.keys(DIMENSIONS).map((name) => `'${name}'`);
  for (const day of days) {
    const values = [day, day + DAY_MS];
    db.prepare(
      `delete from rollups where dimension in (${dimensions.join()}) and grain in (${GRAINS_MS.join()})
        and tenant in tenants and time >= ? and time < ?`,
    ).run(values);
    add(db, [{ sql: `entries where time >= ? and time < ? and ${IS_COUNTED}`, values }]);
  }
}

function add(db: IndexDb, sources: readonly Clause[]): void {
  groupEntries(db, sources, FINEST_MS);
  db.exec('insert or ignore into tenants select distinct by_tenant from groups');
  const grains = GRAINS_MS.map((grain) => `select ${grain} grain`).join(' union all ');
  for (const [dimension, { measures }] of Object.entries(DIMENSIONS))
    db.exec(`insert into rollups (dimension, grain, tenant, time, name, is_hidden, ${measures.join()})
      select '${dimension}', grain, tenant, time / grain * grain, name, is_hidden, ${combined(measures)}
      from (select by_tenant tenant, time, ${dimension} name, is_hidden, ${combined(measures)} from groups
        where ${dimension} is not null group by 1, 2, 3, 4), (${grains})
      group by 2, 3, 4, 5, 6 on conflict do update set ${measures.map(merged).join()}`);
}

function merged(name: Measure): string {
  const [combine] = MEASURES[name];
  return `${name} = ${combine === 'total' ? `${name} + excluded.${name}` : `${combine}(${name}, excluded.${name})`}`;
}
