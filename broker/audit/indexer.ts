// Brings the index up to the log. Several processes may do so at once, since each batch is one transaction.
import { closeSync, openSync, statSync } from 'node:fs';
import { describeEntry, entryOf, isRead, isUnseen, isWrite } from './entry.ts';
import { chainsIn, fileOf, linesOf, parseRecord, readText } from './files.ts';
import { inTransaction, type IndexDb, rowsOf } from './index-db.ts';
import type { AuditRecord } from './record.ts';

const BATCH_LINES = 20_000;
/** Covers the last record's hash. */
const TAIL_BYTES = 68;
const MAX_WHAT_CHARACTERS = 300;

const COLUMNS = [
  ...['request_id', 'tenant', 'time', 'kind', 'sandbox', 'host', 'secret', 'verdict', 'what', 'error'],
  ...['is_write', 'is_finding', 'is_unseen', 'sent', 'received'],
  ...['first_chain', 'first_at', 'first_bytes', 'end_chain', 'end_at', 'end_bytes'],
] as const;

/** A request's end may be indexed before its start, if a rotation came between them. The end's word wins either way. */
const UPSERT = `insert into entries (${COLUMNS.join()}) values (${COLUMNS.map(() => '?').join()})
  on conflict (request_id) do update set ${COLUMNS.slice(2)
    .map(
      (name) =>
        `${name} = iif(excluded.end_at is null, coalesce(${name}, excluded.${name}), coalesce(excluded.${name}, ${name}))`,
    )
    .join()}`;

type Row = Partial<Record<(typeof COLUMNS)[number], unknown>>;

interface Progress {
  readonly id: number;
  readonly name: string;
  readonly offset: number;
  readonly lines: number;
  readonly tail: string;
  readonly modified: number;
}

export function catchUp(db: IndexDb, folder: string): void {
  const known = new Map(rowsOf<Progress>(db, 'select * from chains').map((chain) => [chain.name, chain]));
  const present = new Map(
    chainsIn(folder).map((name) => [name, statSync(fileOf(folder, name), { throwIfNoEntry: false })]),
  );
  for (const { id, name } of known.values()) if (!present.get(name)) forget(db, id);
  for (const [name, stat] of present) {
    const progress = known.get(name);
    if (!stat || (stat.mtimeMs === progress?.modified && stat.size === progress.offset)) continue;
    if (progress && wasRewritten(fileOf(folder, name), progress)) forget(db, progress.id);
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

/** A request's other record may be in a chain that stays. Its row then waits, unlisted, for its start. */
function forget(db: IndexDb, chain: number): void {
  inTransaction(db, () =>
    db.exec(`delete from entries where coalesce(first_chain, end_chain) = ${chain} and coalesce(end_chain, first_chain) = ${chain};
      update entries set first_chain = null, first_at = null, first_bytes = null, time = null, kind = null,
        sandbox = null, host = null, secret = null, what = null where first_chain = ${chain};
      update entries set end_chain = null, end_at = null, end_bytes = null where end_chain = ${chain};
      delete from unreadable where chain = ${chain}; delete from chains where id = ${chain}`),
  );
}

/** Gives the number of lines that it took. */
function indexBatch(db: IndexDb, folder: string, name: string): number {
  db.prepare("insert or ignore into chains (name, offset, lines, tail, modified) values (?, 0, 0, '', 0)").run([name]);
  const [progress] = rowsOf<Progress>(db, 'select * from chains where name = ?', [name]) as [Progress];
  const rows = new Map<string, Row>();
  let { offset, lines, tail } = progress;
  for (const line of linesOf(fileOf(folder, name), offset)) {
    if (line.isTorn) break;
    [offset, lines, tail] = [line.offset + line.bytes, lines + 1, `${line.text.slice(1 - TAIL_BYTES)}\n`];
    const record = parseRecord(line.text);
    const row = record && attempt(() => rowOf(record, [progress.id, line.offset, line.bytes]));
    if (record && row) rows.set(record.requestId, { ...rows.get(record.requestId), ...row });
    else db.prepare('insert into unreadable values (?, ?)').run([progress.id, lines]);
    if (record?.type === 'act' && Array.isArray(record.ancestors)) {
      for (const ancestor of record.ancestors)
        db.prepare('insert or ignore into lineage values (?, ?)').run([String(ancestor), String(record.sandbox)]);
    }
    if (lines - progress.lines === BATCH_LINES) break;
  }
  const upsert = db.prepare(UPSERT);
  for (const row of rows.values()) upsert.run(COLUMNS.map((column) => storable(row[column])));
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

/** What is not so is left out, so that the two records of a request can be laid over each other. */
function rowOf(record: AuditRecord, [chain, at, bytes]: readonly number[]): Row {
  const entry = entryOf(record);
  const shared = {
    ...{ request_id: record.requestId, tenant: record.tenant },
    ...(entry.verdict && { verdict: entry.verdict }),
    ...(entry.findings && { is_finding: 1 }),
    ...(entry.error && { error: entry.error }),
  };
  if (record.type === 'end') {
    const learnt = {
      ...(entry.operations && { is_write: Number(!entry.operations.every(isRead)) }),
      ...(entry.status === 101 && { is_unseen: 1 }),
    };
    return {
      ...shared,
      ...learnt,
      sent: entry.bytesSent,
      received: entry.bytesReceived,
      end_chain: chain,
      end_at: at,
      end_bytes: bytes,
    };
  }
  const { kind, sandbox, host, secret } = entry;
  return {
    ...{ ...shared, kind, sandbox, host, secret, time: Date.parse(entry.time) },
    what: isWrite(entry) || entry.verdict === 'deny' ? describeEntry(entry).slice(0, MAX_WHAT_CHARACTERS) : undefined,
    ...(isWrite(entry) && { is_write: 1 }),
    ...(isUnseen(entry) && { is_unseen: 1 }),
    ...{ first_chain: chain, first_at: at, first_bytes: bytes },
  };
}

/** An edited line may hold anything, and libsql aborts on what it cannot bind. */
function storable(value: unknown): string | number | null {
  return typeof value === 'string' || typeof value === 'number' ? value : null;
}

function attempt(make: () => Row): Row | undefined {
  try {
    return make();
  } catch {
    return undefined;
  }
}
