// What the log says of each sandbox: its name, owner, labels, subject and ancestors. Queries need it after the sandbox
// is gone.
import { OutkeyError } from '../../../core/errors.ts';
import { DEFAULT_TENANT } from '../../../core/home.ts';
import { idPrefixOf, isSandboxId } from '../../../core/sandbox-names.ts';
import type { AuditAction, AuditRecord } from '../record.ts';
import { ownerIn } from './entry.ts';
import { type AuditFilter, EVERY_TENANT, unqualified } from './filter.ts';
import { type IndexDb, rowsOf } from './index-db.ts';

/** `seen` spares a batch from indexing a sandbox twice. An edited line may hold anything, so every value is made text. */
export function indexSandbox(db: IndexDb, record: AuditRecord & AuditAction, seen: Set<string>): void {
  const { type, kind, sandbox, tenant, subject, labels, ancestors, time } = record;
  // After a crash, a sandbox may have only an intent. But one that was refused its name must not take it from another.
  const name = type === 'act' ? record.name : undefined;
  const owner = ownerIn(record) ?? null;
  // In an older log, only one of a sandbox's records gives its owner, and that need not be the first.
  const key = `${sandbox} ${owner} ${type}`;
  if (kind !== 'lifecycle' || typeof sandbox !== 'string' || seen.has(key)) return;
  seen.add(key);
  const [storedName, storedSubject] = [name, subject].map((each) => (typeof each === 'string' ? each : null));
  db.prepare(
    `insert into sandboxes values (?, ?, ?, ?, ?, ?) on conflict (id) do update set since = min(since, excluded.since),
      name = coalesce(name, excluded.name), subject = coalesce(subject, excluded.subject),
      owner = coalesce(owner, excluded.owner)`,
  ).run([sandbox, String(tenant), storedName, storedSubject, Date.parse(time) || 0, owner]);
  for (const [label, value] of Object.entries(labels ?? {}))
    db.prepare('insert or ignore into labels values (?, ?, ?)').run([label, String(value), sandbox]);
  for (const ancestor of Array.isArray(ancestors) ? ancestors : [])
    db.prepare('insert or ignore into lineage values (?, ?)').run([String(ancestor), sandbox]);
}

/** Replaces a name or a prefix with an id. A name means the latest sandbox that had it, as it does for other commands. */
export function withSandboxId(db: IndexDb, filter: AuditFilter): AuditFilter {
  const [reference, named] = unqualified(filter.sandbox);
  if (reference === undefined || isSandboxId(reference)) return filter;
  // Names repeat between tenants, and the host's owner means its own unless it names another.
  const tenant = filter.tenant === EVERY_TENANT ? (named ?? DEFAULT_TENANT) : filter.tenant;
  const find = (test: string, value: string): string[] =>
    rowsOf<{ id: string }>(db, `select id from sandboxes where tenant = ? and ${test} order by since desc limit 2`, [
      tenant,
      value,
    ]).map(({ id }) => id);
  const prefix = idPrefixOf(reference);
  const [byName] = find('name = ?', reference);
  const [byPrefix, rival] = byName || !prefix ? [] : find('id glob ?', `${prefix}*`);
  if (rival)
    throw new OutkeyError(
      'conflict',
      `The log has more than one sandbox that starts with ${prefix}.`,
      'Give more of it.',
    );
  const id = byName ?? byPrefix;
  return id ? { ...filter, sandbox: named === undefined ? id : `${named}/${id}` } : filter;
}
