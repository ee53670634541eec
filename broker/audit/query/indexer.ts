// Indexes what is new in the log. Several processes may do so at once, since each batch is one transaction.
import { closeSync, openSync, statSync } from 'node:fs';
import { chainsIn, fileOf, linesOf, parseRecord, readText } from '../files.ts';
import { type IndexDb, inTransaction, rowsOf } from './index-db.ts';
import { INSERT_IF_NEW, type Row, rowOf, UPSERT } from './index-row.ts';
import { daysCounting, recount, rollUp } from './rollups.ts';
import { indexSandbox } from './sandboxes.ts';

/** This is SQLite's default. */
const USUAL_CACHE_KIB = 2000;
/** Request ids are random, so each commit rewrites most of their index. A batch must end well within the busy timeout. */
const BATCH_LINES = 100_000;
const BATCH_CACHE_KIB = 64 * 1024;
/** This many bytes cover the last record's hash. */
const TAIL_BYTES = 68;

interface Progress {
  readonly id: number;
  readonly name: string;
  readonly offset: number;
  readonly lines: number;
  readonly tail: string;
  readonly modified: number;
}

export function catchUp(db: IndexDb, folder: string): void {
  db.exec(`pragma cache_size = -${BATCH_CACHE_KIB}`);
  try {
    indexChains(db, folder);
  } finally {
    db.exec(`pragma cache_size = -${USUAL_CACHE_KIB}`);
  }
}

function indexChains(db: IndexDb, folder: string): void {
  const known = new Map(rowsOf<Progress>(db, 'select * from chains').map((chain) => [chain.name, chain]));
  const present = new Map(
    chainsIn(folder).map((name) => [name, statSync(fileOf(folder, name), { throwIfNoEntry: false })]),
  );
  const gone = [...known.values()].filter(({ name }) => !present.get(name)).map(({ id }) => id);
  if (gone.length > 0) forget(db, gone);
  for (const [name, stat] of present) {
    const progress = known.get(name);
    if (!stat || (stat.mtimeMs === progress?.modified && stat.size === progress.offset)) continue;
    if (progress && wasRewritten(fileOf(folder, name), progress)) forget(db, [progress.id]);
    while (inTransaction(db, () => indexBatch(db, folder, name)) === BATCH_LINES);
  }
}

function wasRewritten(file: string, { offset, tail, modified }: Progress): boolean {
  const { size, mtimeMs } = statSync(file);
  if (size === offset) return mtimeMs !== modified;
  const fd = openSync(file, 'r');
  try {
    return readText(fd, offset - tail.length, tail.length) !== tail;
  } finally {
    closeSync(fd);
  }
}

/**
 * Removes chains from the index. A request's other record may be in a chain that stays; its row is then unlisted until
 * its start is indexed.
 */
function forget(db: IndexDb, chains: readonly number[]): void {
  const gone = `in (${chains.join()})`;
  inTransaction(db, () => {
    const days = daysCounting(db, { sql: `first_chain ${gone} or end_chain ${gone}`, values: [] });
    db.exec(`delete from entries where coalesce(first_chain, end_chain) ${gone} and coalesce(end_chain, first_chain) ${gone};
      update entries set first_chain = null, first_at = null, first_bytes = null, time = null, kind = null,
        sandbox = null, host = null, secret = null, what = null where first_chain ${gone};
      update entries set end_chain = null, end_at = null, end_bytes = null, result = 'pending' where end_chain ${gone};
      delete from unreadable where chain ${gone}; delete from chains where id ${gone}`);
    recount(db, days);
  });
}

/** Returns the number of lines that it indexed. */
function indexBatch(db: IndexDb, folder: string, name: string): number {
  db.prepare("insert or ignore into chains (name, offset, lines, tail, modified) values (?, 0, 0, '', 0)").run([name]);
  const [progress] = rowsOf<Progress>(db, 'select * from chains where name = ?', [name]) as [Progress];
  const rows = new Map<string, Row>();
  const seen = new Set<string>();
  let { offset, lines, tail } = progress;
  for (const line of linesOf(fileOf(folder, name), offset)) {
    if (line.isTorn) break;
    offset = line.offset + line.bytes;
    lines += 1;
    tail = `${line.text.slice(1 - TAIL_BYTES)}\n`;
    const record = parseRecord(line.text);
    const location = { chain: progress.id, at: line.offset, bytes: line.bytes };
    const row = record && rowOf(record, location, rows.get(record.requestId));
    if (record && row) rows.set(record.requestId, row);
    else db.prepare('insert into unreadable values (?, ?)').run([progress.id, lines]);
    if (record?.type === 'act' || record?.type === 'intent') indexSandbox(db, record, seen);
    if (lines - progress.lines === BATCH_LINES) break;
  }
  if (rows.size > 0) store(db, rows);
  const { mtimeMs } = statSync(fileOf(folder, name));
  db.prepare('update chains set offset = ?, lines = ?, tail = ?, modified = ? where id = ?').run([
    offset,
    lines,
    tail,
    mtimeMs,
    progress.id,
  ]);
  return lines - progress.lines;
}

/** `rows` has each entry under its request id. */
function store(db: IndexDb, rows: ReadonlyMap<string, Row>): void {
  const newest = newestIn(db);
  const [insert, upsert] = [db.prepare(INSERT_IF_NEW), db.prepare(UPSERT)];
  const begun = new Map<string, Row>();
  for (const [id, row] of rows) if (insert.run(row).changes === 0) begun.set(id, row);
  const ids = [...begun.keys()];
  // Only a repeated record changes an entry that had ended.
  const days = daysCounting(db, {
    sql: 'request_id in (select value from json_each(?))',
    values: [JSON.stringify(ids)],
  });
  for (const row of begun.values()) upsert.run(row);
  rollUp(db, newest, ids);
  recount(db, days);
}

export function newestIn(db: IndexDb): number {
  return rowsOf<{ id: number | null }>(db, 'select max(id) id from entries')[0]?.id ?? 0;
}
