import type { Command } from 'commander';
import type { SubjectSummary } from '../../../broker/secrets/subjects.ts';
import type { RemovedSubject } from '../../../orchestrator/sandbox/access.ts';
import { subjectPath } from '../../sdk/subjects.ts';
import { queryOf } from '../../sdk/transport.ts';
import { adminPages, callConsents } from '../admin.ts';
import { callDaemon } from '../calls.ts';
import { printJson, printLine, printTable, progress } from '../output.ts';

export function registerSubjectCommands(program: Command): void {
  const subject = program.command('subject').description('manage the end users that have their own keys');
  subject
    .command('ls')
    .alias('list')
    .description('list the subjects that have secrets')
    .option('--json', 'print JSON Lines')
    .action(list);
  subject
    .command('show')
    .description("say which of a policy's keys a subject has")
    .argument('<id>')
    .requiredOption('--policy <name>', 'an applied policy')
    .option('--json', 'print JSON Lines')
    .action(show);
  subject
    .command('rm')
    .description("destroy a subject's secrets, cut off its sandboxes, and print their ids")
    .argument('<id>')
    .option('--json', 'print {"secrets","sandboxes"}')
    .action(remove);
}

async function list({ json }: { json?: boolean }): Promise<void> {
  const all: SubjectSummary[] = [];
  for await (const page of adminPages('/v1/subjects', {}, (admin, actor, query) => admin.listSubjects(actor, query))) {
    if (json) page.subjects.forEach(printJson);
    else all.push(...page.subjects);
  }
  if (json) return;
  printTable(
    ['SUBJECT', 'SECRETS', 'LAPSED'],
    all.map(({ subject, secrets, lapsed }) => [subject, `${secrets}`, `${lapsed}`]),
  );
}

async function show(subject: string, { policy, json }: { policy: string; json?: boolean }): Promise<void> {
  const { credentials } = await callConsents(
    { method: 'GET', path: `${subjectPath(subject)}/credentials?${queryOf({ policy })}` },
    async (consents, actor) => ({ credentials: await consents.credentials(actor, { policy, subject }) }),
  );
  if (json) return credentials.forEach(printJson);
  printTable(
    ['CREDENTIAL', 'SECRET', 'STATE', 'ACCOUNT'],
    credentials.map(({ credential, secret, state, account }) => [credential, secret, state, account ?? '-']),
  );
}

async function remove(subject: string, { json }: { json?: boolean }): Promise<void> {
  const removed = await callDaemon<RemovedSubject>('DELETE', subjectPath(subject));
  if (json) return printJson(removed);
  removed.sandboxes.forEach(printLine);
  progress(`Destroyed ${removed.secrets.length} secret(s), and cut off ${removed.sandboxes.length} sandbox(es).`);
}
