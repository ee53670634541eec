import type { Command } from 'commander';
import type { PolicySource } from '../../../broker/admin/service.ts';
import type { GuardrailsView } from '../../../broker/admin/views.ts';
import { readPolicyFile } from '../../../broker/policy/file.ts';
import { invalidInput } from '../../../core/errors.ts';
import { namedTenant } from '../../sdk/actor.ts';
import { route } from '../../sdk/transport.ts';
import { callAdmin } from '../admin.ts';
import { mentionOtherTenants } from '../other-tenants.ts';
import { printLine, progress } from '../output.ts';
import { remoteDaemon } from '../remote.ts';

export function registerGuardrailsCommand(program: Command): void {
  program
    .command('guardrails')
    .description("set or print the restrictions that no policy can override: the host's, or with a token its tenant's")
    .argument('[file]')
    .option('--remove', 'remove the guardrails')
    .option('--tenant <name>', "act on this tenant's guardrails, which its admins can change")
    .action(guardrails);
}

async function guardrails(file: string | undefined, flags: { remove?: boolean; tenant?: string }): Promise<void> {
  if (file !== undefined && flags.remove) throw invalidInput('--remove takes no file.', 'Leave one of the two out.');
  const isForHost = !remoteDaemon() && (flags.tenant ?? namedTenant()) === undefined;
  const source = file === undefined ? undefined : { text: readPolicyFile(file), file };
  const isChange = source !== undefined || flags.remove;
  if (isChange) await change(source, flags.tenant);
  if (isChange && isForHost)
    return progress(source ? 'The guardrails are in force, for every tenant.' : 'The guardrails are removed.');

  const { host, tenant, otherTenants } = await read(flags.tenant);
  if (isForHost) {
    show(host, 'There are no guardrails for the whole host.');
    return mentionOtherTenants('guardrails', otherTenants);
  }
  if (isChange) progress(`The tenant's own guardrails are ${source ? 'in force' : 'removed'}.`);
  else show(tenant, 'The tenant has no guardrails of its own.');
  if (host !== null) progress("The host owner's guardrails hold for it too.");
}

async function change(source: PolicySource | undefined, tenant: string | undefined): Promise<void> {
  await callAdmin({ method: source ? 'PUT' : 'DELETE', path: pathFor(tenant), json: source }, (admin, actor) =>
    admin.setGuardrails(actor, source, tenant),
  );
}

function read(tenant: string | undefined): Promise<GuardrailsView> {
  return callAdmin({ method: 'GET', path: pathFor(tenant) }, (admin, actor) => admin.showGuardrails(actor, tenant));
}

function pathFor(tenant: string | undefined): string {
  return tenant === undefined ? '/v1/guardrails' : route`/v1/guardrails?tenant=${tenant}`;
}

function show(text: string | null, none: string): void {
  if (text === null) progress(none);
  else for (const line of text.trimEnd().split(/\r?\n/)) printLine(line);
}
