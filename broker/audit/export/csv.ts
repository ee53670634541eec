import { csvLine } from '../../../core/csv.ts';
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
  ...(['action', 'actor', 'target', 'details', 'counts', 'outcome', 'tenant', 'owner', 'exitCode', 'subject'] as const),
  ...(['effect', 'fields', 'taints', 'database', 'role'] as const),
  ...(['model', 'inputTokens', 'outputTokens', 'tokensEstimated'] as const),
  ...(['result', 'withheldSecret', 'subjectSecret', 'tainted', 'heldWrite'] as const),
];

export const CSV_HEADER = `${COLUMNS.join()}\r\n`;

export function csvRow(entry: AuditEntry): string {
  return csvLine(COLUMNS.map((column) => entry[column]));
}
