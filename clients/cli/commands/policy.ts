import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import type { Explanation } from '../../../broker/policy/explain.ts';
import { readPolicyFile } from '../../../broker/policy/file.ts';
import type { Policy } from '../../../broker/policy/model.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { DEFAULT_TENANT, locateHome } from '../../../core/home.ts';
import { printJson, printLine } from '../output.ts';

export function registerPolicyCommands(program: Command): void {
  const policy = program.command('policy').description('check, try out and store policies');
  policy.command('check').description('say whether a policy loads').argument('<file>').action(check);
  policy
    .command('explain')
    .description('say what a policy does with one request')
    .arguments('<file> <method> <url>')
    .option('--body <file>', "the request's body; no kind of rule reads it")
    .option('--json', 'print one JSON object')
    .action(explainRequest);
  policy.command('test').description("run policies' own tests").argument('<file...>').action(test);
  policy.command('apply').description('store a policy under its name').argument('<file>').action(apply);
}

async function load(file: string): Promise<Policy> {
  const text = readPolicyFile(file);
  const { parsePolicy } = await import('../../../broker/policy/parse.ts');
  return parsePolicy(text, file);
}

async function check(file: string): Promise<void> {
  const { name, rules, credentials } = await load(file);
  printLine(`${file}: ${name} is valid, with ${count(rules, 'rule')} and ${count(credentials, 'credential')}.`);
}

async function explainRequest(
  file: string,
  method: string,
  url: string,
  options: { body?: string; json?: boolean },
): Promise<void> {
  const policy = await load(file);
  if (options.body !== undefined && !existsSync(options.body)) {
    const fix = "Give --body the path of a file that holds the request's body.";
    throw new OutkeyError('invalid_input', 'The file of --body does not exist.', fix);
  }
  const { targetOf } = await import('../../../broker/policy/pattern.ts');
  const { explain } = await import('../../../broker/policy/explain.ts');
  const explanation = explain(policy, targetOf(method, url));
  if (options.json) {
    printJson(explanation);
    return;
  }
  printLine(summarise(explanation));
  if (explanation.reason) printLine(explanation.reason);
}

async function test(files: string[]): Promise<void> {
  const { failingTests } = await import('../../../broker/policy/explain.ts');
  const { isPresetText, trialsOf } = await import('../../../broker/policy/presets/trials.ts');
  for (const file of files) {
    const text = readPolicyFile(file);
    const policies = isPresetText(text) ? trialsOf(text, file) : [await load(file)];
    const tests = policies.flatMap((policy) => policy.tests);
    const failures = policies.flatMap(failingTests);
    for (const { test: failed, found } of failures) {
      const credential = failed.credential === undefined ? '' : ` with ${failed.credential ?? 'no credential'}`;
      printLine(
        `${file}:${failed.line}: ${failed.text}: expected ${failed.verdict}${credential}, got ${summarise(found)}`,
      );
    }
    printLine(`${file}: ${tests.length - failures.length} of ${count(tests, 'test')} passed.`);
    if (failures.length > 0) process.exitCode = 1;
  }
}

async function apply(file: string): Promise<void> {
  const text = readPolicyFile(file);
  const { findDaemon } = await import('../daemon.ts');
  // A daemon must put it in force as well. Without one, no sandbox has a network to judge.
  const daemon = await findDaemon(locateHome());
  const { name } = await (daemon?.call<{ name: string }>('POST', '/v1/policies', { json: { text, file } }) ??
    store(text, file));
  printLine(name);
}

async function store(text: string, file: string): Promise<Policy> {
  const { withAuthority } = await import('../../../broker/authority/open-home.ts');
  return withAuthority(({ authority }) => authority.policies.apply(DEFAULT_TENANT, text, file));
}

function summarise({ verdict, rule, line, credential }: Explanation): string {
  const decidedBy = rule === null ? '' : ` by "${rule}"${line === null ? '' : ` (line ${line})`}`;
  if (verdict === 'deny') return `deny${decidedBy}`;
  return `${verdict}${decidedBy}, with ${credential === null ? 'no credential' : `the credential ${credential}`}`;
}

function count(items: readonly unknown[], noun: string): string {
  return `${items.length} ${noun}${items.length === 1 ? '' : 's'}`;
}
