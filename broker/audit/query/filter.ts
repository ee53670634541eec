import { holderOf } from '../../../core/actor.ts';
import { type Kind, KINDS, TRAFFIC } from './entry.ts';
import type { Result } from './result.ts';

/** Only the host's owner may query every tenant. */
export const EVERY_TENANT = null;

export interface AuditFilter {
  readonly tenant: string | typeof EVERY_TENANT;
  /** This, `owner` and `secret` may name their tenant too, as `TENANT/NAME`. */
  readonly sandbox?: string | undefined;
  /** Includes the branches of `sandbox`, and their branches. */
  readonly descendants?: boolean | undefined;
  /** Selects the sandboxes that have these. */
  readonly labels?: Readonly<Record<string, string>> | undefined;
  /** Selects a subject's sandboxes and workloads, and what was done to its secrets. */
  readonly subject?: string | undefined;
  /** Selects the sandboxes of a holder, such as `token:nightly` or `local:ada`. A token's name is enough. */
  readonly owner?: string | undefined;
  /** Selects the requests that were sent with a secret or refused it, and what was done to it. */
  readonly secret?: string | undefined;
  /** Narrows `secret` to the shared secret of that name, or if false to the subjects' own. */
  readonly shared?: boolean | undefined;
  /** `*` is any run of characters. */
  readonly host?: string | undefined;
  readonly verdict?: 'allow' | 'deny' | undefined;
  readonly results?: readonly Result[] | undefined;
  readonly writes?: boolean | undefined;
  readonly findings?: boolean | undefined;
  readonly unseen?: boolean | undefined;
  /** Leaves out the requests that a `quiet` rule expects, unless they have a finding. */
  readonly hidesQuiet?: boolean | undefined;
  readonly kinds?: readonly Kind[] | undefined;
  /** Both times are in milliseconds since 1970. `until` is not included. */
  readonly since?: number | undefined;
  readonly until?: number | undefined;
}

type Test = [applies: unknown, sql: string, ...values: unknown[]];

export interface Clause {
  readonly sql: string;
  readonly values: readonly (string | number)[];
}

/**
 * Constants are written into the SQL, since only then does SQLite use a partial index. The caller's values are always
 * bound.
 */
export function whereOf(filter: AuditFilter): Clause {
  const { tenant, shared, verdict, results = [], since, until, kinds = filter.findings ? KINDS : TRAFFIC } = filter;
  const [sandbox, sandboxTenant] = unqualified(filter.sandbox);
  const [secret, secretTenant] = unqualified(filter.secret);
  const [owner, ownerTenant] = unqualified(filter.owner);
  const holder = holderOf(owner ?? '');
  const host = filter.host?.toLowerCase();
  const family = 'sandbox in (select ? union select sandbox from lineage where ancestor = ?)';
  const labelled = ofSandboxes('id in (select sandbox from labels where key = ? and value = ?)');
  // An admin's action on a sandbox, such as a grant, names only the sandbox.
  const ofSubject = `entries.id in (select id from entries where subject = ?
    union all select id from entries where ${ofSandboxes('sandboxes.subject = ?')})`;
  const isOwnSecret = secret !== undefined && shared === false;
  const areActs = kinds.every((kind) => kind === 'lifecycle' || kind === 'admin');
  // One host or secret may have most of the log. A plus sign has SQLite take the sandbox's index, or the actions'.
  const lastResort = areActs || sandbox !== undefined ? '+' : '';
  const ofSecret = `${lastResort}${isOwnSecret ? 'subject_secret' : 'secret'} = ?`;
  const indexed: Test[] = [
    [areActs, "kind in ('lifecycle', 'admin')"],
    [sandbox !== undefined && !filter.descendants, 'sandbox = ?', sandbox],
    [sandbox !== undefined && filter.descendants, family, sandbox, sandbox],
    ...Object.entries(filter.labels ?? {}).map((label): Test => [true, labelled, ...label]),
    [filter.subject !== undefined && !isOwnSecret, ofSubject, filter.subject, filter.subject],
    [filter.subject !== undefined && isOwnSecret, 'subject = ?', filter.subject],
    [owner !== undefined, ofSandboxes('owner in (?, ?)'), holder, `token:${holder}`],
    [secret !== undefined, ofSecret, secret],
    [host !== undefined && !host.includes('*'), `${lastResort}host = ?`, host],
    [verdict === 'deny', "verdict = 'deny'"],
    [filter.writes, 'is_write = 1'],
    [filter.findings, 'is_finding = 1'],
    [filter.unseen, 'is_unseen = 1'],
  ];
  // One tenant may have the whole log, so the plus sign keeps SQLite from choosing its index over a narrower one.
  const ofTenant = indexed.some(([applies]) => applies) ? '+tenant = ?' : 'tenant = ?';
  const tenants = [tenant, sandboxTenant, secretTenant, ownerTenant];
  const tests: Test[] = [
    ...tenants.map((each): Test => [typeof each === 'string', ofTenant, each]),
    ...indexed,
    [true, `kind in (${kinds.map(() => '?').join()})`, ...kinds],
    [filter.hidesQuiet, '(is_quiet is null or is_finding = 1)'],
    [host?.includes('*'), 'host glob ?', host?.replace(/[[?]/g, '[$&]')],
    [secret !== undefined && shared, 'subject_secret is not secret'],
    [filter.results, `kind in ('request', 'connection') and result in (${results.map(() => '?').join()})`, ...results],
    [verdict === 'allow', "verdict = 'allow'"],
    [since !== undefined, 'time >= ?', since],
    [until !== undefined, 'time < ?', until],
  ];
  const chosen = tests.filter(([applies]) => applies);
  return {
    sql: chosen.map(([, sql]) => sql).join(' and '),
    values: chosen.flatMap(([, , ...values]) => values as Clause['values']),
  };
}

/** A refused call is logged with the id that its caller gave, which may be another tenant's. So tenants must match too. */
function ofSandboxes(test: string): string {
  return `(sandbox, +tenant) in (select id, tenant from sandboxes where ${test})`;
}

export function unqualified(text: string | undefined): [name: string | undefined, tenant?: string] {
  const [, tenant, name] = /^([^/]+)\/(.+)$/.exec(text ?? '') ?? [];
  return tenant === undefined ? [text] : [name, tenant];
}

/** Where a page ends: a time, an offset and the chain that it is in. */
export const CURSOR = /^(\d{1,15})-(\d{1,15})-(.{1,255})$/s;
