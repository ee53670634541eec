// Collects one tenant's entries from the very lines that are being verified. The query index has no signature, so an
// export that relied on it would sign whatever someone had left out of it.
import { type KeyObject, randomUUID } from 'node:crypto';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import Sqlite from 'libsql';
import { makeAuditFolder, parseRecord } from '../files.ts';
import { entryOf, ownerIn, type SandboxFacts } from '../query/entry.ts';
import { rowsOf } from '../query/index-db.ts';
import { type AuditRecord, COMMAND_ACTION } from '../record.ts';
import { readSigned, type SignedHead, signedHeadSchema } from '../sign/signed-head.ts';
import { type Chain, chainsOf, type Registered, verify } from '../sign/verify.ts';
import type { Coverage, Scope } from './tenant-format.ts';

const BATCH_ENTRIES = 500;
/** A head is signed about a second after its last record. This leaves room for a slow KMS and for clocks that differ. */
const SIGNING_DELAY_MS = 60_000;

const SCHEMA = `pragma journal_mode = off; pragma synchronous = off;
create table entries (id text not null unique, time integer, sandbox text, first text, last text, is_unsigned integer);
create index entries_time on entries (time);
create table sandboxes (sandbox text primary key, owner text not null, name text) without rowid;`;

/** An action may be tried several times, and its entry starts with the first record of them all. */
const ADD_FIRST = `insert into entries (id, time, sandbox, first, is_unsigned) values (?, ?, ?, ?, ?)
  on conflict (id) do update set time = excluded.time, sandbox = excluded.sandbox, first = excluded.first,
    is_unsigned = max(is_unsigned, excluded.is_unsigned) where time is null or excluded.time < time`;
const ADD_LAST = `insert into entries (last, is_unsigned, id) values (?, ?, ?)
  on conflict (id) do update set last = excluded.last, is_unsigned = max(is_unsigned, excluded.is_unsigned)`;
const UPDATE_LAST = 'update entries set last = ?, is_unsigned = max(is_unsigned, ?) where id = ?';
const ADD_SANDBOX = 'insert or ignore into sandboxes values (?, ?, ?)';

export interface LogState {
  readonly folder: string;
  readonly files: readonly string[];
  readonly registered: readonly Registered[];
}

interface Row extends SandboxFacts {
  readonly place: number;
  readonly time: number;
  readonly first: string;
  readonly last: string | null;
}

/** The entries wait in a nameless file, so memory stays bounded and a crash leaves nothing behind. */
export class TenantEntries {
  readonly #log: LogState;
  readonly #tenant: string;
  readonly #since: number;
  readonly #until: number;
  readonly #db: Sqlite.Database;
  readonly #statements = new Map<string, Sqlite.Statement>();
  #cursor: Pick<Row, 'time' | 'place'>;
  #hasUnreadable = false;

  constructor(log: LogState, { tenant, since, until }: Scope) {
    this.#log = log;
    this.#tenant = tenant;
    this.#since = since === null ? 0 : Date.parse(since);
    this.#until = Date.parse(until);
    this.#cursor = { time: this.#since, place: 0 };
    makeAuditFolder(log.folder);
    const path = join(log.folder, `export-${randomUUID()}.db`);
    try {
      this.#db = new Sqlite(path);
      this.#db.exec(`${SCHEMA} begin`);
    } finally {
      rmSync(path, { force: true });
    }
  }

  /** Reads and verifies the whole log. Call it once, before `nextBatch`. */
  async collect(publicKey: KeyObject): Promise<Coverage> {
    const { folder, registered, files } = this.#log;
    const heads = new Map<string, SignedHead>();
    let awaitsNodes = false;
    for (const { id, checkpoint, latest } of registered) {
      const head = await readSigned(checkpoint ?? '', publicKey, signedHeadSchema);
      if (!head) continue;
      heads.set(id, head);
      const newest = latest ? await readSigned(latest, publicKey, signedHeadSchema) : undefined;
      awaitsNodes ||= (newest?.records ?? 0) > head.records && Date.parse(head.time) - SIGNING_DELAY_MS < this.#until;
    }
    const { problems } = await verify(this.#tapped(chainsOf(folder, registered, files), heads), publicKey);
    const deletions = [...heads.values()].filter(
      ({ state, time }) => state === 'retired' && Date.parse(time) > this.#since,
    );
    const unsigned = 'select count(*) total from entries where time >= ? and time < ? and is_unsigned';
    return {
      isLogIntact: problems.length === 0 && !this.#hasUnreadable,
      unsignedEntries: rowsOf<{ total: number }>(this.#db, unsigned, [this.#since, this.#until])[0]?.total ?? 0,
      awaitsNodes,
      retentionAt:
        deletions
          .map(({ time }) => time)
          .sort()
          .at(-1) ?? null,
    };
  }

  /** Gives the next entries as JSON, the oldest first, and none after the last. */
  nextBatch(): string[] {
    const { time, place } = this.#cursor;
    const query = `select entries.rowid place, time, first, last, owner, name from entries left join sandboxes using (sandbox)
      where time >= ? and time < ? and (time, entries.rowid) > (?, ?) order by time, entries.rowid limit ${BATCH_ENTRIES}`;
    const rows = rowsOf<Row>(this.#db, query, [time, this.#until, time, place]);
    this.#cursor = rows.at(-1) ?? this.#cursor;
    return rows.map(({ first, last, ...sandbox }) =>
      JSON.stringify(entryOf(JSON.parse(first) as AuditRecord, parseRecord(last ?? ''), sandbox)),
    );
  }

  *#tapped(chains: Iterable<Chain>, heads: ReadonlyMap<string, SignedHead>): Generator<Chain, void> {
    for (const chain of chains)
      yield { ...chain, lines: chain.lines && this.#tappedLines(chain.lines, heads.get(chain.id)?.records ?? 0) };
  }

  *#tappedLines(lines: NonNullable<Chain['lines']>, signedRecords: number): NonNullable<Chain['lines']> {
    // Most lines are other tenants', and this spares parsing them.
    const mark = `"tenant":${JSON.stringify(this.#tenant)}`;
    let count = 0;
    for (const line of lines) {
      count += 1;
      if (!line.isTorn && line.text.includes(mark)) this.#add(line.text, Number(count > signedRecords));
      yield line;
    }
  }

  #add(text: string, isUnsigned: number): void {
    const record = parseRecord(text);
    this.#hasUnreadable ||= !record;
    if (record?.tenant !== this.#tenant) return;
    const { type, requestId } = record;
    const time = Date.parse(record.time);
    // An edited line may hold anything, and libsql aborts on what it cannot bind.
    const sandbox = typeof record.sandbox === 'string' ? record.sandbox : null;
    const owner = ownerIn(record);
    const name = 'name' in record && typeof record.name === 'string' ? record.name : null;
    if (owner && sandbox) this.#run(ADD_SANDBOX, [sandbox, owner, name]);
    // An intent from before the period is kept, so that its outcome does not pass for an entry of the period.
    if (time < this.#since && type !== 'intent') return;
    if (type !== 'end' && time < this.#until) this.#run(ADD_FIRST, [requestId, time, sandbox, text, isUnsigned]);
    if (type === 'end' || (type === 'act' && record.action !== COMMAND_ACTION))
      this.#run(time < this.#until ? ADD_LAST : UPDATE_LAST, [text, isUnsigned, requestId]);
  }

  #run(sql: string, values: (string | number | null)[]): void {
    const statement = this.#statements.get(sql) ?? this.#db.prepare(sql);
    this.#statements.set(sql, statement);
    statement.run(values);
  }
}
