import type { Command } from 'commander';
import { type Approval, describeStatus } from '../../../broker/access/approval.ts';
import { formatTimeUntil } from '../../../core/duration.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { route } from '../../sdk/transport.ts';
import { callAdmin } from '../admin.ts';
import { mentionOtherTenants } from '../other-tenants.ts';
import { printJson, printLine, printTable, progress } from '../output.ts';

const MAX_NOTE_CHARACTERS = 1000;

interface Flags {
  json?: boolean;
}

export function registerApprovalCommands(program: Command): void {
  program
    .command('approvals')
    .description('list the requests that await approval, or show one in full')
    .argument('[id]')
    .option('--json', 'print JSON Lines')
    .action((id: string | undefined, flags: Flags) => (id === undefined ? list(flags) : show(id, flags)));
  for (const [verb, state] of [
    ['approve', 'approved'],
    ['deny', 'denied'],
  ] as const) {
    program
      .command(verb)
      .description(verb === 'approve' ? 'approve a pending request, for one use' : 'deny a pending request')
      .argument('<id>')
      .option('--reason <text>', verb === 'approve' ? 'why, for the audit log' : 'the reason shown to the agent')
      .action((id: string, { reason }: { reason?: string }) => answer(id, state, reason?.trim() || undefined));
  }
}

async function list({ json }: Flags): Promise<void> {
  const { approvals, otherTenants } = await callAdmin({ method: 'GET', path: '/v1/approvals' }, (admin, actor) =>
    admin.listApprovals(actor),
  );
  mentionOtherTenants('approvals', otherTenants);
  if (json) return approvals.forEach(printJson);
  const rows = approvals.map((each) => [
    each.id,
    each.task?.name ?? each.sandbox,
    formatTimeUntil(each.expiresAt),
    each.secret ?? '-',
    summary(each).slice(0, 160),
  ]);
  printTable(['ID', 'SANDBOX', 'LEFT', 'SECRET', 'REQUEST'], rows);
  if (rows.length > 0) progress('See the headers and body of one with `outkey approvals ID`.');
}

async function show(id: string, { json }: Flags): Promise<void> {
  const approval = await callAdmin({ method: 'GET', path: route`/v1/approvals/${id}` }, (admin, actor) =>
    admin.showApproval(actor, id),
  );
  if (json) return printJson(approval);
  const { sandbox, task, state, rule, reason, secret, headers, body, isBodyCut, hasPack } = approval;
  if (state !== 'pending') return printLine(`${id} ${describeStatus(approval)}: ${summary(approval)}`);
  printLine(
    `${task?.name ? `${task.name} (${sandbox})` : sandbox} asks, under the rule "${rule}"${secret ? `, with the secret ${secret}` : ''}. ${reason ?? ''}`.trim(),
  );
  if (task?.taints.length) printLine(`It is tainted: ${task.taints.join(', ')}.`);
  if (!task) printLine('Its taints are not known: it is a workload, or no daemon runs.');
  // The bar keeps a guest's lines from being mistaken for Outkey's.
  const lines = [summary(approval), ...headers.map(([name, value]) => `${name}: ${value}`), '', ...body.split('\n')];
  for (const line of lines) printLine(`| ${line}`);
  if (isBodyCut) printLine('Only the start of the body is shown, and an approval covers all of it.');
  if (hasPack) printLine('A pack with the commits of these refs follows. It is not shown.');
}

async function answer(id: string, state: 'approved' | 'denied', note: string | undefined): Promise<void> {
  if ((note?.length ?? 0) > MAX_NOTE_CHARACTERS) {
    throw new OutkeyError('too_large', `The reason is longer than ${MAX_NOTE_CHARACTERS} characters.`, 'Shorten it.');
  }
  const path = route`/v1/approvals/${id}/${state === 'approved' ? 'approve' : 'deny'}`;
  const approval = await callAdmin({ method: 'POST', path, json: { note } }, (admin, actor) =>
    admin.answerApproval(actor, { id, state, note }),
  );
  progress(`${state === 'approved' ? 'Approved' : 'Denied'}: ${summary(approval).replaceAll('\n', ' ')}`);
  if (!approval.isClientWaiting)
    progress('The client has stopped waiting. It gets this answer if it sends the request again within a day.');
}

function summary({ method, url, operations }: Approval): string {
  return `${method} ${url}${operations.length > 0 ? ` (${operations.join(', ')})` : ''}`;
}
