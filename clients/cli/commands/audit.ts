import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { type AuditEntry, describeEntry, describeFields } from '../../../broker/audit/query/entry.ts';
import type { AuditLog } from '../../../broker/audit/query/log.ts';
import { DEFAULT_TENANT, locateHome } from '../../../core/home.ts';
import { printable } from '../../../core/text.ts';
import { laterEntries, SETTLE_MS } from '../audit-follow.ts';
import {
  type AuditSource,
  chosenTenant,
  type FilterFlags,
  filterOf,
  gatherAuditLog,
  mentionBranches,
  pagesOf,
  requireKnownNames,
  withAuditLog,
  withAuditSource,
  withFilterFlags,
} from '../audit-query.ts';
import { jsonLine, printAll, printJson, printLine, progress, shorten } from '../output.ts';
import { remoteDaemon } from '../remote.ts';
import { wholeNumber } from '../values.ts';
import { registerExportCommand } from './audit-export.ts';
import { printSummary } from './audit-summary.ts';
import { registerVerifyCommands } from './audit-verify.ts';

const HEADER = ['TIME', 'ID', 'SANDBOX', 'OWNER', 'VERDICT', 'STATUS', 'SECRET', 'REQUEST', 'WHY'];
const MAX_REQUEST_WIDTH = 100;
const ROWS_TO_MEASURE = 1000;
const MAX_TAIL_ENTRIES = 10_000;
const POLL_MS = 250;
const GATHER_MS = 2000;

type Flags = FilterFlags & { json?: boolean };
type TailFlags = Flags & { lines: number; follow?: boolean };

export function registerAuditCommands(program: Command): void {
  const audit = program.command('audit').description('query, export and verify the audit log');
  const filtered = (name: string, description: string): Command =>
    withFilterFlags(audit.command(name).description(description)).option('--json', 'print JSON Lines');
  filtered('query', 'list entries, oldest first').action(query);
  filtered('tail', 'list the newest entries')
    .option('-n, --lines <count>', 'how many, up to 10,000', wholeNumber, 20)
    .option('-f, --follow', 'keep printing new entries')
    .action(tail);
  filtered('summary', 'count entries and tokens, and list writes and denials').action(summary);
  audit
    .command('show')
    .description('print every field of one entry')
    .argument('<id>', "the entry's id, or a prefix of it")
    .option('--json', 'print one JSON object')
    .action(show);
  registerExportCommand(audit);
  registerVerifyCommands(audit);
  audit.command('reindex').description('rebuild the query index from the log').action(reindex);
}

function query(flags: Flags): Promise<void> {
  return withAuditSource(async (source) => {
    const filter = filterOf(flags);
    await requireKnownNames(source, filter);
    const widths: number[] = [];
    for await (const entries of pagesOf(source, filter)) await printAll(render(entries, flags, widths));
    if (!flags.json) await mentionBranches(source, filter);
  });
}

/** Streams a table, taking column widths from its first rows. Empty `widths` mean that the header is still due. */
function* render(entries: Iterable<AuditEntry>, { json }: Flags, widths: number[]): Generator<string, void> {
  if (json) {
    for (const entry of entries) yield jsonLine(entry);
    return;
  }
  const pending = widths.length > 0 ? [] : [HEADER];
  for (const entry of entries) {
    pending.push(toRow(entry).map(printable));
    if (pending.length >= ROWS_TO_MEASURE) yield* alignRows(pending.splice(0), widths);
  }
  yield* alignRows(pending, widths);
}

/** Widens `widths` to fit the rows, then yields each row as a padded line. */
function* alignRows(rows: readonly string[][], widths: number[]): Generator<string, void> {
  for (const row of rows) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  for (const row of rows) {
    const padded = row.map((cell, column) => cell.padEnd(widths[column] ?? 0));
    yield `${padded.join('  ').trimEnd()}\n`;
  }
}

function toRow(entry: AuditEntry): string[] {
  const {
    time,
    requestId,
    tenant,
    sandbox,
    verdict,
    kind,
    status,
    secret,
    error,
    rule,
    actor,
    findings = [],
    approval,
  } = entry;
  const what = describeEntry({ ...entry, fields: undefined });
  const whose = tenant === DEFAULT_TENANT ? '' : `${tenant}/`;
  // An allowed request must not pass for one that worked.
  const result = verdict === 'allow' && entry.result !== 'succeeded' && entry.result;
  const people = [approval?.by && `answered by ${approval.by}`, actor && `by ${actor}`];
  const why = new Set([
    result,
    ...findings,
    error,
    rule,
    ...people,
    ...(entry.taints ?? []).map((taint) => `taints ${taint}`),
  ]);
  return [
    time,
    requestId.slice(0, 8),
    `${whose}${sandbox ?? '-'}${entry.name ? ` (${entry.name})` : ''}`,
    entry.owner ?? '-',
    verdict ?? kind,
    String(status ?? '-'),
    secret ?? (entry.withheldSecret ? `${entry.withheldSecret} (withheld)` : '-'),
    // A long path must not push the recorded fields out of sight.
    `${shorten(what, MAX_REQUEST_WIDTH)} ${shorten(describeFields(entry.fields), MAX_REQUEST_WIDTH)}`.trimEnd(),
    [...why].filter(Boolean).join(', '),
  ];
}

async function tail(flags: TailFlags): Promise<void> {
  if (!flags.follow) {
    return withAuditSource(async (source) => {
      await requireKnownNames(source, filterOf(flags));
      await printNewest(source, flags, []);
    });
  }
  if (remoteDaemon()) await withAuditSource((source) => followRemote(source, flags));
  else await withAuditLog((log) => follow(log, flags));
}

/** Returns the newest entries. That is at least one, if there is any, even when none is to be printed. */
async function printNewest(source: AuditSource, flags: TailFlags, widths: number[]): Promise<AuditEntry[]> {
  const newest: AuditEntry[] = [];
  const most = Math.min(Math.max(flags.lines, 1), MAX_TAIL_ENTRIES);
  for await (const entries of pagesOf(source, filterOf(flags), 'newest', most)) newest.push(...entries);
  await printAll(render(newest.slice(0, flags.lines).reverse(), flags, widths));
  return newest;
}

async function followRemote(source: AuditSource, flags: TailFlags): Promise<void> {
  const widths: number[] = [];
  const newest = await printNewest(source, flags, widths);
  for await (const entries of laterEntries(source, filterOf(flags), newest))
    await printAll(render(entries, flags, widths));
}

async function follow(log: AuditLog, flags: TailFlags): Promise<void> {
  const filter = filterOf(flags);
  const widths: number[] = [];
  let seen = log.newest;
  await printNewest(log, flags, widths);
  for (let gatheredAt = Date.now(); process.stdout.writable; log.refresh()) {
    if (Date.now() - gatheredAt > GATHER_MS) gatheredAt = await gatherAuditLog().then(Date.now);
    const arrivals = log.arrivals(filter, seen);
    const waiting = arrivals.findIndex(
      ({ entry, isUnderWay }) => isUnderWay && Date.now() - Date.parse(entry.time) < SETTLE_MS,
    );
    const ready = waiting === -1 ? arrivals : arrivals.slice(0, waiting);
    await printAll(
      render(
        ready.map(({ entry }) => entry),
        flags,
        widths,
      ),
    );
    seen = ready.at(-1)?.id ?? seen;
    if (ready.length === 0) await sleep(POLL_MS);
  }
}

function show(id: string, { json }: Flags): Promise<void> {
  return withAuditSource(async (source) => {
    const entry = await source.find(chosenTenant(), id);
    if (json) return printJson(entry);
    for (const [field, value] of Object.entries(entry)) {
      if (value !== null)
        printLine(`${field.padEnd(16)}${typeof value === 'object' ? JSON.stringify(value) : String(value)}`);
    }
  });
}

function summary(flags: Flags): Promise<void> {
  return withAuditSource(async (source) => {
    await requireKnownNames(source, filterOf(flags));
    const found = await source.summary(filterOf(flags));
    if (flags.json) return printJson(found);
    printSummary(found);
    await mentionBranches(source, filterOf(flags));
  });
}

async function reindex(): Promise<void> {
  (await import('../../../broker/audit/query/index-db.ts')).removeIndexDb(locateHome().auditIndex);
  await withAuditLog((log) => progress(`Indexed ${log.newest} entries.`));
}
