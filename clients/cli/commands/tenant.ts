import type { Command } from 'commander';
import { formatDuration } from '../../../core/duration.ts';
import { invalidInput } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import type { TenantChanges, TenantInfo } from '../../../orchestrator/teams/tenants.ts';
import { route } from '../../sdk/transport.ts';
import { callDaemon } from '../calls.ts';
import { count, formatBytes, printJson, printTable, progress } from '../output.ts';
import { duration, size, wholeNumber } from '../values.ts';

/** Commander takes a parser's null for no value, so the word stands until the request is made. */
const NONE = 'none';

type Setting = 'sandboxes' | 'memory' | 'storage' | 'lifetime' | 'maxLifetime' | 'idleTimeout' | 'maxIdleTimeout';
type Flags = Partial<Record<Setting, number | typeof NONE>> & { json?: boolean };

export function registerTenantCommands(program: Command): void {
  const tenant = program.command('tenant').description('manage tenants, which share the host and nothing else');
  const named = (name: string, description: string): Command =>
    tenant.command(name).description(description).argument('<name>');
  withSettings(named('create', 'create a tenant')).action((name: string, flags: Flags) =>
    change('/v1/tenants', { name, ...changesOf(flags) }, flags),
  );
  tenant
    .command('ls')
    .alias('list')
    .description('list tenants, with what they hold and their quotas')
    .option('--json', 'print JSON Lines')
    .action(async (flags: Flags) =>
      show((await callDaemon<{ tenants: TenantInfo[] }>('GET', '/v1/tenants')).tenants, flags),
    );
  withSettings(named('set', `change a tenant's quotas and lifetimes; "${NONE}" removes one`)).action(set);
  named('suspend', "refuse a tenant's tokens, and cut off and pause its sandboxes")
    .option('--reason <text>', 'the reason shown in refusals')
    .option('--json', 'print JSON')
    .action((name: string, flags: Flags & { reason?: string }) =>
      change(route`/v1/tenants/${name}/suspend`, { reason: flags.reason }, flags),
    );
  named('resume', "end a tenant's suspension")
    .option('--json', 'print JSON')
    .action((name: string, flags: Flags) => change(route`/v1/tenants/${name}/resume`, {}, flags));
  named('rm', 'destroy all that a tenant holds, except its audit records and usage')
    .option('-f, --force', 'even while its sandboxes run')
    .option('--json', 'print the tenant as it was')
    .action(remove);
}

function withSettings(command: Command): Command {
  const orNone = (parse: (text: string) => number) => (text: string) => (text === NONE ? NONE : parse(text));
  return command
    .option('--sandboxes <count>', 'the most sandboxes, running or paused', orNone(wholeNumber))
    .option('--memory <size>', 'the most memory of its running sandboxes, such as 16G', orNone(size))
    .option('--storage <size>', 'the most space for its snapshots and templates', orNone(size))
    .option('--lifetime <time>', 'the lifetime of a sandbox whose creator names none', orNone(duration))
    .option('--max-lifetime <time>', 'the longest lifetime', orNone(duration))
    .option('--idle-timeout <time>', 'the idle time of a sandbox whose creator names none', orNone(duration))
    .option('--max-idle-timeout <time>', 'the longest idle time', orNone(duration))
    .option('--json', 'print JSON');
}

function changesOf(flags: Flags): TenantChanges {
  const of = (setting: Setting): number | null | undefined => (flags[setting] === NONE ? null : flags[setting]);
  return {
    quotas: { sandboxes: of('sandboxes'), memoryMiB: of('memory'), storedMiB: of('storage') },
    lifetimes: {
      defaultSeconds: of('lifetime'),
      maxSeconds: of('maxLifetime'),
      defaultIdleSeconds: of('idleTimeout'),
      maxIdleSeconds: of('maxIdleTimeout'),
    },
  };
}

function set(name: string, { json, ...settings }: Flags): Promise<void> {
  if (Object.keys(settings).length === 0) throw invalidInput('No setting is given.', 'See `outkey tenant set --help`.');
  return change(route`/v1/tenants/${name}/settings`, changesOf(settings), { json });
}

async function change(path: string, json: object, flags: Flags): Promise<void> {
  show([await callDaemon<TenantInfo>('POST', path, json)], flags);
}

function show(tenants: readonly TenantInfo[], { json }: Flags): void {
  if (json) return tenants.forEach(printJson);
  const within = (held: string, most: string | undefined): string => (most ? `${held} of ${most}` : held);
  const space = (bytes: number, mostMiB: number | undefined): string =>
    within(formatBytes(bytes), mostMiB === undefined ? undefined : formatBytes(mostMiB * MIB));
  const times = (usual: number | undefined, most: number | undefined): string =>
    [usual && formatDuration(usual), most && `at most ${formatDuration(most)}`].filter(Boolean).join(', ') || '-';
  printTable(
    ['NAME', 'STATE', 'SANDBOXES', 'RUNNING', 'MEMORY', 'STORAGE', 'LIFETIME', 'IDLE TIMEOUT'],
    tenants.map(({ name, suspended, holds, quotas, lifetimes }) => [
      name,
      suspended === null ? 'active' : 'suspended',
      within(String(holds.sandboxes), quotas.sandboxes?.toString()),
      String(holds.running),
      space(holds.memoryMiB * MIB, quotas.memoryMiB),
      space(holds.storedBytes, quotas.storedMiB),
      times(lifetimes.defaultSeconds, lifetimes.maxSeconds),
      times(lifetimes.defaultIdleSeconds, lifetimes.maxIdleSeconds),
    ]),
  );
}

async function remove(name: string, { force = false, json }: Flags & { force?: boolean }): Promise<void> {
  const tenant = await callDaemon<TenantInfo>('GET', route`/v1/tenants/${name}`);
  const { holds } = tenant;
  const losses = [
    `${count(holds.sandboxes, 'sandbox', 'sandboxes')} (${holds.running} running)`,
    count(holds.templates, 'template'),
    count(holds.secrets, 'secret'),
    count(holds.policies, 'policy', 'policies'),
    count(holds.tokens, 'token'),
  ];
  progress(`Removing ${name} destroys ${losses.join(', ')}, and its keys.`);
  await callDaemon('DELETE', route`/v1/tenants/${name}?force=${String(force)}`);
  if (json) printJson(tenant);
  progress(`Removed ${name}. Its audit records and usage are kept.`);
}
