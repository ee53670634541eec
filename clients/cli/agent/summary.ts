// What an agent did, for whoever ran it: its change, the hosts that it called, and what was refused.
import { type AuditEntry, authorityIn } from '../../../broker/audit/query/entry.ts';
import type { Page } from '../../../broker/audit/query/log.ts';
import { SENT } from '../../../broker/audit/query/result.ts';
import type { Summary, Tally } from '../../../broker/audit/query/summary.ts';
import { codeOf, messageOf } from '../../../core/errors.ts';
import { printable, someOf } from '../../../core/text.ts';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { type Change, withChange } from '../../sdk/repository/receive.ts';
import { queryOf, type Transport } from '../../sdk/transport.ts';
import { count, progress, shorten } from '../output.ts';

const MAX_REFUSALS_SHOWN = 5;
const MAX_LINE_CHARACTERS = 300;
/** A URL of only these characters means itself, both in a rule and between a shell's quotes. */
const PLAIN_REQUEST = /^[A-Z]+ https?:\/\/[\w.:-]+\/[\w.~%@+/-]*$/;

interface Traffic {
  readonly summary: Summary;
  /** These count only the requests that were sent. */
  readonly called: readonly Tally[];
  readonly refusals: AuditEntry[];
}

export interface Report {
  readonly name: string;
  /** Either of these is the reason, if it could not be read. A run that has ended does not fail for that. */
  readonly change: Change | string;
  readonly traffic: Traffic | string;
}

export async function reportOn(daemon: Transport, sandbox: SandboxView, folder: string): Promise<Report> {
  const [change, traffic] = await Promise.all([
    withChange(daemon, sandbox, folder, async (found) => found).catch(messageOf),
    trafficOf(daemon, sandbox.id).catch((error: unknown) =>
      codeOf(error) === 'permission_denied'
        ? `An admin or auditor can run \`outkey audit summary --sandbox ${sandbox.id}\`.`
        : messageOf(error),
    ),
  ]);
  return { name: sandbox.name ?? sandbox.id, change, traffic };
}

async function trafficOf(daemon: Transport, sandbox: string): Promise<Traffic> {
  const summary = await daemon.call<Summary>('GET', `/v1/audit/summary?${queryOf({ sandbox })}`);
  const sent = await daemon.call<Summary>('GET', `/v1/audit/summary?${queryOf({ sandbox, results: SENT })}`);
  const { entries } = await daemon.call<Page>('GET', `/v1/audit?${queryOf({ sandbox, verdict: 'deny', limit: 1000 })}`);
  return { summary, called: sent.hosts, refusals: entries };
}

export function printSummary(report: Report, exitCode: number): void {
  const { name, change, traffic } = report;
  progress(`\noutkey: the agent in ${name} exited with ${exitCode}.`);
  if (typeof change === 'string') printRow('changed', `unknown. ${change}`);
  else {
    const paths = change.files.map(({ path }) => path);
    printRow('changed', paths.length > 0 ? `${count(paths.length, 'file')}: ${someOf(paths)}` : 'nothing');
    for (const notice of change.notices) printRow('', notice);
  }
  if (typeof traffic === 'string') printRow('called', `unknown. ${traffic}`);
  else {
    printRow('called', someOf(traffic.called.map((host) => `${host.name} (${host.requests})`)) || 'nobody');
    if (traffic.refusals.length === 0) printRow('refused', 'nothing');
    printRefusals(report);
  }
  printRow('next', ['diff', 'pull', 'rm'].map((command) => `outkey ${command} ${name}`).join('    '));
}

export function printRefusals({ name, traffic }: Report): void {
  if (typeof traffic === 'string') return;
  const { findings } = traffic.summary.totals;
  const distinct = [...new Map(traffic.refusals.map((entry) => [requestOf(entry), entry]))];
  for (const [request, entry] of distinct.slice(0, MAX_REFUSALS_SHOWN)) {
    printRow('refused', shorten(request, MAX_LINE_CHARACTERS));
    printRow('', remedyFor(name, request, entry));
  }
  if (distinct.length > MAX_REFUSALS_SHOWN)
    printRow('', `see the rest: outkey audit query --sandbox ${name} --verdict deny`);
  if (findings > 0) printRow('findings', `${findings}: outkey audit query --sandbox ${name} --findings`);
}

function requestOf({ method, scheme, host, port, path, counts }: AuditEntry): string {
  if (counts) return 'more requests than the log lists one by one';
  const authority = authorityIn({ scheme, host, port });
  return method ? `${method} ${scheme}://${authority}${path ?? ''}` : `a connection to ${authority}`;
}

/** A grant adds a rule, so it helps only where the policy itself has none for the request. */
function remedyFor(
  name: string,
  request: string,
  { error, layer, reason = '', websocket, operations }: AuditEntry,
): string {
  const lacksRule = error === 'no_matching_rule' && !layer && !websocket && !operations && !/ would\b/.test(reason);
  if (lacksRule && request.length <= MAX_LINE_CHARACTERS && PLAIN_REQUEST.test(request))
    return `to allow it: outkey grant ${name} '${request}' --for 1h --reason 'The agent needs it.'`;
  return `${shorten(reason, MAX_LINE_CHARACTERS)} No grant would allow it: edit the policy, and give it with --policy.`.trim();
}

function printRow(title: string, text: string): void {
  progress(`  ${title.padEnd(9)}${printable(text)}`);
}
