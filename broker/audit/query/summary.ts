import { DEFAULT_TENANT } from '../../../core/home.ts';
import { type AuditFilter, type Clause, EVERY_TENANT } from './filter.ts';
import { type IndexDb, rowsOf } from './index-db.ts';
import {
  combined,
  type Dimension,
  DIMENSIONS,
  EVERY_MEASURE,
  type Measure,
  TALLY_MEASURES,
  TOKEN_MEASURES,
} from './measures.ts';
import type { Caveats } from './names.ts';
import { GRAINS_MS, groupEntries } from './rollups.ts';
import { sourcesOf, unionOf } from './sources.ts';
import { type Timeline, timelineOf } from './timeline.ts';

const MAX_TALLIES = 50;

export interface Tally {
  readonly name: string;
  readonly requests: number;
  readonly denied: number;
  /** These were allowed, and then rejected by the origin or never sent. */
  readonly failed: number;
  readonly lastAt: string;
}

interface SandboxName {
  readonly sandboxName: string | null;
}

export interface TokenTally {
  readonly name: string;
  readonly calls: number;
  readonly inputTokens: number;
  readonly outputTokens: number;
}

export type TallyList = 'hosts' | 'secrets' | 'sandboxes' | 'owners' | 'tenants' | 'writes' | 'denials';
export type TokenList = 'tokenSandboxes' | 'tokenSubjects' | 'tokenModels';

/** Each list has the busiest first. `writes` has only allowed requests, and `secrets` only those that were sent. */
export interface Summary extends Readonly<Record<TallyList, readonly Tally[]>>, Timeline, Caveats {
  /** `writes` may have changed something, and include `unknownWrites`. `failedWrites` changed nothing. */
  readonly totals: Record<Exclude<Measure, 'calls' | 'first' | 'last'>, number>;
  readonly sandboxes: readonly (Tally & SandboxName)[];
  /** Each list has the most tokens first. A sandbox's `name` is its id, as in the other lists. */
  readonly tokens: {
    readonly sandboxes: readonly (TokenTally & SandboxName)[];
    readonly subjects: readonly TokenTally[];
    readonly models: readonly TokenTally[];
  };
  /** How many names each list has left out. */
  readonly omitted: Record<TallyList | TokenList, number>;
}

type Extent = Record<'calls', number> & Record<'first' | 'last', number | null>;

export function summarise(db: IndexDb, filter: AuditFilter): Summary {
  const sources = sourcesOf(filter, GRAINS_MS);
  groupEntries(db, sources.entries);
  /** Gives a query with one row for each tenant and name. */
  const by = (dimension: Dimension): Clause => {
    const { measures } = DIMENSIONS[dimension];
    const own = `select by_tenant tenant, time, ${dimension} name, ${measures.join()} from groups where name is not null`;
    const { sql, values } = unionOf([{ sql: own, values: [] }, ...sources.rollups(dimension)]);
    return { sql: `(select tenant, name, ${combined(measures)} from (${sql}) group by 1, 2)`, values };
  };
  const omitted = {} as Summary['omitted'];
  const top = <Row>(
    list: TallyList | TokenList,
    { sql, values }: Clause,
    order: string,
    limit = MAX_TALLIES,
  ): Row[] => {
    const query = `select *, count(*) over () names from (${sql}) order by ${order} desc, name limit ${limit}`;
    const rows = rowsOf<Row & { names: number }>(db, query, values);
    omitted[list] = (rows[0]?.names ?? 0) - rows.length;
    return rows.map(({ names: _names, ...row }) => row as Row);
  };
  const tally = <Row extends Tally>(
    list: TallyList,
    { sql, values }: Clause,
    name = 'name',
    { limit = MAX_TALLIES, more = '' } = {},
  ): Row[] => {
    const named = `select ${name} name, ${combined(TALLY_MEASURES)} ${more} from ${sql} group by 1`;
    const rows = top<Omit<Tally, 'lastAt'> & { last: number }>(list, { sql: named, values }, 'requests', limit);
    return rows.map(({ last, ...row }) => ({ ...row, lastAt: new Date(last).toISOString() }) as Row);
  };
  const tokens = <Row>(list: TokenList, { sql, values }: Clause, name = 'name', more = ''): Row[] => {
    const named = `select ${name} name, ${combined(TOKEN_MEASURES)} ${more} from ${sql} where calls > 0 group by 1`;
    return top<Row>(list, { sql: named, values }, 'inputTokens + outputTokens');
  };
  // Two tenants may each have a secret of one name.
  const qualified = (column: string): string =>
    filter.tenant === EVERY_TENANT ? `iif(tenant = '${DEFAULT_TENANT}', '', tenant || '/') || ${column}` : column;

  const tenants = by('by_tenant');
  const [{ first, last, calls: _calls, ...totals }] = rowsOf<Summary['totals'] & Extent>(
    db,
    `select ${combined(EVERY_MEASURE)} from ${tenants.sql}`,
    tenants.values,
  ) as [Summary['totals'] & Extent];
  const sandboxes = withSandboxFacts(db, by('by_sandbox'));
  const owned = { sql: `${sandboxes.sql} where owner is not null`, values: [] };
  return {
    totals,
    ...timelineOf(db, filter, first, last),
    hosts: tally('hosts', by('by_host')),
    // Secrets are listed without a limit, since this list also gives each secret's last use.
    secrets: tally('secrets', by('by_secret'), qualified('name'), { limit: -1 }),
    sandboxes: tally('sandboxes', sandboxes, qualified('name'), { more: ', sandboxName' }),
    owners: tally('owners', owned, qualified('owner')),
    tenants: tally('tenants', tenants),
    writes: tally('writes', by('by_write')),
    denials: tally('denials', by('by_denial')),
    tokens: {
      sandboxes: tokens('tokenSandboxes', sandboxes, qualified('name'), ', sandboxName'),
      subjects: tokens('tokenSubjects', by('by_subject'), qualified('name')),
      models: tokens('tokenModels', by('by_model')),
    },
    omitted,
  };
}

/** Three lists come from the sandboxes' counts, so those are added up once, with each one's owner and name. */
function withSandboxFacts(db: IndexDb, { sql, values }: Clause): Clause {
  const { measures } = DIMENSIONS.by_sandbox;
  db.exec(`create temp table if not exists tasks (tenant, name, ${measures.join()}, owner, sandboxName);
    delete from tasks`);
  db.prepare(
    `insert into tasks select counted.*, owner, sandboxes.name from ${sql} counted
      left join sandboxes on sandboxes.id = counted.name and sandboxes.tenant = counted.tenant`,
  ).run([...values]);
  return { sql: 'tasks', values: [] };
}
