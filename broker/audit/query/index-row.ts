// What the index holds of one entry, and how a request's two records come to share a row.
import { isRead, isWrite } from '../../policy/effect.ts';
import { type AuditRecord, COMMAND_ACTION } from '../record.ts';
import { type AuditEntry, describeEntry, isUnseen, kindOf } from './entry.ts';
import { refusalsIn, resultOf } from './result.ts';

const MAX_WHAT_CHARACTERS = 300;

const COLUMNS = [
  ...['request_id', 'tenant', 'time', 'kind', 'sandbox', 'subject', 'host', 'secret', 'subject_secret'],
  ...['verdict', 'result', 'refusals', 'what', 'error'],
  ...['effect', 'seems_write', 'is_finding', 'is_unseen', 'is_quiet', 'sent', 'received'],
  ...['model', 'input_tokens', 'output_tokens'],
  ...['first_chain', 'first_at', 'first_bytes', 'end_chain', 'end_at', 'end_bytes'],
] as const;

/** An action may be tried several times, and its entry starts with the first record of them all. */
const FIRST_WINS = new Set<string>(['time', 'first_chain', 'first_at', 'first_bytes']);

const INTO = `insert into entries (${COLUMNS.join()}) values (${COLUMNS.map(() => '?').join()})`;

export const INSERT_IF_NEW = `${INTO} on conflict (request_id) do nothing`;

/**
 * A request's end may be indexed before its start, if a rotation came between them. The end's values win either way.
 */
export const UPSERT = `${INTO} on conflict (request_id) do update set ${COLUMNS.slice(2)
  .map((name) => {
    const kept = `coalesce(${name}, excluded.${name})`;
    if (FIRST_WINS.has(name)) return `${name} = ${kept}`;
    return `${name} = iif(excluded.end_at is null, ${kept}, coalesce(excluded.${name}, ${name}))`;
  })
  .join()}`;

/** The values of `UPSERT`. What a record does not say is null. */
export type Row = (string | number | null)[];

type Columns = Partial<Record<(typeof COLUMNS)[number], unknown>>;

interface RecordLocation {
  readonly chain: number;
  readonly at: number;
  readonly bytes: number;
}

/**
 * Returns undefined for a line that was edited into nonsense. It avoids object spreads, which would double the time of
 * indexing.
 */
export function rowOf(record: AuditRecord, location: RecordLocation, earlier: Row | undefined): Row | undefined {
  const fields = record as Partial<AuditEntry>;
  try {
    const columns = record.type === 'end' ? endColumns(fields, location) : firstColumns(record, location);
    // An `act` record ends an intent, and is a whole entry if no intent could be written. A command has its own end.
    if (record.type === 'act' && record.action !== COMMAND_ACTION) Object.assign(columns, endColumns(fields, location));
    columns.request_id = record.requestId;
    columns.tenant = record.tenant;
    columns.verdict = fields.verdict;
    columns.result = resultOf(record);
    columns.error = fields.error;
    columns.is_finding = fields.findings && 1;
    return COLUMNS.map((column, index) => {
      const before = earlier?.[index] ?? null;
      return before !== null && FIRST_WINS.has(column) ? before : (storable(columns[column]) ?? before);
    });
  } catch {
    return undefined;
  }
}

function firstColumns(record: AuditRecord, { chain, at, bytes }: RecordLocation): Columns {
  const fields = record as Partial<AuditEntry>;
  const kind = kindOf(record);
  const writes = isWrite(fields);
  const changedSecret = fields.action?.startsWith('secret.') ? fields.target : undefined;
  return {
    time: Date.parse(record.time),
    kind,
    sandbox: fields.sandbox,
    subject: fields.subject,
    host: fields.host,
    secret: fields.secret ?? fields.withheldSecret ?? changedSecret,
    subject_secret: fields.subjectSecret ?? (fields.subject && changedSecret),
    refusals: fields.counts && refusalsIn(fields.counts).reduce((sum, [, total]) => sum + total, 0),
    what: writes || fields.verdict === 'deny' ? whatOf(fields).slice(0, MAX_WHAT_CHARACTERS) : null,
    effect: fields.effect,
    seems_write: writes ? 1 : null,
    is_quiet: fields.quiet ? 1 : null,
    is_unseen: isUnseen({ kind, status: fields.status }) ? 1 : null,
    first_chain: chain,
    first_at: at,
    first_bytes: bytes,
  };
}

/** Leaves out a counted record's numbers, so that a summary lists a flood as one line. */
function whatOf(fields: Partial<AuditEntry>): string {
  if (!fields.counts) return describeEntry(fields);
  const causes = refusalsIn(fields.counts).map(([cause]) => cause);
  return `${causes.sort().join(', ')}: counted only`;
}

function endColumns(
  { operations, status, bytesSent, bytesReceived, model, inputTokens, outputTokens }: Partial<AuditEntry>,
  location: RecordLocation,
): Columns {
  return {
    // The first release marked a WebSocket only by this status.
    seems_write: status === 101 ? 1 : operations && Number(!operations.every(isRead)),
    is_unseen: status === 101 ? 1 : null,
    sent: bytesSent,
    received: bytesReceived,
    model,
    input_tokens: inputTokens,
    output_tokens: outputTokens,
    end_chain: location.chain,
    end_at: location.at,
    end_bytes: location.bytes,
  };
}

/** An edited line may hold anything, and libsql aborts on what it cannot bind. */
function storable(value: unknown): string | number | null {
  return typeof value === 'string' || typeof value === 'number' ? value : null;
}
