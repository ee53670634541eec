import type { Command } from 'commander';
import type { SecretQuery, SecretView, Warned } from '../../../broker/admin/views.ts';
import { invalidInput } from '../../../core/errors.ts';
import { checkSubject } from '../../../core/subject.ts';
import { secretPath } from '../../sdk/admin.ts';
import { adminPages, callAdmin, callAdminDirectly } from '../admin.ts';
import { readHidden } from '../hidden-input.ts';
import { mentionOtherTenants } from '../other-tenants.ts';
import { printJson, printTable, progress } from '../output.ts';
import { remoteDaemon, requireLocal } from '../remote.ts';
import { collect } from '../values.ts';

type Stored = Pick<SecretView, 'version' | 'hosts'> & Warned;

interface SetFlags {
  subject?: string;
  host?: string[];
  from?: string;
}

const SUBJECT_OPTION = ['--subject <id>', "this end user's own secret, and not the shared one", checkSubject] as const;

export function registerSecretCommands(program: Command): void {
  const secret = program.command('secret').description('manage the secrets that the broker injects into requests');
  secret
    .command('set')
    .description('store or rotate a secret, read from standard input')
    .argument('<name>')
    .option(...SUBJECT_OPTION)
    .option('--host <host>', 'seal the secret to this host, so that it is sent nowhere else (repeatable)', collect)
    .option(
      '--from <source>',
      'read the value from vault:MOUNT/PATH#FIELD, aws:NAME_OR_ARN[#FIELD] or command:NAME[#FIELD]',
    )
    // Commander's own error could quote a key that was given as an argument or an option.
    .allowExcessArguments()
    .allowUnknownOption()
    .action(set);
  secret
    .command('list')
    .alias('ls')
    .description('list secrets, without values')
    .option('--subject <id>', "only this end user's", checkSubject)
    .option('--lapsed', 'only those that must be connected again')
    .option('--json', 'print JSON Lines')
    .action(list);
  secret
    .command('rm')
    .description('remove a secret')
    .argument('<name>')
    .option(...SUBJECT_OPTION)
    .action(remove);
}

async function set(name: string, flags: SetFlags, command: Command): Promise<void> {
  const { subject, from } = flags;
  if (command.args.length > 1) {
    const fix = 'Pipe it in, so that it stays out of process lists: echo "$KEY" | outkey secret set NAME';
    throw invalidInput('The value cannot be an argument, and the only options are --subject, --host and --from.', fix);
  }
  const { checkSecretId } = await import('../../../broker/secrets/secret-input.ts');
  checkSecretId({ name });
  const {
    version,
    hosts,
    warnings = [],
  } = await (from === undefined ? setValue(name, flags) : setSource(name, from, flags));
  progress(
    `Stored ${name}${subject === undefined ? '' : ` for ${subject}`}, version ${version}${hosts.length > 0 ? `, sealed to ${hosts.join(', ')}` : ''}.`,
  );
  for (const warning of warnings) progress(`outkey: warning: ${warning} If that is a mistake, set it again.`);
}

async function setValue(name: string, { subject, host: hosts }: SetFlags): Promise<Stored> {
  // A mistake in OUTKEY_URL or OUTKEY_TOKEN is reported before anyone types a key.
  remoteDaemon();
  const { MAX_DOCUMENT_BYTES, secretTooLarge } = await import('../../../broker/secrets/secret-input.ts');
  const given = await readHidden({
    prompt: `Value of ${name}`,
    maxBytes: MAX_DOCUMENT_BYTES,
    tooLarge: secretTooLarge,
  });
  return callAdmin(
    { method: 'PUT', path: secretPath(name, subject), json: { value: given.reveal(), hosts } },
    (admin, actor) => admin.setSecret(actor, { name, subject, given, hosts }),
  );
}

function setSource(name: string, source: string, { subject, host: hosts }: SetFlags): Promise<Stored> {
  requireLocal("--from reads with the host's own credentials, so it");
  return callAdminDirectly((admin, actor) => admin.setSecret(actor, { name, subject, given: source, hosts }));
}

async function list({
  json,
  ...selection
}: Pick<SecretQuery, 'subject' | 'lapsed'> & { json?: boolean }): Promise<void> {
  const all: SecretView[] = [];
  for await (const page of adminPages('/v1/secrets', selection, (admin, actor, query) =>
    admin.listSecrets(actor, query),
  )) {
    mentionOtherTenants('secrets', page.otherTenants);
    if (json) page.secrets.forEach(printJson);
    else all.push(...page.secrets);
  }
  if (json) return;
  const hasSubjects = all.some(({ subject }) => subject !== null);
  const hasConsents = all.some(({ account, lapsedAt }) => account ?? lapsedAt);
  const columns: [title: string, isShown: boolean, cell: (secret: SecretView) => string][] = [
    ['NAME', true, ({ name }) => name],
    ['SUBJECT', hasSubjects, ({ subject }) => subject ?? '(shared)'],
    ['VERSION', true, ({ version }) => `${version}`],
    ['HOSTS', true, ({ hosts }) => hosts.join() || 'any'],
    ['SOURCE', true, ({ source }) => source ?? 'stored'],
    ['UPDATED', true, ({ updatedAt }) => updatedAt],
    ['ACCOUNT', hasConsents, ({ account }) => account ?? '-'],
    ['STATE', hasConsents, ({ lapsedAt }) => (lapsedAt === null ? 'set' : `lapsed at ${lapsedAt}: connect again`)],
  ];
  const shown = columns.filter(([, isShown]) => isShown);
  printTable(
    shown.map(([title]) => title),
    all.map((secret) => shown.map(([, , cell]) => cell(secret))),
  );
}

async function remove(name: string, { subject }: { subject?: string }): Promise<void> {
  await callAdmin({ method: 'DELETE', path: secretPath(name, subject) }, (admin, actor) =>
    admin.removeSecret(actor, { name, subject }),
  );
  progress(`Removed ${name}.`);
}
