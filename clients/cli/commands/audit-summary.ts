// `outkey audit summary` as text.
import type { Summary, TallyList, TokenTally } from '../../../broker/audit/query/summary.ts';
import { DEFAULT_TENANT } from '../../../core/home.ts';
import { printLine, printTable } from '../output.ts';

const TOP = 10;

export function printSummary(summary: Summary): void {
  printTotals(summary.totals);
  const { tenants, tokens, omitted } = summary;
  const tallies = (title: string, list: TallyList): void => {
    const rows = summary[list].map(({ requests, denied, failed, lastAt, name }) => [
      requests,
      denied,
      failed,
      lastAt,
      name,
    ]);
    printSection(['COUNT', 'DENIED', 'FAILED', 'LAST', title], rows, omitted[list]);
  };
  if (tenants.some(({ name }) => name !== DEFAULT_TENANT)) tallies('TENANT', 'tenants');
  tallies('OWNER', 'owners');
  tallies('SANDBOX', 'sandboxes');
  tallies('HOST', 'hosts');
  tallies('SECRET', 'secrets');
  tallies('WRITE', 'writes');
  tallies('DENIAL', 'denials');
  const tasks = tokens.sandboxes.map((each) => ({
    ...each,
    name: each.sandboxName ? `${each.name} (${each.sandboxName})` : each.name,
  }));
  printTokens('TASK', tasks, omitted.tokenSandboxes);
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
  const rows = tallies.map(({ calls, inputTokens, outputTokens, name }) => [calls, inputTokens, outputTokens, name]);
  printSection(['CALLS', 'INPUT TOKENS', 'OUTPUT TOKENS', title], rows, omitted);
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
