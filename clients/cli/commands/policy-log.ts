// The policy commands that read the audit log: replay and learn.
import type { Command } from 'commander';
import type { PolicySources } from '../../../broker/admin/views.ts';
import { type AuditEntry, TRAFFIC } from '../../../broker/audit/query/entry.ts';
import type { AuditFilter } from '../../../broker/audit/query/filter.ts';
import type { Replayed } from '../../../broker/policy-tools/replay.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { type AuditSource, filterOf, mentionBranches, pagesOf, withAuditLog, withAuditSource } from '../audit-query.ts';
import { runningDaemon } from '../calls.ts';
import { count, printJson, printLine, printTable, progress, shorten } from '../output.ts';
import { findPolicy, isPolicyFile } from '../policy-files.ts';
import { remoteDaemon } from '../remote.ts';
import { ownTenant } from '../tenant.ts';

const MAX_REQUEST_WIDTH = 120;
/** A remote daemon's entries are held in memory. */
const MAX_REMOTE_ENTRIES = 500_000;

interface Flags {
  sandbox?: string;
  descendants?: boolean;
  json?: boolean;
}

export function registerLogCommands(policy: Command): void {
  policy
    .command('replay')
    .description('list which logged requests a policy would decide differently')
    .argument('[file|name]', "by default, the sandbox's own policy")
    .option('--sandbox <id>', "only this sandbox's requests, under its grants and narrowings")
    .option('--descendants', "include the sandbox's branches")
    .option('--json', 'print JSON Lines')
    .action(replayLog);
  policy
    .command('learn')
    .description('draft a least-privilege policy from logged requests')
    .argument('[file|name]', "the run's policy, whose credentials, conditions and denials are kept")
    .option('--sandbox <id>', "only this sandbox's requests")
    .option('--descendants', "include the sandbox's branches")
    .action(learnFromLog);
}

/** Calls `use` with the selected audit entries, and throws if there are none. */
async function withEntries<Result>(
  { sandbox, descendants }: Flags,
  use: (entries: Iterable<AuditEntry>) => Result,
): Promise<Result> {
  const wanted = { ...filterOf({ sandbox, descendants }), hidesQuiet: false };
  if (remoteDaemon()) return use(await withAuditSource((source) => fetchEntries(source, wanted)));
  // A policy belongs to one tenant, so another tenant's traffic counts only if its sandbox is named.
  const filter = sandbox === undefined ? { ...wanted, tenant: ownTenant() } : wanted;
  return withAuditLog(async (log) => {
    await mentionBranches(log, filter);
    const others = filter === wanted ? 0 : log.summary(wanted).totals.requests - log.summary(filter).totals.requests;
    if (others > 0)
      progress(
        `outkey: note: this leaves out ${others} of other tenants' entries. Name one of their sandboxes with --sandbox.`,
      );
    if (log.page(filter, 'newest', 1).entries.length > 0) return use(log.entries(withLifecycle(filter)));
    log.requireWhole();
    throw noEntries(sandbox);
  });
}

async function fetchEntries(source: AuditSource, filter: AuditFilter): Promise<AuditEntry[]> {
  await mentionBranches(source, filter);
  const entries: AuditEntry[] = [];
  for await (const page of pagesOf(source, withLifecycle(filter))) {
    if (entries.push(...page) <= MAX_REMOTE_ENTRIES) continue;
    const message = `The log has more than ${MAX_REMOTE_ENTRIES} such entries.`;
    throw new OutkeyError('too_large', message, "Name a sandbox with --sandbox, or run this on the daemon's host.");
  }
  if (entries.every(({ action }) => action)) throw noEntries(filter.sandbox);
  return entries;
}

/** A replay follows taints into branches, which only the lifecycle's records show. */
function withLifecycle(filter: AuditFilter): AuditFilter {
  return { ...filter, kinds: [...TRAFFIC, 'lifecycle'] };
}

function noEntries(sandbox: string | undefined): OutkeyError {
  const message = `The audit log has no entries${sandbox === undefined ? '' : ` for ${sandbox}`}.`;
  return new OutkeyError('not_found', message, 'Run the agent first. `outkey audit query` shows what is there.');
}

/** The log outlives a sandbox, and is read without a daemon. */
async function sourcesIfKnown(sandbox: string): Promise<PolicySources | undefined> {
  const { sourcesOf } = await import('../policy-in-force.ts');
  const daemon = await runningDaemon();
  try {
    if (daemon) return await sourcesOf(daemon, sandbox);
  } catch (error) {
    if (!(error instanceof OutkeyError && error.code === 'not_found')) throw error;
  }
  progress(`outkey: note: no running daemon has ${sandbox}, so its grants and narrowings are left out.`);
  return undefined;
}

async function replayLog(reference: string | undefined, { json, ...flags }: Flags): Promise<void> {
  const { policyInForce } = await import('../policy-in-force.ts');
  const { replay } = await import('../../../broker/policy-tools/replay.ts');
  const sources = flags.sandbox === undefined ? undefined : await sourcesIfKnown(flags.sandbox);
  const policy = await policyInForce(reference, sources);
  const knows = {
    guardrails: sources !== undefined || !isPolicyFile(reference ?? ''),
    narrowing: sources !== undefined,
  };
  const { results, unchanged, skipped } = await withEntries(flags, (entries) => replay(policy, entries, knows));
  if (json) for (const result of results) printJson(result);
  else if (results.length > 0) printTable(['COUNT', 'REQUEST', 'WAS', 'NOW'], results.map(toRow));
  const total = (isKnown: boolean): number =>
    results.reduce((sum, each) => sum + ((each.now !== null) === isKnown ? each.count : 0), 0);
  const lines = [
    `${count(total(true), 'request')} would be decided differently, and ${unchanged} as before.`,
    total(false) > 0 && `For ${total(false)} it cannot be told: the log holds no query values, headers or bodies.`,
    skipped > 0 && `Entries that these rules did not decide were skipped: ${skipped}.`,
  ];
  for (const line of lines) if (line) (json ? progress : printLine)(line);
}

async function learnFromLog(reference: string | undefined, flags: Flags): Promise<void> {
  const base = reference === undefined ? undefined : await findPolicy(reference);
  const { learn } = await import('../../../broker/policy-tools/learn.ts');
  const draft = await withEntries(flags, (entries) => learn(entries, base));
  for (const line of draft.split('\n')) printLine(line);
}

function toRow({ count: times, request, operations, was, now, lacks }: Replayed): string[] {
  const text = [request, ...operations.map((operation) => `(${operation})`)].join(' ');
  const ruling = ({ verdict, secret }: Replayed['was']): string => (secret ? `${verdict}, with ${secret}` : verdict);
  return [
    String(times),
    shorten(text, MAX_REQUEST_WIDTH),
    ruling(was),
    now ? ruling(now) : `cannot tell: the log lacks ${lacks}`,
  ];
}
