// The index holds what queries filter and count by, and where each entry's records lie. What they show is read from the log.
import { rmSync } from 'node:fs';
import type Sqlite from 'libsql';
import { openSqlite } from '../../../core/database.ts';
import { messageOf } from '../../../core/errors.ts';
import { MEASURES } from './measures.ts';

/** An index of another version is built anew. */
const VERSION = 9;

const SCHEMA = `
create table chains (id integer primary key, name text not null unique, offset integer not null, lines integer not null,
  tail text not null, modified real not null);
create table unreadable (chain integer not null, line integer not null);
create table lineage (ancestor text not null, sandbox text not null, primary key (ancestor, sandbox)) without rowid;
create table sandboxes (id text primary key, tenant text not null, name text, subject text, since integer, owner text);
create index sandboxes_owner on sandboxes (owner) where owner is not null;
create index sandboxes_name on sandboxes (name) where name is not null;
create index sandboxes_subject on sandboxes (subject) where subject is not null;
create table labels (key text not null, value text not null, sandbox text not null, primary key (key, value, sandbox))
  without rowid;
create table entries (id integer primary key, request_id text not null unique, tenant text not null,
  time integer, kind text, sandbox text, subject text, host text, secret text, subject_secret text,
  verdict text, result text, refusals integer, what text, error text,
  effect text, seems_write integer, is_write integer as (coalesce(effect = 'write', seems_write)),
  is_finding integer, is_unseen integer, is_quiet integer, sent integer, received integer,
  model text, input_tokens integer, output_tokens integer,
  first_chain integer, first_at integer, first_bytes integer, end_chain integer, end_at integer, end_bytes integer);
create index entries_time on entries (time);
create index entries_tenant on entries (tenant, time);
create index entries_sandbox on entries (sandbox, time);
create index entries_subject on entries (subject) where subject is not null;
create index entries_host on entries (host, time);
create index entries_secret on entries (secret, time, subject_secret) where secret is not null;
create index entries_subject_secret on entries (subject_secret, subject, time) where subject_secret is not null;
create index entries_pending on entries (time) where result = 'pending';
create index entries_denied on entries (time) where verdict = 'deny';
create index entries_writes on entries (time) where is_write = 1;
create index entries_findings on entries (time) where is_finding = 1;
create index entries_unseen on entries (time) where is_unseen = 1;
create index entries_acts on entries (time) where kind in ('lifecycle', 'admin');
create table tenants (name text primary key) without rowid;
create table rollups (dimension text, grain integer, tenant text, time integer, name text, is_hidden integer,
  ${Object.keys(MEASURES).join()}, primary key (dimension, grain, tenant, time, name, is_hidden)) without rowid;
pragma user_version = ${VERSION};`;

export type IndexDb = Sqlite.Database;

export function openIndexDb(path: string): IndexDb {
  const db = openSqlite(path);
  // The index is derived from the log, so it need not survive a power cut.
  db.exec('pragma synchronous = normal');
  const version = (): number => rowsOf<{ user_version: number }>(db, 'pragma user_version')[0]?.user_version ?? 0;
  if (version() === 0) inTransaction(db, () => version() === 0 && db.exec(SCHEMA));
  if (version() === VERSION) return db;
  db.close();
  removeIndexDb(path);
  return openIndexDb(path);
}

export function removeIndexDb(path: string): void {
  for (const suffix of ['', '-wal', '-shm']) rmSync(path + suffix, { force: true });
}

export function rowsOf<Row>(db: IndexDb, query: string, values: readonly (string | number)[] = []): Row[] {
  return db.prepare(query).all([...values]) as Row[];
}

export function inTransaction<Result>(db: IndexDb, work: () => Result): Result {
  begin(db);
  try {
    const result = work();
    db.exec('commit');
    return result;
  } finally {
    if (db.inTransaction) db.exec('rollback');
  }
}

/** A process that indexes a large log leaves no gap between its batches, so only one that commits nothing is stuck. */
function begin(db: IndexDb): void {
  const commits = (): unknown => rowsOf<{ data_version: number }>(db, 'pragma data_version')[0]?.data_version;
  for (;;) {
    const before = commits();
    try {
      db.exec('begin immediate');
      return;
    } catch (error) {
      if (!messageOf(error).includes('locked') || commits() === before) throw error;
    }
  }
}
