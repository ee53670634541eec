// The audit commands' shared filter flags, and their source: this host's log, or the daemon that OUTKEY_URL names.
import { accessSync, constants } from 'node:fs';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { type AuditEntry, type Kind, KINDS } from '../../broker/audit/query/entry.ts';
import { type AuditFilter, EVERY_TENANT } from '../../broker/audit/query/filter.ts';
import type { AuditLog, Order, Page } from '../../broker/audit/query/log.ts';
import type { Caveats } from '../../broker/audit/query/names.ts';
import { type Result, RESULTS } from '../../broker/audit/query/result.ts';
import type { Summary } from '../../broker/audit/query/summary.ts';
import { codeOf, invalidInput, OutkeyError } from '../../core/errors.ts';
import { locateHome } from '../../core/home.ts';
import { nearest } from '../../core/nearest.ts';
import { type AuditQuery, PAGE_ENTRIES, parametersOf } from '../sdk/audit.ts';
import { paginate } from '../sdk/pages.ts';
import { route, type Transport } from '../sdk/transport.ts';
import { callAdmin } from './admin.ts';
import { withAuditChains } from './local-store.ts';
import { progress } from './output.ts';
import { namedTenant } from '../sdk/actor.ts';
import { remoteDaemon, requireLocal } from './remote.ts';
import { addLabel, pastTime } from './values.ts';

export interface AuditSource {
  page(filter: AuditFilter, order: Order, limit: number, cursor?: string): Page | Promise<Page>;
  summary(filter: AuditFilter): Summary | Promise<Summary>;
  find(tenant: AuditFilter['tenant'], id: string): AuditEntry | Promise<AuditEntry>;
}

/** Runs `work`, then throws if part of the log was unreadable. */
export async function withAuditSource<Answer>(work: (source: AuditSource) => Promise<Answer>): Promise<Answer> {
  const daemon = remoteDaemon();
  if (!daemon) return withAuditLog(work);
  const source = sourceAt(daemon);
  const answer = await work(source);
  if (!source.isIncomplete) return answer;
  const fix = "Ask the host's owner to run `outkey audit verify`.";
  throw new OutkeyError('corrupt_data', 'The list is incomplete: the daemon could not read part of its log.', fix);
}

/** Yields at least one page, and stops once stdout is closed. */
export async function* pagesOf(
  source: AuditSource,
  filter: AuditFilter,
  order: Order = 'oldest',
  most = Infinity,
): AsyncGenerator<AuditEntry[], void> {
  let left = most;
  for await (const { entries } of paginate((cursor) =>
    source.page(filter, order, Math.min(left, PAGE_ENTRIES), cursor),
  )) {
    yield entries;
    if ((left -= PAGE_ENTRIES) <= 0 || process.stdout.errored) return;
  }
}

/** Throws if the filter selects nothing because of a name that the log never mentions. */
export async function requireKnownNames(source: AuditSource, filter: AuditFilter): Promise<void> {
  const { unknown } = await source.page(filter, 'newest', 1);
  if (!unknown) return;
  const { kind, name } = unknown;
  const stored = kind === 'secret' ? await storedSecrets() : [];
  // A secret that is set and was never sent is no mistake.
  if (stored.includes(name)) return;
  const meant = nearest(name, [unknown.nearest ?? [], stored].flat())?.name;
  const fix = meant === undefined ? '`outkey audit summary` shows what it holds.' : `The nearest is "${meant}".`;
  throw new OutkeyError('not_found', `The audit log never mentions the ${kind} "${name}".`, fix);
}

async function storedSecrets(): Promise<string[]> {
  const request = { method: 'GET', path: '/v1/secrets' } as const;
  const { secrets } = await callAdmin(request, (admin, actor) => admin.listSecrets(actor));
  return secrets.map(({ name }) => name);
}

/** Reports omitted entries of branches, so that an empty result is not mistaken for no activity. */
export async function mentionBranches(source: AuditSource, filter: AuditFilter): Promise<void> {
  if (filter.sandbox === undefined || filter.descendants) return;
  const total = async (descendants: boolean): Promise<number> =>
    (await source.summary({ ...filter, descendants })).totals.requests;
  const more = (await total(true)) - (await total(false));
  if (more > 0) progress(`outkey: note: its branches have ${more} more. Add --descendants to include them.`);
}

/** The daemon takes the tenant from the token. */
function sourceAt(daemon: Transport): AuditSource & { isIncomplete: boolean } {
  const queryFor = ({ tenant: _tenant, hidesQuiet, ...filter }: AuditFilter): AuditQuery => ({
    ...filter,
    quiet: !hidesQuiet,
  });
  const get = async <Reply extends Caveats>(path: string): Promise<Reply> => {
    const reply = await daemon.call<Reply>('GET', path);
    if (reply.isIncomplete) source.isIncomplete = true;
    return reply;
  };
  const source: ReturnType<typeof sourceAt> = {
    isIncomplete: false,
    page: (filter, order, limit, before) =>
      get<Page>(`/v1/audit?${parametersOf({ ...queryFor(filter), order, limit, before })}`),
    summary: (filter) => get<Summary>(`/v1/audit/summary?${parametersOf(queryFor(filter))}`),
    find: (_, id) => daemon.call('GET', route`/v1/audit/entries/${id}`),
  };
  return source;
}

/** The host's owner sees every tenant, unless `outkey --tenant` names one. */
export function chosenTenant(): AuditFilter['tenant'] {
  return namedTenant() ?? EVERY_TENANT;
}

export type FilterFlags = Omit<AuditFilter, 'tenant' | 'kinds' | 'results' | 'labels' | 'hidesQuiet'> & {
  label?: Record<string, string>;
  kind?: Kind[];
  result?: Result[];
  all?: boolean;
};

export function withFilterFlags(command: Command): Command {
  return command
    .option('--sandbox <id>', "only this sandbox's entries")
    .option('--descendants', "include the sandbox's branches")
    .option('--label <KEY=VALUE>', 'only sandboxes with this label; may be repeated', addLabel)
    .option('--subject <id>', 'only sandboxes that work for this end user')
    .option('--owner <name>', "only sandboxes that this holder made: a token's name, or such as local:ada")
    .option('--secret <name>', 'only requests that were sent with this secret or refused it, and changes to it')
    .option('--shared', 'with --secret, only the shared secret of that name')
    .option('--no-shared', "with --secret, only subjects' own")
    .option('--host <host>', 'only this host; * is a wildcard')
    .addOption(new Option('--verdict <verdict>', 'only allowed or only denied requests').choices(['allow', 'deny']))
    .option('--result <results>', `any of ${RESULTS.join(', ')}`, listOf(RESULTS))
    .option('--writes', 'only requests that are meant to change something')
    .option('--findings', 'only foreign keys, echoed secrets and misplaced placeholders')
    .option('--unseen', 'only traffic that the broker did not inspect')
    .option('--since <time>', 'start time, as a date or an age such as 24h', pastTime)
    .option('--until <time>', 'end time, in the same forms', pastTime)
    .option('--kind <kinds>', `any of ${KINDS.join(', ')} (default: the first three)`, listOf(KINDS))
    .option('--all', 'include every kind of entry, and quiet refusals');
}

/** It names each field, since a command's other flags must not reach the API as filters. */
export function filterOf(flags: FilterFlags): AuditFilter {
  const { sandbox, descendants, label, subject, owner, shared, result, kind, all } = flags;
  const { secret, host, verdict, writes, findings, unseen, since, until } = flags;
  if (descendants && sandbox === undefined) {
    throw invalidInput('--descendants needs a sandbox.', 'Add --sandbox ID.');
  }
  if (shared !== undefined && secret === undefined)
    throw invalidInput('--shared and --no-shared need a secret.', 'Add --secret NAME.');
  return {
    ...{ tenant: chosenTenant(), sandbox, descendants, labels: label, subject, owner, shared, results: result },
    ...{ secret, host, verdict, writes, findings, unseen, since, until, kinds: all ? KINDS : kind, hidesQuiet: !all },
  };
}

/** Runs `work` on the local audit log, then throws if part of the log was unreadable. */
export async function withAuditLog<Answer>(work: (log: AuditLog) => Answer | Promise<Answer>): Promise<Answer> {
  requireLocal();
  requireWritableDataDirectory();
  await gatherAuditLog();
  const log = new (await import('../../broker/audit/query/log.ts')).AuditLog(locateHome());
  try {
    const result = await work(log);
    log.requireWhole();
    return result;
  } finally {
    log.close();
  }
}

/** In a fleet, downloads the other nodes' audit chains. */
export async function gatherAuditLog(): Promise<void> {
  const { fleet } = (await import('../../core/config.ts')).loadConfig(locateHome());
  if (fleet) await withAuditChains((chains) => chains.gather());
}

/** Queries need write access to the data directory, because they update the index. */
function requireWritableDataDirectory(): void {
  const { root } = locateHome();
  try {
    accessSync(root, constants.R_OK | constants.W_OK);
  } catch (cause) {
    if (codeOf(cause) !== 'EACCES') return;
    const fix = 'Run as the user who owns this data directory, or set OUTKEY_HOME to another folder.';
    throw new OutkeyError('permission_denied', `You may not open the audit log in ${root}.`, fix, { cause });
  }
}

function listOf<Choice extends string>(choices: readonly Choice[]): (text: string) => Choice[] {
  return (text) => {
    const chosen = text.split(',') as Choice[];
    if (chosen.every((each) => choices.includes(each))) return chosen;
    throw new InvalidArgumentError(`Choose from ${choices.join(', ')}.`);
  };
}
