// `outkey audit summary` as text.
import type { Summary, Tally, TokenTally } from '../../../broker/audit/query/summary.ts';
import { DEFAULT_TENANT } from '../../../core/home.ts';
import { printLine, printTable } from '../output.ts';

const TOP = 10;

export function printSummary(summary: Summary): void {
  const { requests, allowed, denied, writes, findings, unseen, bytesSent, bytesReceived } = summary.totals;
  printLine(`${requests} entries: ${allowed} allowed (${writes} may have changed something) and ${denied} denied.`);
  printLine(
    `${findings} with findings, and ${unseen} not inspected. ${bytesSent} bytes sent, ${bytesReceived} received.`,
  );
  const { inputTokens, outputTokens } = summary.totals;
  if (inputTokens + outputTokens > 0) printLine(`${inputTokens} input tokens and ${outputTokens} output tokens.`);

  const { sandboxes: SANDBOX, hosts: HOST, secrets: SECRET, writes: WRITE, denials: DENIAL } = summary;
  // An older daemon sends none of these.
  const { owners: OWNER = [], tenants = [], tokens } = summary as Partial<Summary>;
  if (tenants.some(({ name }) => name !== DEFAULT_TENANT)) printTallies('TENANT', tenants);
  for (const [title, tallies] of Object.entries({ OWNER, SANDBOX, HOST, SECRET, WRITE, DENIAL }))
    printTallies(title, tallies);
  if (!tokens) return;
  const TASK = tokens.sandboxes.map((each) => ({
    ...each,
    name: each.sandboxName ? `${each.name} (${each.sandboxName})` : each.name,
  }));
  for (const [title, tallies] of Object.entries({ TASK, SUBJECT: tokens.subjects, MODEL: tokens.models }))
    printTokens(title, tallies);
}

function printTallies(title: string, tallies: readonly Tally[]): void {
  const rows = tallies.map((each) => [`${each.requests}`, `${each.denied}`, each.lastAt, each.name]);
  printSection(['COUNT', 'DENIED', 'LAST', title], rows);
}

function printTokens(title: string, tallies: readonly TokenTally[]): void {
  const rows = tallies.map((each) => [`${each.calls}`, `${each.inputTokens}`, `${each.outputTokens}`, each.name]);
  printSection(['CALLS', 'INPUT TOKENS', 'OUTPUT TOKENS', title], rows);
}

function printSection(header: readonly string[], rows: readonly string[][]): void {
  if (rows.length === 0) return;
  printLine('');
  printTable(header, rows.slice(0, TOP));
  if (rows.length > TOP) printLine('… and more.');
}
