// `outkey --tenant NAME`, with which the host's owner works in another tenant.
import type { Command } from 'commander';
import { invalidInput } from '../../core/errors.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { checkTenantName } from '../../core/tenant.ts';
import { namedTenant } from '../sdk/actor.ts';

/** These concern the whole host, so a caller who names a tenant expects less of them than they do. */
const HOST_WIDE = new Set([
  ...['setup', 'doctor', 'serve', 'down', 'restart', 'reload', 'backup', 'restore', 'migrate'],
  ...['key', 'node', 'tenant', 'console'],
]);

/** The flag becomes a variable, so that it also reaches the commands that this one starts. */
export function addTenantFlag(program: Command): void {
  program.option('--tenant <name>', "as the host's owner, work in this tenant");
  program.hook('preSubcommand', (_, command) => {
    const { tenant = namedTenant() } = program.opts<{ tenant?: string }>();
    if (tenant === undefined) return;
    if (HOST_WIDE.has(command.name()))
      throw invalidInput(
        `\`outkey ${command.name()}\` concerns the whole host.`,
        'Leave out --tenant and OUTKEY_TENANT.',
      );
    process.env.OUTKEY_TENANT = checkTenantName(tenant);
  });
  // Some commands have a --tenant of their own.
  program.hook('preAction', (_, command) => {
    const names = new Set([namedTenant(), command.opts<{ tenant?: string }>().tenant].filter(Boolean));
    if (names.size > 1) throw invalidInput(`Two tenants are named: ${[...names].join(' and ')}.`, 'Name one.');
  });
}

/** Gives the tenant in which a command that opens the store itself works. */
export function ownTenant(): string {
  return namedTenant() ?? DEFAULT_TENANT;
}
