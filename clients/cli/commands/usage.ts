import { type Command, Option } from 'commander';
import type { Dimension, UsageReport } from '../../../orchestrator/teams/usage.ts';
import { usageQuery } from '../../sdk/usage.ts';
import { callDaemon, connectDaemon } from '../calls.ts';
import { formatBytes, printAll, printJson, printTable, progress } from '../output.ts';
import { pastTime } from '../values.ts';

const FIGURES = ['sandboxSeconds', 'cpuSeconds', 'storedBytes', 'requests'] as const;

interface Flags {
  by: Dimension;
  since?: number;
  format?: 'csv' | 'metrics';
  json?: boolean;
}

export function registerUsageCommand(program: Command): void {
  program
    .command('usage')
    .description('show what was used')
    .option('--by <key>', 'tenant, token, policy, subject or label:KEY', 'tenant')
    .option('--since <time>', 'from this day in UTC, such as 7d or 2026-01-01 (default: 30d)', pastTime)
    .addOption(new Option('--format <format>', "CSV, or Prometheus's text").choices(['csv', 'metrics']))
    .addOption(new Option('--json', 'print JSON Lines').conflicts('format'))
    .action(showUsage);
}

async function showUsage({ format, json, ...flags }: Flags): Promise<void> {
  if (format === 'metrics') {
    const reply = await (await connectDaemon()).open('GET', `/v1/usage/metrics?${usageQuery(flags)}`);
    return printAll([await process.getBuiltinModule('node:stream/consumers').text(reply)]);
  }
  const { since, usage } = await callDaemon<UsageReport>('GET', `/v1/usage?${usageQuery(flags)}`);
  if (json) return usage.forEach(printJson);
  const keys = [...new Set(['tenant', flags.by] as const)];
  if (format === 'csv') {
    const { csvLine } = await import('../../../core/csv.ts');
    const columns = [...keys, ...FIGURES];
    return printAll([`${columns.join()}\r\n`, ...usage.map((row) => csvLine(columns.map((column) => row[column])))]);
  }
  const hours = (seconds: number): string => (seconds / 3600).toFixed(2);
  printTable(
    [
      ...keys.map((key) => key.replace(/^\w+/, (word) => word.toUpperCase())),
      'HOURS',
      'CPU HOURS',
      'STORED',
      'REQUESTS',
    ],
    usage.map((row) => [
      ...keys.map((key) => row[key] ?? '-'),
      ...[hours(row.sandboxSeconds), hours(row.cpuSeconds), formatBytes(row.storedBytes), String(row.requests)],
    ]),
  );
  progress(`This counts from the start of ${since} in UTC. STORED is as of now.`);
}
