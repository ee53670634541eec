import type { Command } from 'commander';
import type { AuditEntry } from '../../../broker/audit/query.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { DEFAULT_TENANT, locateHome } from '../../../core/home.ts';
import { printJson, printTable } from '../output.ts';

const MAX_REQUEST_WIDTH = 100;

export function registerAuditCommands(program: Command): void {
  program
    .command('audit')
    .description('read the record of what sandboxes asked for')
    .command('query')
    .description('list requests and refusals, oldest first')
    .option('--sandbox <id>', 'only those of one sandbox')
    .option('--json', 'print JSON Lines')
    .action(query);
}

async function query({ sandbox, json }: { sandbox?: string; json?: boolean }): Promise<void> {
  const { queryAudit } = await import('../../../broker/audit/query.ts');
  const { entries, unreadable } = await queryAudit(locateHome().audit, { tenant: DEFAULT_TENANT, sandbox });
  if (json) for (const entry of entries) printJson(entry);
  else printTable(['TIME', 'SANDBOX', 'VERDICT', 'STATUS', 'REQUEST', 'SECRET', 'WHY'], entries.map(toRow));
  if (unreadable.length === 0) return;
  throw new OutkeyError(
    'corrupt_data',
    `The list is incomplete: ${unreadable.length} line(s) could not be read, the first at ${unreadable[0]}.`,
    'If a newer Outkey wrote them, upgrade. Otherwise the log was damaged or edited.',
  );
}

function toRow(entry: AuditEntry): string[] {
  const { time, sandbox, verdict, status, secret, error, rule, counts } = entry;
  const counted = counts && Object.entries(counts).map(([cause, total]) => `${total} more: ${cause}`);
  const why = (counted ?? [error, rule]).filter(Boolean).join(', ');
  return [time, sandbox, verdict, String(status ?? '-'), describeRequest(entry), secret ?? '-', why];
}

function describeRequest({ method, host, port, path }: AuditEntry): string {
  const where = `${host ?? ''}${port && port !== 443 ? `:${port}` : ''}${path ?? ''}`;
  const text = [method, where].filter(Boolean).join(' ') || '-';
  return text.length > MAX_REQUEST_WIDTH ? `${text.slice(0, MAX_REQUEST_WIDTH - 1)}…` : text;
}
