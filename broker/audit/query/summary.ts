import { DEFAULT_TENANT } from '../../../core/home.ts';
import { type AuditFilter, EVERY_TENANT, whereOf } from './filter.ts';
import { type IndexDb, rowsOf } from './index-db.ts';

const MAX_TALLIES = 50;
const MAX_BUCKETS = 90;
const BUCKETS_MS = [1, 5, 15, 60, 300, 1200, 3600, 10_800, 43_200, 86_400, 604_800].map((seconds) => 1000 * seconds);

export interface Tally {
  readonly name: string;
  readonly requests: number;
  readonly denied: number;
  readonly lastAt: string;
}

export interface TokenTally {
  readonly name: string;
  readonly calls: number;
  readonly inputTokens: number;
  readonly outputTokens: number;
}

export interface Summary {
  readonly totals: Record<
    | 'requests'
    | 'allowed'
    | 'denied'
    | 'writes'
    | 'findings'
    | 'unseen'
    | 'bytesSent'
    | 'bytesReceived'
    | 'inputTokens'
    | 'outputTokens',
    number
  >;
  readonly bucketMs: number;
  /** The timeline has no gaps. */
  readonly timeline: readonly { time: string; allowed: number; denied: number }[];
  /** Each list has the busiest first. `writes` counts only allowed requests. */
  readonly hosts: readonly Tally[];
  readonly secrets: readonly Tally[];
  readonly sandboxes: readonly Tally[];
  readonly owners: readonly Tally[];
  readonly tenants: readonly Tally[];
  readonly writes: readonly Tally[];
  readonly denials: readonly Tally[];
  /** Each list has the most tokens first. A sandbox's `name` is its id, as in the other lists. */
  readonly tokens: {
    readonly sandboxes: readonly (TokenTally & { readonly sandboxName: string | null })[];
    readonly subjects: readonly TokenTally[];
    readonly models: readonly TokenTally[];
  };
}

type TallyRow = Omit<Tally, 'lastAt'> & { last: number };

const ALLOWED = "total(verdict = 'allow')";
const DENIED = "total(verdict = 'deny')";

export function summarise(db: IndexDb, filter: AuditFilter): Summary {
  const { sql, values } = whereOf(filter);
  const select = <Row>(columns: string, rest = ''): Row[] =>
    rowsOf<Row>(db, `select ${columns} from entries where ${sql} ${rest}`, values);
  const tally = (name: string, only: string, limit = MAX_TALLIES): Tally[] =>
    select<TallyRow>(
      `${name} name, count(*) requests, ${DENIED} denied, max(time) last`,
      `and ${only} group by 1 order by 2 desc, 1 limit ${limit}`,
    ).map(tallyOf);
  const tokens = <Row = TokenTally>(name: string, more = ''): Row[] =>
    select<Row>(
      `${name} name, count(*) calls, total(input_tokens) inputTokens, total(output_tokens) outputTokens ${more}`,
      `and coalesce(input_tokens, output_tokens) is not null and ${name} is not null
        group by 1 order by inputTokens + outputTokens desc, 1 limit ${MAX_TALLIES}`,
    );
  const sandboxName = 'select name from sandboxes where sandboxes.id = sandbox and sandboxes.tenant = entries.tenant';
  // Two tenants may each have a secret of one name.
  const qualified = (column: string): string =>
    filter.tenant === EVERY_TENANT ? `iif(tenant = '${DEFAULT_TENANT}', '', tenant || '/') || ${column}` : column;
  // Counting by sandbox first spares a lookup for each entry.
  const byOwner = `select ${qualified('owner')} name, sum(requests) requests, total(denied) denied, max(last) last
    from (select tenant, sandbox id, count(*) requests, ${DENIED} denied, max(time) last from entries where ${sql}
      group by +tenant, +sandbox) join sandboxes using (id, tenant)
    where owner is not null group by 1 order by 2 desc, 1 limit ${MAX_TALLIES}`;

  type Extent = Summary['totals'] & { first: number | null; last: number | null };
  const [{ first, last, ...totals }] = select<Extent>(`count(*) requests, ${ALLOWED} allowed, ${DENIED} denied,
    total(is_write = 1 and verdict = 'allow') writes, total(is_finding) findings, total(is_unseen) unseen,
    total(sent) bytesSent, total(received) bytesReceived, total(input_tokens) inputTokens,
    total(output_tokens) outputTokens, min(time) first, max(time) last`) as [Extent];
  const from = filter.since ?? first ?? Date.now();
  const to = filter.until ?? (filter.since === undefined ? (last ?? from) : Math.max(Date.now(), last ?? 0));
  const bucketMs = BUCKETS_MS.find((size) => (to - from) / size < MAX_BUCKETS) ?? Math.ceil((to - from) / MAX_BUCKETS);
  const buckets = select<{ bucket: number; allowed: number; denied: number }>(
    `time / ${bucketMs} bucket, ${ALLOWED} allowed, ${DENIED} denied`,
    'group by 1',
  );
  const start = Math.floor(from / bucketMs);
  const timeline = Array.from({ length: Math.floor(to / bucketMs) - start + 1 }, (_, index) => {
    const { allowed = 0, denied = 0 } = buckets.find(({ bucket }) => bucket === start + index) ?? {};
    return { time: new Date((start + index) * bucketMs).toISOString(), allowed, denied };
  });
  return {
    totals,
    bucketMs,
    timeline,
    hosts: tally('host', 'host is not null'),
    // Secrets are listed without a limit, since this list also gives each secret's last use.
    secrets: tally(qualified('secret'), 'secret is not null', -1),
    sandboxes: tally(qualified('sandbox'), 'sandbox is not null'),
    owners: rowsOf<TallyRow>(db, byOwner, values).map(tallyOf),
    tenants: tally('+tenant', 'true'),
    writes: tally('what', "is_write = 1 and verdict = 'allow' and what is not null"),
    denials: tally("coalesce(error || ': ', '') || coalesce(what, host)", "verdict = 'deny'"),
    tokens: {
      sandboxes: tokens(qualified('sandbox'), `, (${sandboxName}) sandboxName`),
      subjects: tokens(qualified('subject')),
      models: tokens("coalesce(model, 'unknown')"),
    },
  };
}

function tallyOf({ last, ...row }: TallyRow): Tally {
  return { ...row, lastAt: new Date(last).toISOString() };
}
