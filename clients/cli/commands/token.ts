import { type Command, Option } from 'commander';
import type { OtherTenants } from '../../../broker/store/tenants.ts';
import type { IssuedTokenView, LeftoversView, TokenView } from '../../../orchestrator/frontends/rest/tokens.ts';
import { toApiKey } from '../../../orchestrator/frontends/e2b/api-key.ts';
import { ROLES } from '../../../core/actor.ts';
import { route } from '../../sdk/transport.ts';
import { callDaemon, callEach } from '../calls.ts';
import { mentionOtherTenants } from '../other-tenants.ts';
import { printJson, printLine, printTable, progress } from '../output.ts';
import { collect, duration } from '../values.ts';

interface CreateFlags {
  role: string;
  policy?: string[];
  subject?: string[];
  tenant?: string;
  ttl?: number;
  shared?: boolean;
  e2b?: boolean;
}

export function registerTokenCommands(program: Command): void {
  const token = program.command('token').description("manage tokens for the API's TCP port");
  token
    .command('create')
    .description('issue a token, and print it')
    .argument('<name>', "the holder's name")
    .addOption(new Option('--role <role>', "the token's role").choices(ROLES).makeOptionMandatory())
    .option('--policy <name>', 'an applied policy that an operator may use (repeatable)', collect)
    .option('--subject <id>', 'hold an operator to this end user (repeatable)', collect)
    .option('--tenant <name>', "the token's tenant, which is created if it is new (default: default)")
    .option('--shared', "let an operator reach every sandbox under its policies, and not only its holder's")
    .option('--ttl <time>', 'how long it lasts (default: 30d)', duration)
    .option('--e2b', 'print it as a value for E2B_API_KEY')
    .action(create);
  token
    .command('list')
    .alias('ls')
    .description('list tokens')
    .option('--tenant <name>', "list another tenant's tokens")
    .option('--json', 'print JSON Lines')
    .action(list);
  token
    .command('revoke')
    .description('revoke a token and those that it issued, and list the sandboxes that they leave')
    .argument('<id>')
    .option('--stop', 'also cut off and pause those sandboxes')
    .option('--json', 'print {"tokens","sandboxes"}')
    .action(revoke);
  token
    .command('confirm')
    .description('reactivate tokens that a restore suspended')
    .argument('<id...>')
    .action((ids: string[]) => callEach('POST', ids, (id) => route`/v1/tokens/${id}/confirm`));
}

async function create(
  name: string,
  { policy: policies, subject: subjects, ttl: seconds, e2b, ...flags }: CreateFlags,
): Promise<void> {
  const json = { name, policies, subjects, seconds, ...flags };
  const { token, id, tenant, expiresAt, isNewTenant } = await callDaemon<IssuedTokenView>('POST', '/v1/tokens', json);
  printLine(e2b ? toApiKey(token) : token);
  if (isNewTenant) progress(`Created the tenant ${tenant}.`);
  progress(`This is ${id}, until ${expiresAt}. It is not shown again.`);
}

async function revoke(id: string, { stop, json }: { stop?: boolean; json?: boolean }): Promise<void> {
  const left = await callDaemon<LeftoversView>('POST', route`/v1/tokens/${id}/revoke`, { stop });
  if (json) return printJson(left);
  const rows = [
    ...left.sandboxes.map((each) => [each.id, each.name ?? '-', stop ? `cut off, ${each.state}` : each.state]),
    ...left.tokens.map((each) => [each.id, each.name, 'revoked']),
  ];
  if (rows.length === 0) return;
  printTable(['ID', 'NAME', 'STATE'], rows);
  if (!stop && left.sandboxes.length > 0)
    progress(`Those sandboxes keep their network. To stop them, run \`outkey token revoke ${id} --stop\`.`);
}

async function list({ tenant, json }: { tenant?: string; json?: boolean }): Promise<void> {
  const { tokens, otherTenants } = await callDaemon<{ tokens: TokenView[]; otherTenants?: OtherTenants }>(
    'GET',
    tenant ? route`/v1/tokens?tenant=${tenant}` : '/v1/tokens',
  );
  if (!tenant) mentionOtherTenants('tokens', otherTenants);
  if (json) return tokens.forEach(printJson);
  printTable(
    ['ID', 'NAME', 'ROLE', 'POLICIES', 'UNTIL'],
    tokens.map((each) => [
      each.id,
      each.name,
      each.shared ? `${each.role} (shared)` : each.role,
      `${each.policies.join() || '-'}${each.subjects.length > 0 ? ` for ${each.subjects.join()}` : ''}`,
      each.suspended ? `${each.expiresAt} (suspended)` : each.expiresAt,
    ]),
  );
}
