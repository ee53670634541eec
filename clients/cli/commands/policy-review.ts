// The policy commands for reviewers: diff, show and schema.
import { type Command, Option } from 'commander';
import type { PolicyInForce, Reach } from '../../../broker/policy-tools/in-force.ts';
import { invalidInput } from '../../../core/errors.ts';
import { printable } from '../../../core/text.ts';
import { route } from '../../sdk/transport.ts';
import { callDaemon } from '../calls.ts';
import { printJson, printLine, reportFailure } from '../output.ts';
import { findPolicy } from '../policy-files.ts';

/** Errors exit with 2 as in diff(1), since 1 means that there are differences. */
const EXIT_TROUBLE = 2;

export function registerReviewCommands(policy: Command): void {
  policy
    .command('diff')
    .description('compare the effects of two policies; exit 1 if they differ, and 2 on an error')
    .arguments('<old> <new>')
    .addOption(new Option('--markdown', 'print Markdown, for a pull request').conflicts('json'))
    .option('--full', "list each of a preset's rules that changes")
    .option('--json', 'print JSON Lines')
    .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : EXIT_TROUBLE))
    .action((old: string, next: string, flags: DiffFlags) =>
      diff(old, next, flags).catch((error: unknown) => {
        reportFailure(error);
        process.exitCode = EXIT_TROUBLE;
      }),
    );
  policy
    .command('show')
    .description('print a policy file, or an applied policy')
    .argument('[file|name]')
    .option('--sandbox <id>', "print a sandbox's effective policy, with grants, guardrails and narrowings")
    .option('--effective', 'expand presets into plain rules')
    .addOption(
      new Option(
        '--in-force',
        "print an applied policy's rules with the guardrails and its sandboxes' grants",
      ).conflicts(['sandbox', 'effective']),
    )
    .option('--json', 'print one JSON object')
    .action(show);
  policy.command('schema').description('print the JSON Schema of policy files, for editors').action(schema);
}

interface ShowFlags {
  effective?: boolean;
  inForce?: boolean;
  json?: boolean;
  sandbox?: string;
}

interface DiffFlags {
  markdown?: boolean;
  full?: boolean;
  json?: boolean;
}

async function diff(old: string, next: string, { markdown, full, json }: DiffFlags): Promise<void> {
  const { diffPolicies } = await import('../../../broker/policy-tools/diff.ts');
  const { diffAsMarkdown, diffAsText } = await import('../../../broker/policy-tools/diff-report.ts');
  const { useChangesOf } = await import('../../../broker/policy-tools/use-changes.ts');
  const [before, after] = [await findPolicy(old), await findPolicy(next)];
  const changes = diffPolicies(before, after);
  const render = markdown ? diffAsMarkdown : diffAsText;
  if (json) for (const change of changes) printJson(change);
  else for (const line of render({ changes, uses: useChangesOf(before, after), isFull: full })) printLine(line);
  if (changes.length > 0) process.exitCode = 1;
}

async function show(reference: string | undefined, { effective, inForce, json, sandbox }: ShowFlags): Promise<void> {
  if (sandbox !== undefined && reference === undefined) {
    const described = await callDaemon<object>('GET', route`/v1/sandboxes/${sandbox}/policy`);
    return json ? printJson(described) : printYaml(described);
  }
  if (reference === undefined || sandbox !== undefined) {
    throw invalidInput('There must be one thing to show.', 'Give a file, a name or --sandbox ID.');
  }
  if (inForce) return showInForce(reference, json);
  const policy = await findPolicy(reference);
  if (effective) {
    const { effectivePolicy } = await import('../../../broker/policy-tools/effective.ts');
    const plain = effectivePolicy(policy);
    return json ? printJson(plain) : printYaml(plain);
  }
  const { describePolicy } = await import('../../../broker/policy/describe.ts');
  return json ? printJson(describePolicy(policy)) : printText(policy.text.trimEnd());
}

async function showInForce(name: string, json: boolean | undefined): Promise<void> {
  const view = await callDaemon<PolicyInForce>('GET', route`/v1/policies/${name}/in-force`);
  if (json) return printJson(view);
  const reachOf = ({ rules, unread }: Reach): object => ({
    rules: rules.map(({ written, from }) => ({ ...written, from })),
    ...(unread.length > 0 && { unread }),
  });
  const guardrails = view.guardrails.map((each) => ({ name: each.name, isCeiling: each.isCeiling, ...reachOf(each) }));
  return printYaml({ name, hash: view.hash, ...reachOf(view), guardrails, grants: view.grants });
}

async function schema(): Promise<void> {
  const { policyJsonSchema } = await import('../../../broker/policy-tools/json-schema.ts');
  printText(JSON.stringify(policyJsonSchema(), null, 2));
}

async function printYaml(value: object): Promise<void> {
  printText((await import('../../../broker/policy-tools/yaml-text.ts')).toYaml(value));
}

function printText(text: string): void {
  process.stdout.write(`${text.replace(/\r\n?/g, '\n').replace(/[^\n\t]+/g, printable)}\n`);
}
