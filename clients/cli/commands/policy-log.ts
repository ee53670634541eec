// The commands that hold a policy against the audit log.
import type { Command } from 'commander';
import type { AuditEntry } from '../../../broker/audit/entry.ts';
import type { Replayed } from '../../../broker/policy/tools/replay.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { DEFAULT_TENANT } from '../../../core/home.ts';
import { withAuditLog } from '../audit-filter.ts';
import { printJson, printLine, printTable, progress } from '../output.ts';
import { count, loadPolicy } from '../policy-files.ts';

const MAX_REQUEST_WIDTH = 120;

interface Flags {
  sandbox?: string;
  json?: boolean;
}

export function registerLogCommands(policy: Command): void {
  policy
    .command('replay')
    .description('say which logged requests a policy would decide differently')
    .argument('<file>')
    .option('--sandbox <id>', 'only those of one sandbox')
    .option('--json', 'print JSON Lines')
    .action(replayLog);
  policy
    .command('learn')
    .description('draft narrow rules from logged requests')
    .argument('[file]', "the run's policy, whose credentials, conditions and denials are kept")
    .option('--sandbox <id>', 'only those of one sandbox')
    .action(learnFromLog);
}

/** The only place where these commands read the log. */
async function readEntries(sandbox: string | undefined): Promise<AuditEntry[]> {
  const entries = await withAuditLog((log) => [...log.entries({ tenant: DEFAULT_TENANT, sandbox })]);
  if (entries.length > 0) return entries;
  throw new OutkeyError(
    'not_found',
    `The audit log has no entries${sandbox === undefined ? '' : ` for ${sandbox}`}.`,
    'Run the agent first. `outkey audit query` shows what is there.',
  );
}

async function replayLog(file: string, { sandbox, json }: Flags): Promise<void> {
  const policy = await loadPolicy(file);
  const { replay } = await import('../../../broker/policy/tools/replay.ts');
  const { results, unchanged, skipped } = replay(policy, await readEntries(sandbox));
  if (json) for (const result of results) printJson(result);
  else if (results.length > 0) printTable(['COUNT', 'REQUEST', 'WAS', 'NOW'], results.map(toRow));
  const total = (isKnown: boolean): number =>
    results.reduce((sum, each) => sum + ((each.now !== null) === isKnown ? each.count : 0), 0);
  const lines = [
    `${count(total(true), 'request')} would be decided differently, and ${unchanged} as before.`,
    total(false) > 0 && `For ${total(false)} it cannot be told: the log holds no query values, headers or bodies.`,
    skipped > 0 && `Entries on which no policy decided were passed over: ${skipped}.`,
  ];
  for (const line of lines) if (line) (json ? progress : printLine)(line);
}

async function learnFromLog(file: string | undefined, { sandbox }: Flags): Promise<void> {
  const base = file === undefined ? undefined : await loadPolicy(file);
  const { learn } = await import('../../../broker/policy/tools/learn.ts');
  for (const line of learn(await readEntries(sandbox), base).split('\n')) printLine(line);
}

function toRow({ count: times, request, operations, was, now, lacks }: Replayed): string[] {
  const text = [request, ...operations.map((operation) => `(${operation})`)].join(' ');
  const ruling = ({ verdict, secret }: Replayed['was']): string => (secret ? `${verdict}, with ${secret}` : verdict);
  return [
    String(times),
    text.length > MAX_REQUEST_WIDTH ? `${text.slice(0, MAX_REQUEST_WIDTH - 1)}…` : text,
    ruling(was),
    now ? ruling(now) : `cannot tell: the log lacks ${lacks}`,
  ];
}
