import { closeSync, openSync } from 'node:fs';
import { LRUCache } from 'lru-cache';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { createHome, type Home } from '../../../core/home.ts';
import { fileOf, parseRecord, readText } from '../files.ts';
import type { AuditRecord } from '../record.ts';
import { type AuditEntry, entryOf, isUnderWay, type SandboxFacts } from './entry.ts';
import { type AuditFilter, CURSOR, EVERY_TENANT, whereOf } from './filter.ts';
import { type IndexDb, openIndexDb, rowsOf } from './index-db.ts';
import { catchUp, newestIn } from './indexer.ts';
import { type Caveats, unknownNameIn } from './names.ts';
import { withSandboxId } from './sandboxes.ts';
import { summarise, type Summary } from './summary.ts';

const PAGE_ENTRIES = 1000;
const REBUILD = 'Run `outkey audit reindex`, and check the log with `outkey audit verify`.';
const OF_SANDBOX = 'from sandboxes where sandboxes.id = entries.sandbox and sandboxes.tenant = entries.tenant';
const SELECT = `select entries.id, time, first.name first_chain, first_at, first_bytes, last.name end_chain, end_at, end_bytes,
  (select owner ${OF_SANDBOX}) owner, (select name ${OF_SANDBOX}) name
  from entries cross join chains first on first.id = first_chain left join chains last on last.id = end_chain`;

interface EntryLocation extends SandboxFacts {
  readonly id: number;
  readonly time: number;
  readonly first_chain: string;
  readonly first_at: number;
  readonly first_bytes: number;
  readonly end_chain: string | null;
  readonly end_at: number;
  readonly end_bytes: number;
}

export type Order = 'oldest' | 'newest';

export interface Page extends Caveats {
  readonly entries: AuditEntry[];
  /** The cursor for the page after, or null. */
  readonly next: string | null;
}

export interface Arrival {
  readonly id: number;
  readonly entry: AuditEntry;
  readonly isUnderWay: boolean;
}

/** Queries a data directory's audit log as it was at the last `refresh`. Every call is synchronous. */
export class AuditLog {
  readonly #folder: string;
  readonly #db: IndexDb;
  readonly #files = new LRUCache<string, number>({ max: 64, dispose: (fd) => closeSync(fd) });

  constructor(home: Home) {
    createHome(home);
    this.#folder = home.audit;
    this.#db = indexing(() => openIndexDb(home.auditIndex));
    this.refresh();
  }

  refresh(): void {
    this.#files.clear();
    indexing(() => catchUp(this.#db, this.#folder));
  }

  page(filter: AuditFilter, order: Order, limit: number, cursor?: string): Page {
    const resolved = withSandboxId(this.#db, filter);
    const { sql, values } = whereOf(resolved);
    const [sign, direction] = order === 'oldest' ? ['>', 'asc'] : ['<', 'desc'];
    // An entry's place in its chain breaks ties, since every node of a fleet numbers its own index differently.
    const [, time, offset, chain = ''] = CURSOR.exec(cursor ?? '') ?? [];
    const past = cursor ? `and time ${sign}= ? and (time, first.name, first_at) ${sign} (?, ?, ?)` : '';
    const start = cursor ? [Number(time), Number(time), chain, Number(offset)] : [];
    const ordering = ['time', 'first.name', 'first_at'].map((column) => `${column} ${direction}`).join();
    const query = `${SELECT} where ${sql} ${past} order by ${ordering} limit ?`;
    // One more is read, so that a page which happens to be full leads to no empty one.
    const locations = rowsOf<EntryLocation>(this.#db, query, [...values, ...start, limit + 1]);
    const last = locations.splice(limit).length > 0 ? locations.at(-1) : undefined;
    const next = last ? `${last.time}-${last.first_at}-${last.first_chain}` : null;
    const caveats = this.#caveats(resolved, locations.length === 0 && !cursor);
    return { entries: locations.map((location) => this.#read(location)), next, ...caveats };
  }

  /** Yields entries, the oldest first, and holds one page in memory at a time. */
  *entries(filter: AuditFilter): Generator<AuditEntry, void> {
    for (let cursor: string | null | undefined; cursor !== null;) {
      const { entries, next } = this.page(filter, 'oldest', PAGE_ENTRIES, cursor);
      yield* entries;
      cursor = next;
    }
  }

  /** `start` may be a prefix of an id, if only one entry has that prefix. */
  find(tenant: AuditFilter['tenant'], start: string): AuditEntry {
    const whose = tenant === EVERY_TENANT ? [] : [tenant];
    const query = `${SELECT} where request_id >= ? and request_id < ? ${whose.length > 0 ? 'and +tenant = ?' : ''} limit 2`;
    const [location, other] = rowsOf<EntryLocation>(this.#db, query, [start, `${start}~`, ...whose]);
    if (location && !other) return this.#read(location);
    const fix = start.startsWith('ask-')
      ? `That is an approval's id. See \`outkey approvals ${start}\`, or its answer in \`outkey audit query --kind admin\`.`
      : 'Give the requestId of a refusal, or an id from `outkey audit query`.';
    throw new OutkeyError(
      'not_found',
      `${location ? 'More than one' : 'No'} entry has an id that starts with ${start}.`,
      fix,
    );
  }

  summary(filter: AuditFilter): Summary {
    const resolved = withSandboxId(this.#db, filter);
    // Another process may be indexing, and the lists must add up to the totals.
    const summary = this.#db.transaction(() => summarise(this.#db, resolved))() as Summary;
    return { ...summary, ...this.#caveats(resolved, summary.totals.requests === 0) };
  }

  /** The newest entry's id. Pass it to `arrivals` to get later entries. */
  get newest(): number {
    return newestIn(this.#db);
  }

  arrivals(filter: AuditFilter, after: number): Arrival[] {
    const { sql, values } = whereOf(withSandboxId(this.#db, filter));
    const query = `${SELECT.replace('entries cross', 'entries not indexed cross')} where entries.id > ? and ${sql} order by entries.id limit ${PAGE_ENTRIES}`;
    return rowsOf<EntryLocation>(this.#db, query, [after, ...values]).map((location) => {
      const entry = this.#read(location);
      return { id: location.id, entry, isUnderWay: isUnderWay(entry) && location.end_chain === null };
    });
  }

  /** Throws if a line could not be read, which leaves every answer incomplete. */
  requireWhole(): void {
    const query =
      'select name, line, count(*) over () total from unreadable join chains on id = chain order by name, line limit 1';
    const [first] = rowsOf<{ name: string; line: number; total: number }>(this.#db, query);
    if (!first) return;
    throw new OutkeyError(
      'corrupt_data',
      `The list is incomplete: ${first.total} line(s) could not be read, the first at ${fileOf(this.#folder, first.name)}:${first.line}.`,
      'If a newer Outkey wrote them, upgrade. Otherwise see `outkey audit verify`.',
    );
  }

  close(): void {
    this.#files.clear();
    this.#db.close();
  }

  #caveats(filter: AuditFilter, isEmpty: boolean): Caveats {
    const unknown = isEmpty ? unknownNameIn(this.#db, filter) : undefined;
    const isIncomplete = rowsOf(this.#db, 'select 1 from unreadable limit 1').length > 0;
    return { ...(unknown && { unknown }), ...(isIncomplete && { isIncomplete }) };
  }

  #read(location: EntryLocation): AuditEntry {
    const end =
      location.end_chain === null ? undefined : this.#record(location.end_chain, location.end_at, location.end_bytes);
    return entryOf(this.#record(location.first_chain, location.first_at, location.first_bytes), end, location);
  }

  #record(chain: string, offset: number, bytes: number): AuditRecord {
    const fd = this.#files.get(chain) ?? openSync(fileOf(this.#folder, chain), 'r');
    this.#files.set(chain, fd);
    const record = parseRecord(readText(fd, offset, bytes));
    if (record) return record;
    throw new OutkeyError('corrupt_data', `${fileOf(this.#folder, chain)} has changed since it was indexed.`, REBUILD);
  }
}

function indexing<Result>(work: () => Result): Result {
  try {
    return work();
  } catch (cause) {
    throw new OutkeyError(
      'unavailable',
      `The audit log cannot be indexed: ${messageOf(cause)}.`,
      `Check the disk's free space. ${REBUILD}`,
      { cause },
    );
  }
}
