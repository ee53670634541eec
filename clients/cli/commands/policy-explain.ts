import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import { parseHeaderLines } from '../../../broker/http/header-lines.ts';
import type { Explanation } from '../../../broker/policy/explain.ts';
import { invalidInput } from '../../../core/errors.ts';
import { readSmallFile } from '../../../core/yaml-file.ts';
import { connectDaemon } from '../calls.ts';
import { printJson, printLine } from '../output.ts';
import { collect } from '../values.ts';

interface Flags {
  body?: string;
  header?: string[];
  git?: string;
  websocket?: boolean;
  sandbox?: string;
  tainted?: string[];
  json?: boolean;
}

export function registerExplainCommand(policy: Command): void {
  policy
    .command('explain')
    .description("show a policy's decision for one request, or for a postgres:// URL with no method")
    .usage('[options] [file|name] <method> <url>')
    .argument('<words...>')
    .option('--sandbox <id>', "use this sandbox's policy, grants, narrowings and taints")
    .option('--tainted <taint>', 'the sandbox has this taint; may be repeated', collect)
    .option('--body <file>', "the request's body, of up to 1 MiB")
    .option('-H, --header <header>', 'such as "stripe-account: acct_1"', collect)
    .option('--git <operation>', 'fetch, "push REF" or "delete REF", with a repository\'s URL and no method')
    .option('--websocket', 'the GET asks for a WebSocket')
    .option('--json', 'print one JSON object')
    .action(explainRequest);
}

async function explainRequest(given: string[], flags: Flags): Promise<void> {
  const { body, header = [], git, websocket, sandbox, tainted = [], json } = flags;
  // A request is a method and a URL, or a URL alone for git and PostgreSQL.
  const isSession = /^postgres(ql)?:/i.test(given.at(-1) ?? '');
  if (isSession && header.length > 0) throw invalidInput('A PostgreSQL session has no headers.', 'Leave out --header.');
  const hasOnlyRequest = sandbox !== undefined && given.length <= (git === undefined && !isSession ? 2 : 1);
  const [reference, ...words] = hasOnlyRequest ? [undefined, ...given] : given;
  const { policyInForce, sourcesOf } = await import('../policy-in-force.ts');
  const sources = sandbox === undefined ? undefined : await sourcesOf(await connectDaemon(), sandbox);
  const { withTaints } = await import('../../../broker/policy/taint.ts');
  const policy = withTaints(
    await policyInForce(reference, sources),
    tainted.flatMap((each) => each.split(',')),
  );
  const { requestFor } = await import('../../../broker/admin/example-request.ts');
  const { explain } = await import('../../../broker/policy/explain.ts');
  const headers = parseHeaderLines(header);
  // The header's value may be a key, so the error does not quote it.
  if (!headers)
    throw invalidInput('A --header is not a name, a colon and a value.', 'Write it like "stripe-account: acct_1".');
  const target = { method: words.slice(0, -1).join(' '), url: words.at(-1) ?? '' };
  const request = await requestFor({
    ...target,
    headers,
    git,
    websocket,
    body: body === undefined ? undefined : readBody(body),
  });
  const explanation = explain(policy, request);
  if (json) return printJson(explanation);
  const {
    reason,
    from,
    operations = [],
    limits = [],
    taints = [],
    whenTainted = [],
    effect,
    fields = {},
  } = explanation;
  printLine(summarise(explanation));
  if (reason) printLine(reason);
  if (from) printLine(`from: ${from}`);
  for (const operation of operations) printLine(`operation: ${operation}`);
  for (const limit of limits) printLine(`limit: ${limit}`);
  for (const taint of taints) printLine(`taint: ${taint}`);
  for (const later of whenTainted)
    printLine(`when tainted ${later.taints.join(' and ')}: ${later.verdict} by "${later.rule}"`);
  if (effect) printLine(`effect: ${effect}`);
  for (const [name, value] of Object.entries(fields)) printLine(`record: ${name}=${value}`);
}

function readBody(path: string): Buffer {
  if (existsSync(path)) return readSmallFile(path, 'invalid_input');
  throw invalidInput(
    'The file of --body does not exist.',
    "Give --body the path of a file that holds the request's body.",
  );
}

export function summarise({ verdict, rule, line, credential, from }: Explanation): string {
  // A grant has no line, and a layer's is not in the policy's file.
  const place = from === 'guardrails' || from === 'narrowing' ? ` of the ${from}` : '';
  const decidedBy = rule === null ? '' : ` by "${rule}"${line ? ` (line ${line}${place})` : ''}`;
  if (verdict === 'deny') return `deny${decidedBy}`;
  return `${verdict}${decidedBy}, with ${credential === null ? 'no credential' : `the credential ${credential}`}`;
}
