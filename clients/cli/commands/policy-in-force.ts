// The policy commands that ask the daemon how things stand: limits and suggest.
import type { Command } from 'commander';
import type { LimitsView } from '../../../broker/access/limit-usage.ts';
import type { SuggestionView } from '../../../broker/admin/views.ts';
import { checkSubject } from '../../../core/subject.ts';
import { queryOf, route } from '../../sdk/transport.ts';
import { callAdmin } from '../admin.ts';
import { callDaemon } from '../calls.ts';
import { count, printJson, printLine, printTable, progress } from '../output.ts';

export function registerInForceCommands(policy: Command): void {
  policy
    .command('limits')
    .description("show how much of an applied policy's rates and budgets is used")
    .argument('<name>')
    .option('--subject <id>', "show this end user's counters, in place of the busiest subjects'", checkSubject)
    .option('--json', 'print JSON Lines')
    .action(limits);
  policy
    .command('suggest')
    .description('suggest the narrowest grant or rule that would allow a refused request')
    .argument('<entry>', 'the requestId of a refusal, or an id from `outkey audit query`')
    .option('--json', 'print one JSON object')
    .action(suggest);
}

async function limits(name: string, { subject, json }: { subject?: string; json?: boolean }): Promise<void> {
  const path = `${route`/v1/policies/${name}/limits`}?${queryOf({ subject })}`;
  const view = await callAdmin<LimitsView>({ method: 'GET', path }, (admin, actor) =>
    admin.showLimits(actor, name, subject),
  );
  if (view.omitted > 0) progress(`This leaves out ${count(view.omitted, 'more limit')}.`);
  if (json) return view.limits.forEach(printJson);
  const rows = view.limits.flatMap(({ label, isGuardrail, counters, count: most }) =>
    (counters.length > 0 ? counters : [{ used: 0, subject: null, resetsAt: null }]).map((counter) => [
      `${counter.used} of ${most}`,
      counter.subject ?? '-',
      counter.resetsAt ?? '-',
      isGuardrail ? `${label}, in the guardrails` : label,
    ]),
  );
  printTable(['USED', 'SUBJECT', 'RESETS', 'LIMIT'], rows);
  if (view.limits.some(({ hasMore }) => hasMore))
    progress('Only the busiest subjects are listed. See another with --subject.');
}

async function suggest(entry: string, { json }: { json?: boolean }): Promise<void> {
  const suggestion = await callDaemon<SuggestionView>('GET', route`/v1/audit/entries/${entry}/suggestion`);
  if (json) return printJson(suggestion);
  const { sandbox, reason, offers } = suggestion;
  printLine(reason);
  if (sandbox === null) progress("No sandbox has this entry's id now, so there is none to grant anything to.");
  for (const { rule, yaml, verdict, secret, alsoAllows } of offers) {
    const effect = verdict === 'ask' ? 'would let it pass once a person approves' : 'would allow it';
    const lines = ['', `This rule ${effect}, with ${secret === null ? 'no secret' : `the secret ${secret}`}:`];
    lines.push(
      ...yaml.split('\n').map((line) => `  ${line}`),
      'It also allows:',
      ...alsoAllows.map((line) => `  ${line}`),
    );
    const quoted = `'${JSON.stringify(rule).replaceAll("'", String.raw`'\''`)}'`;
    if (sandbox !== null) lines.push('To grant it:', `  outkey grant ${sandbox} ${quoted} --for 1h --reason WHY`);
    lines.forEach(printLine);
  }
}
