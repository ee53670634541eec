import { printable } from '../../../core/text.ts';
import type { AuditEntry } from '../query/entry.ts';

const COLUMNS: readonly (keyof AuditEntry)[] = [
  ...([
    'time',
    'kind',
    'requestId',
    'sandbox',
    'verdict',
    'status',
    'method',
    'scheme',
    'host',
    'port',
    'path',
  ] as const),
  ...([
    'operations',
    'policy',
    'policyHash',
    'rule',
    'layer',
    'secret',
    'secretVersion',
    'approval',
    'findings',
  ] as const),
  ...(['error', 'reason', 'bytesSent', 'bytesReceived', 'firstByteMs', 'durationMs', 'vendorRequestId'] as const),
  ...(['action', 'actor', 'target', 'details', 'counts', 'outcome', 'tenant', 'owner', 'exitCode'] as const),
];

/** The format is that of RFC 4180. */
export const CSV_HEADER = `${COLUMNS.join()}\r\n`;

export function csvRow(entry: AuditEntry): string {
  return `${COLUMNS.map((column) => jailed(entry[column])).join()}\r\n`;
}

function jailed(value: unknown): string {
  if (value === undefined || value === null) return '';
  if (typeof value === 'number') return String(value);
  const flat = Array.isArray(value) ? value.join(' | ') : value;
  const text = printable(typeof flat === 'string' ? flat : JSON.stringify(flat));
  // A spreadsheet runs a cell that starts with one of these signs. In some locales a semicolon starts a cell, even in
  // quotes.
  return `"${text.replace(/(^|;)(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'").replaceAll('"', '""')}"`;
}
