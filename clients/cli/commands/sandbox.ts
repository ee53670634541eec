import { type Command, Option } from 'commander';
import type { OtherTenants } from '../../../broker/store/tenants.ts';
import { formatRoughly, formatTimeUntil } from '../../../core/duration.ts';
import type { Guide } from '../../../core/lineage.ts';
import { printable } from '../../../core/text.ts';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import type { TreeRowView, TreeView } from '../../../orchestrator/frontends/rest/tree.ts';
import type { OpenPort } from '../../../orchestrator/frontends/ports/ports.ts';
import { queryOf, route } from '../../sdk/transport.ts';
import { callDaemon, callEach, connectDaemon } from '../calls.ts';
import {
  announce,
  createRequest,
  createWithOptionalRepository,
  withCreateFlags,
  withEnvFlag,
  withRepoFlag,
  type CreateFlags,
} from '../creation.ts';
import { mentionOtherTenants } from '../other-tenants.ts';
import { printJson, printLine, printTable, progress } from '../output.ts';
import { addLabel, duration, listenAddress, wholeNumber } from '../values.ts';
import { numberedNames } from '../../../core/sandbox-names.ts';
import { STATES } from '../../../orchestrator/store/states.ts';

const GUIDES: Record<Guide, string> = { none: '   ', pass: '│  ', fork: '├─ ', last: '└─ ' };

interface Listing {
  sandboxes: SandboxView[];
  otherTenants?: OtherTenants;
}

type Row = Pick<TreeRowView, 'id' | 'guides' | 'matches' | 'sandbox'> & { removed?: boolean };

interface ListFlags extends Pick<CreateFlags, 'label' | 'subject'> {
  state?: string;
  allTenants?: boolean;
  tree?: boolean;
  json?: boolean;
}

export function registerSandboxCommands(program: Command): void {
  withRepoFlag(withEnvFlag(withCreateFlags(program.command('create'))))
    .description('start a sandbox and print its id')
    .option('--idle-timeout <time>', 'pause the sandbox after it has been idle for this long', duration)
    .option('--checkpoint-every <time>', 'take rolling checkpoints while it runs', duration)
    .option('--keep <count>', 'how many rolling checkpoints to keep (default: 3)', wholeNumber)
    .action(create);
  program
    .command('ls')
    .description('list sandboxes')
    .option('--label <KEY=VALUE>', 'only those with this label; may be repeated', addLabel)
    .addOption(new Option('--state <state>', 'only those in this state').choices(STATES))
    .option('--subject <id>', 'only those that work for this end user')
    .option('--all-tenants', "as the host's owner, list every tenant's")
    .option('--tree', 'show branches under their parents')
    .option('--json', 'print JSON Lines')
    .action(list);
  program
    .command('pause')
    .description('save sandboxes to disk and free their VMs')
    .argument('<id...>')
    .action((ids: string[]) => callEach('POST', ids, (id) => route`/v1/sandboxes/${id}/pause`));
  program
    .command('resume')
    .description('resume paused sandboxes')
    .argument('<id...>')
    .option('--from-disk', 'boot from the saved disk, without the memory and processes')
    .action((ids: string[], json: object) => callEach('POST', ids, (id) => route`/v1/sandboxes/${id}/resume`, json));
  program
    .command('extend')
    .description("set when a sandbox's lifetime ends, and print that time")
    .argument('<id>')
    .requiredOption('--lifetime <time>', 'remove the sandbox this long from now, such as 2h', duration)
    .option('--json', 'print the sandbox as JSON')
    .action(extend);
  program
    .command('branch')
    .description('start copies of a sandbox as it is now, and print their ids')
    .argument('<id>')
    .option('-n, --count <n>', 'how many', wholeNumber, 1)
    .option('--name <name>', 'name them; several are NAME-1, NAME-2 and so on')
    .option('--paused', 'leave them paused, which takes no memory and no more disk')
    .option('--hold-writes', 'make each of their writes wait for approval, until `outkey promote` frees one')
    .action(branch);
  program
    .command('promote')
    .description("end the hold on a branch's writes, and let those that wait go on")
    .argument('<id>')
    .option('--json', 'print {"approved"}, the number of writes that were waiting')
    .action(promote);
  program
    .command('rm')
    .description('remove sandboxes, with their checkpoints')
    .argument('<id...>')
    .option('-f, --force', "also discard a repository's work that was not pulled")
    .action((ids: string[], { force }: { force?: boolean }) =>
      callEach('DELETE', ids, (id) => route`/v1/sandboxes/${id}` + (force ? '?force=true' : '')),
    );
  program
    .command('port')
    .description('forward HTTP and WebSocket to a port in a sandbox, and print the URL, which holds its token')
    .arguments('<id> <port>')
    .option('--listen <[host:]port>', 'where to listen (default: a free port on 127.0.0.1)', listenAddress)
    .option('--tcp', 'carry any protocol, on loopback and with no token, and print HOST:PORT')
    .option('--close', 'stop forwarding it')
    .option('--json', 'print {"port","url","token"}')
    .action(forwardPort);
}

async function create(flags: CreateFlags): Promise<void> {
  const json = createRequest(flags);
  const daemon = await connectDaemon();
  const start = (): Promise<SandboxView> => announce(daemon.call('POST', '/v1/sandboxes', { json }), flags.template);
  printLine((await createWithOptionalRepository(daemon, flags, start)).id);
}

async function extend(id: string, { lifetime, json }: { lifetime: number; json?: boolean }): Promise<void> {
  const path = route`/v1/sandboxes/${id}/extend`;
  const sandbox = await callDaemon<SandboxView>('POST', path, { lifetimeSeconds: lifetime });
  if (json) printJson(sandbox);
  else printLine(String(sandbox.expiresAt));
}

async function branch(
  id: string,
  { name, ...flags }: { count: number; name?: string; paused?: boolean; holdWrites?: boolean },
): Promise<void> {
  const json = { ...flags, names: name === undefined ? undefined : numberedNames(name, Math.min(flags.count, 1000)) };
  const { sandboxes } = await callDaemon<Listing>('POST', route`/v1/sandboxes/${id}/branch`, json);
  for (const child of sandboxes) printLine(child.id);
}

async function promote(id: string, { json }: { json?: boolean }): Promise<void> {
  const result = await callDaemon<{ approved: number }>('POST', route`/v1/sandboxes/${id}/promote`);
  if (json) return printJson(result);
  progress(`The writes of ${id} are no longer held. Of those that were waiting, this approved ${result.approved}.`);
}

async function list({ label, state, subject, allTenants, ...flags }: ListFlags): Promise<void> {
  const query = queryOf({ label, state, subject, allTenants });
  const { rows, otherTenants } = await (flags.tree && !flags.json
    ? callDaemon<TreeView>('GET', `/v1/sandbox-tree?${query}`)
    : flatRows(query));
  const sandboxes = rows.flatMap(({ sandbox, matches }) => (matches && sandbox) || []);
  mentionOtherTenants('sandboxes', otherTenants);
  if (flags.json) return sandboxes.forEach((sandbox) => printJson(sandbox));
  const where = sandboxes.some(({ node }) => node !== null) ? 'node' : 'vmm';
  const columns: Record<string, (sandbox: SandboxView) => string | null> = {
    STATE: stateOf,
    POLICY: ({ policy }) => policy,
    [where.toUpperCase()]: (sandbox) => sandbox[where],
    CREATED: ({ createdAt }) => createdAt,
    ...(sandboxes.some(({ name }) => name !== null) && { NAME: ({ name }) => name }),
    ...(sandboxes.some(({ taints }) => taints.length > 0) && { TAINTS: ({ taints }) => taints.join() || null }),
    ...(sandboxes.some(({ holdsWrites }) => holdsWrites) && {
      WRITES: ({ holdsWrites }) => (holdsWrites ? 'held' : null),
    }),
    ...(allTenants && { TENANT: ({ tenant }) => tenant }),
    OWNER: ({ owner }) => owner,
    USED: ({ lastUsedAt }) => lastUsedAt && `${formatRoughly((Date.now() - Date.parse(lastUsedAt)) / 1000)} ago`,
    EXPIRES: ({ expiresAt }) => expiresAt && `in ${formatTimeUntil(expiresAt)}`,
  };
  const cellsOf = ({ sandbox, matches, removed }: Row): string[] => {
    if (!sandbox) return [removed ? 'removed' : 'removed or hidden'];
    return matches ? Object.values(columns).map((cellOf) => cellOf(sandbox) ?? '-') : ['not selected'];
  };
  const lines = rows.map((row) => [row.guides.map((guide) => GUIDES[guide]).join('') + row.id, ...cellsOf(row)]);
  printTable(['ID', ...Object.keys(columns)], lines);
  for (const { id, notice } of sandboxes) if (notice) progress(`${id}: ${printable(notice)}`);
}

async function flatRows(query: string): Promise<{ rows: Row[]; otherTenants: OtherTenants | undefined }> {
  const { sandboxes, otherTenants } = await callDaemon<Listing>('GET', `/v1/sandboxes?${query}`);
  return { rows: sandboxes.map((sandbox) => ({ id: sandbox.id, guides: [], matches: true, sandbox })), otherTenants };
}

function stateOf({ state, revoked, snapshot, durable }: SandboxView): string {
  return [state, revoked !== null && 'revoked', !durable && snapshot !== null && 'not uploaded']
    .filter(Boolean)
    .join(', ');
}

async function forwardPort(
  id: string,
  port: string,
  flags: { listen?: object; tcp?: boolean; close?: boolean; json?: boolean },
): Promise<void> {
  const path = route`/v1/sandboxes/${id}/ports/${port}`;
  if (flags.close) return callDaemon('DELETE', path);
  const opened = await callDaemon<OpenPort>('PUT', path, {
    listen: flags.listen,
    protocol: flags.tcp ? 'tcp' : undefined,
  });
  if (flags.json) printJson(opened);
  else printLine(flags.tcp ? new URL(opened.url).host : opened.url);
}
