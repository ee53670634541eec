// `outkey audit summary` as text.
import type { Summary, TallyList, TokenTally } from '../../../broker/audit/query/summary.ts';
import { DEFAULT_TENANT } from '../../../core/home.ts';
import { printLine, printTable } from '../output.ts';

const TOP = 10;

export function printSummary(summary: Summary): void {
  printTotals(summary.totals);
  const { tenants, tokens, omitted } = summary;
  const tallies = (title: string, list: TallyList): void => {
    const rows = summary[list].map((each) => [each.requests, each.denied, each.failed, each.lastAt, labelOf(each)]);
    printSection(['COUNT', 'DENIED', 'FAILED', 'LAST', title], rows, omitted[list]);
  };
  if (tenants.some(({ name }) => name !== DEFAULT_TENANT)) tallies('TENANT', 'tenants');
  tallies('OWNER', 'owners');
  tallies('SANDBOX', 'sandboxes');
  tallies('HOST', 'hosts');
  tallies('SECRET', 'secrets');
  tallies('WRITE', 'writes');
  tallies('DENIAL', 'denials');
  printTokens('TASK', tokens.sandboxes, omitted.tokenSandboxes);
  printTokens('SUBJECT', tokens.subjects, omitted.tokenSubjects);
  printTokens('MODEL', tokens.models, omitted.tokenModels);
}

function printTotals(totals: Summary['totals']): void {
  const { requests, allowed, denied, writes, unknownWrites, failedWrites, findings, unseen } = totals;
  const { bytesSent, bytesReceived, inputTokens, outputTokens } = totals;
  printLine(`${requests} in all: ${allowed} allowed (${writes} may have changed something) and ${denied} denied.`);
  if (unknownWrites + failedWrites > 0)
    printLine(`Writes: ${writes - unknownWrites} succeeded, ${failedWrites} failed, ${unknownWrites} unknown.`);
  printLine(
    `${findings} with findings, and ${unseen} not inspected. ${bytesSent} bytes sent, ${bytesReceived} received.`,
  );
  if (inputTokens + outputTokens > 0) printLine(`${inputTokens} input tokens and ${outputTokens} output tokens.`);
}

function printTokens(title: string, tallies: readonly TokenTally[], omitted: number | undefined): void {
  const rows = tallies.map((each) => [each.calls, each.inputTokens, each.outputTokens, labelOf(each)]);
  printSection(['CALLS', 'INPUT TOKENS', 'OUTPUT TOKENS', title], rows, omitted);
}

function labelOf({ name, sandboxName }: { name: string; sandboxName?: string | null }): string {
  return sandboxName ? `${name} (${sandboxName})` : name;
}

function printSection(header: readonly string[], rows: readonly (string | number)[][], omitted = 0): void {
  if (rows.length === 0) return;
  printLine('');
  printTable(
    header,
    rows.slice(0, TOP).map((row) => row.map(String)),
  );
  if (rows.length > TOP) printLine(`… and ${rows.length - TOP + omitted} more.`);
}
