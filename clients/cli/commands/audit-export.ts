// `audit export`, for outside systems and auditors.
import { type Command, Option } from 'commander';
import { type AuditEntry, KINDS } from '../../../broker/audit/query/entry.ts';
import { invalidInput } from '../../../core/errors.ts';
import { DEFAULT_TENANT } from '../../../core/home.ts';
import { parametersOf } from '../../sdk/audit.ts';
import {
  chosenTenant,
  type FilterFlags,
  filterOf,
  pagesOf,
  requireKnownNames,
  withAuditSource,
  withFilterFlags,
} from '../audit-query.ts';
import { withAuditChains } from '../local-store.ts';
import { jsonLine, printAll, progress } from '../output.ts';
import { remoteDaemon, requireLocal } from '../remote.ts';

const FORMATS = ['jsonl', 'csv', 'ocsf', 'signed', 'log'] as const;

export function registerExportCommand(audit: Command): void {
  withFilterFlags(
    audit.command('export').description('print entries of every kind for another system, or signed for an auditor'),
  )
    .addOption(
      new Option('--format <format>', '"signed" has one tenant\'s entries, and "log" is the whole signed log')
        .choices(FORMATS)
        .default('jsonl'),
    )
    .action(exportAs);
}

async function exportAs({ format, ...flags }: FilterFlags & { format: (typeof FORMATS)[number] }): Promise<void> {
  if (format === 'log') return exportLog(flags);
  if (format === 'signed') return exportSigned(flags);
  const [{ CSV_HEADER, csvRow }, { toOcsf }] = await Promise.all([
    import('../../../broker/audit/export/csv.ts'),
    import('../../../broker/audit/export/ocsf.ts'),
  ]);
  const lineOf = { jsonl: jsonLine, csv: csvRow, ocsf: (entry: AuditEntry) => jsonLine(toOcsf(entry)) }[format];
  const filter = { ...filterOf({ kind: [...KINDS], ...flags }), hidesQuiet: false };
  await withAuditSource(async (source) => {
    await requireKnownNames(source, filter);
    const header = format === 'csv' ? [CSV_HEADER] : [];
    for await (const entries of pagesOf(source, filter)) await printAll([...header.splice(0), ...entries.map(lineOf)]);
  });
}

async function exportSigned({ since, until, ...others }: FilterFlags): Promise<void> {
  const [filter] = Object.keys(others);
  if (filter !== undefined) {
    const message = `A signed export has all of a tenant's entries for a period, so it does not take --${filter}.`;
    throw invalidInput(message, 'Give only --since and --until, or choose another format.');
  }
  refuseTerminal();
  const daemon = remoteDaemon();
  if (daemon) return printStream(daemon.chunks('GET', `/v1/audit/export?${parametersOf({ since, until })}`));
  const tenant = chosenTenant();
  if (!tenant) progress(`outkey: note: this exports the tenant ${DEFAULT_TENANT}. Name another with --tenant.`);
  const { exportTenant } = await import('../../../broker/audit/export/tenant-export.ts');
  await withAuditChains((chains) => printStream(exportTenant(chains, tenant ?? DEFAULT_TENANT, { since, until })));
}

async function exportLog(flags: FilterFlags): Promise<void> {
  requireLocal('Unlike --format signed, --format log');
  if (Object.keys(flags).length > 0 || chosenTenant()) {
    throw invalidInput(
      "--format log is the whole log, with every tenant's records.",
      'Leave out the filters and the tenant, or use --format signed for one tenant and a period.',
    );
  }
  refuseTerminal();
  const { writeBundle } = await import('../../../broker/audit/export/bundle.ts');
  const { chainsOf } = await import('../../../broker/audit/sign/verify.ts');
  await withAuditChains(async (chains) => {
    const { files, registered } = await chains.list();
    await writeBundle(chainsOf(chains.folder, registered, files), registered.length, await chains.keys(), printAll);
  });
}

function refuseTerminal(): void {
  if (!process.stdout.isTTY) return;
  const message = 'The log holds unescaped text from guests, which is not for a terminal.';
  throw invalidInput(message, 'Send it to a file: > audit.log');
}

/** Writes with backpressure, and stops if the pipe closes. */
async function printStream(parts: AsyncIterable<string | Buffer>): Promise<void> {
  for await (const part of parts) if (await new Promise((resolve) => process.stdout.write(part, resolve))) return;
}
