// The log as a reviewer reads it: one entry for each request, connection, DNS name or action.
import { holderOf } from '../../../core/actor.ts';
import { DEFAULT_PORTS, type Scheme } from '../../http/message.ts';
import type { AuditAction, AuditRecord, CommandEnd, Outcome, RequestFacts, Attribution } from '../record.ts';
import { type Result, resultOf } from './result.ts';

export const KINDS = ['request', 'connection', 'suppressed', 'dns', 'lifecycle', 'admin'] as const;
export type Kind = (typeof KINDS)[number];
/** What a query lists unless it is told otherwise. */
export const TRAFFIC: readonly Kind[] = ['request', 'connection', 'suppressed'];

export type AuditEntry = Attribution &
  Partial<RequestFacts & Outcome & CommandEnd & Omit<AuditAction, 'kind'>> & {
    kind: Kind;
    requestId: string;
    time: string;
    counts?: Record<string, number>;
    /** Is set for a request or a connection. */
    result?: Result | undefined;
    /** Is set only for an action that is not known to be done. An action that `failed` changed nothing. */
    outcome?: 'failed' | 'unknown';
  };

/** What only a sandbox's lifecycle records say of it. */
export interface SandboxFacts {
  readonly owner: string | null;
  readonly name: string | null;
}

/** `end` belongs to a request that was sent, to a command, or to an action's intent. */
export function entryOf(first: AuditRecord, end: AuditRecord | undefined, { owner, name }: SandboxFacts): AuditEntry {
  const {
    v: _v,
    seq: _seq,
    prev: _prev,
    hash: _hash,
    type,
    ...fields
  } = { ...first, ...end, ...(owner && { owner }), ...(name && { name }), type: first.type, time: first.time };
  if (type === 'act' || type === 'intent') return actionEntry(first, end, fields as AuditEntry);
  if (type === 'dns' || type === 'suppressed') return { kind: kindOf(first), ...fields } as AuditEntry;
  const entry = { status: null, ...fields } as AuditEntry;
  const findings = [
    ...new Set([first, end].flatMap((record) => (record && 'findings' in record && record.findings) || [])),
  ];
  return { ...entry, kind: kindOf(first), result: resultOf(end ?? first), ...(findings.length > 0 && { findings }) };
}

/**
 * Only an `act` record says that an action was done. A later try may be the system's, so the first record names the
 * actor.
 */
function actionEntry(first: AuditRecord, end: AuditRecord | undefined, fields: AuditEntry): AuditEntry {
  const { status: _status, ...merged } = fields;
  const entry = { ...merged, actor: (first as Partial<AuditAction>).actor };
  return first.type === 'act' || end?.type === 'act' ? entry : { ...entry, outcome: merged.outcome ?? 'unknown' };
}

export function kindOf(first: AuditRecord): Kind {
  if ('action' in first) return first.kind;
  if (first.type === 'dns' || first.type === 'suppressed') return first.type;
  return 'method' in first && first.method ? 'request' : 'connection';
}

/** Gives the owner of a lifecycle record's sandbox. An older record names it only as the actor that made the sandbox. */
export function ownerIn(record: AuditRecord): string | undefined {
  if (!('action' in record) || record.kind !== 'lifecycle') return undefined;
  const { owner, action, actor } = record;
  if (typeof owner === 'string') return owner;
  const isCreation = action === 'sandbox.create' || action === 'sandbox.branch';
  return isCreation && typeof actor === 'string' ? holderOf(actor) : undefined;
}

/** Whether something passed, or was tried, of which the log cannot say what it was. */
export function isUnseen({ kind, status }: Pick<AuditEntry, 'kind' | 'status'>): boolean {
  return kind === 'connection' || kind === 'suppressed' || status === 101;
}

export function isUnderWay({ outcome, result }: AuditEntry): boolean {
  return outcome === 'unknown' || result === 'pending';
}

export function describeEntry(entry: Partial<AuditEntry>): string {
  const { method, operations, action, target, details, counts, outcome } = entry;
  const doubt = outcome && (outcome === 'failed' ? '(failed)' : '(outcome unknown)');
  if (action) {
    const facts = Object.entries(details ?? {}).map(([key, value]) => `${key}=${value}`);
    const when = entry.minDurationMs === undefined ? 'after' : 'within';
    const exit = entry.exitCode !== undefined && `(exit ${entry.exitCode} ${when} ${entry.durationMs} ms)`;
    return [action, doubt, target, ...facts, exit].filter(Boolean).join(' ');
  }
  if (counts)
    return Object.entries(counts)
      .map(([cause, total]) => `${total} more: ${cause}`)
      .join(', ');
  return (
    [
      entry.kind === 'dns' ? 'DNS' : method,
      destinationOf(entry),
      operations && `(${operations.join(', ')})`,
      entry.websocket && '(WebSocket)',
      describeFields(entry.fields),
    ]
      .filter(Boolean)
      .join(' ') || '-'
  );
}

/** A guest chose the values, so any that could pass for another field is quoted. */
export function describeFields(fields: AuditEntry['fields']): string {
  return Object.entries(fields ?? {})
    .map(([name, value]) => `${name}=${/^[\w#@./:+-]+$/.test(value) ? value : JSON.stringify(value)}`)
    .join(' ');
}

/** Gives the host, with its port unless that is the scheme's own. */
export function authorityIn({ scheme, host, port }: Partial<AuditEntry>): string {
  return `${host ?? ''}${host && port && port !== DEFAULT_PORTS[scheme as Scheme] ? `:${port}` : ''}`;
}

/** This names no scheme of HTTP, so it leaves out only the port of HTTPS. */
function destinationOf({ scheme, host, port, path, database, role }: Partial<AuditEntry>): string {
  const address = authorityIn({ scheme: 'https', host, port });
  if (scheme !== 'postgres') return `${address}${path ?? ''}`;
  return `postgres://${role ? `${role}@` : ''}${address}${database ? `/${database}` : ''}`;
}
