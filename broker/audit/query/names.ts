// A misspelt name selects nothing, and a reviewer would take that for "nothing happened".
import { holderOf } from '../../../core/actor.ts';
import { likelyMeant, nearest } from '../../../core/nearest.ts';
import { type AuditFilter, EVERY_TENANT, unqualified } from './filter.ts';
import { type IndexDb, rowsOf } from './index-db.ts';

const MAX_COMPARED_NAMES = 10_000;

/** A name in a filter that the log never mentions. */
export interface UnknownName {
  readonly kind: Kind;
  readonly name: string;
  readonly nearest: string | undefined;
}

/** What a reader must know before it trusts an answer. */
export interface Caveats {
  /** Says why nothing matches, if a name is the reason. */
  readonly unknown?: UnknownName | undefined;
  /** Some lines of the log could not be read, so entries may be missing. */
  readonly isIncomplete?: true | undefined;
}

/** Each query gives the tenant and the name of everything of its kind. */
const NAMES = {
  sandbox: `select tenant, name from sandboxes union all select tenant, sandbox from entries
    union all select tenant, ancestor from lineage join sandboxes on id = sandbox`,
  secret: 'select tenant, secret name from entries union all select tenant, subject_secret from entries',
  label: "select tenant, key || '=' || value name from labels join sandboxes on id = sandbox",
  subject: 'select tenant, subject name from entries',
  owner: `select tenant, owner name from sandboxes
    union all select tenant, substr(owner, length('token:') + 1) from sandboxes where owner glob 'token:*'`,
  host: 'select tenant, host name from entries',
};

type Kind = keyof typeof NAMES;

/** `filter` has its sandbox's id already, if one is known. */
export function unknownNameIn(db: IndexDb, filter: AuditFilter): UnknownName | undefined {
  const { sandbox, secret, labels = {}, subject, host } = filter;
  const [owner, ownerTenant] = unqualified(filter.owner);
  const named: (readonly [Kind, string | undefined, string?])[] = [
    ['sandbox', ...unqualified(sandbox)],
    ['secret', ...unqualified(secret)],
    ...Object.entries(labels).map((label) => ['label', label.join('=')] as const),
    ['subject', subject],
    ['owner', owner && holderOf(owner), ownerTenant],
    ['host', host?.includes('*') ? undefined : host?.toLowerCase()],
  ];
  for (const [kind, name, namedTenant] of named) {
    const tenant = filter.tenant === EVERY_TENANT ? namedTenant : filter.tenant;
    const find = (test: string, values: string[], limit: number): string[] =>
      rowsOf<{ name: string }>(
        db,
        `select distinct name from (${NAMES[kind]}) where ${test} ${tenant ? 'and +tenant = ?' : ''} limit ${limit}`,
        tenant ? [...values, tenant] : values,
      ).map((row) => row.name);
    if (name === undefined || find('name = ?', [name], 1).length > 0) continue;
    const known = find('name is not null', [], MAX_COMPARED_NAMES);
    // That no request went to a host is an answer, unless the host looks like a slip for another.
    if (kind !== 'host' || likelyMeant(name, known)) return { kind, name, nearest: nearest(name, known)?.name };
  }
  return undefined;
}
