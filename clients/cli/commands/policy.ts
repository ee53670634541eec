import { type Command, Option } from 'commander';
import { readPolicyFile } from '../../../broker/policy/file.ts';
import type { Policy } from '../../../broker/policy/model.ts';
import { invalidInput } from '../../../core/errors.ts';
import { route } from '../../sdk/transport.ts';
import { callAdmin } from '../admin.ts';
import { connectDaemon } from '../calls.ts';
import { mentionOtherTenants } from '../other-tenants.ts';
import { count, printJson, printLine, printTable, progress } from '../output.ts';
import type { CheckFlags } from '../policy-check.ts';
import { isPolicyFile } from '../policy-files.ts';
import { registerExplainCommand, summarise } from './policy-explain.ts';
import { registerInForceCommands } from './policy-in-force.ts';
import { registerLogCommands } from './policy-log.ts';
import { registerPresetsCommand } from './policy-presets.ts';
import { registerReviewCommands } from './policy-review.ts';

export function registerPolicyCommands(program: Command): void {
  const policy = program.command('policy').description('check, test, compare and apply policies');
  policy
    .command('check')
    .description('validate a policy, and warn of likely mistakes')
    .argument('<file>')
    .option('--strict', 'exit 1 on a warning')
    .option('--as-guardrails', 'read the file as guardrails')
    .action(async (file: string, flags: CheckFlags) => (await import('../policy-check.ts')).checkPolicy(file, flags));
  registerExplainCommand(policy);
  policy
    .command('test')
    .description("run policies' own tests")
    .argument('[file|name...]')
    .option('--sandbox <id>', "use this sandbox's policy, grants and narrowings")
    .addOption(new Option('--as-guardrails', 'read the files as guardrails').conflicts('sandbox'))
    .action(test);
  registerReviewCommands(policy);
  registerLogCommands(policy);
  registerInForceCommands(policy);
  policy.command('apply').description('store a policy under its name').argument('<file>').action(apply);
  policy
    .command('list')
    .alias('ls')
    .description('list the applied policies')
    .option('--json', 'print JSON Lines')
    .action(list);
  policy
    .command('rm')
    .description('remove an applied policy that no sandbox follows')
    .argument('<name>')
    .action(remove);
  registerPresetsCommand(policy);
}

async function test(
  references: string[],
  { sandbox, asGuardrails }: { sandbox?: string; asGuardrails?: boolean },
): Promise<void> {
  const { guardrailsAsPolicy } = await import('../../../broker/policy/layers.ts');
  const { failingTests } = await import('../../../broker/policy/explain.ts');
  const { isPresetText, testPoliciesOf } = await import('../../../broker/policy/presets/test-policies.ts');
  const { policyInForce, sourcesOf } = await import('../policy-in-force.ts');
  const sources = sandbox === undefined ? undefined : await sourcesOf(await connectDaemon(), sandbox);
  async function policiesOf(reference: string | undefined): Promise<Policy[]> {
    if (asGuardrails) {
      if (reference === undefined) throw invalidInput('No file of guardrails is named.', 'Give its path.');
      return [guardrailsAsPolicy(readPolicyFile(reference), reference)];
    }
    const text = reference !== undefined && isPolicyFile(reference) && readPolicyFile(reference);
    return text && isPresetText(text) ? testPoliciesOf(text, reference) : [await policyInForce(reference, sources)];
  }
  for (const reference of references.length > 0 ? references : [undefined]) {
    const policies = await policiesOf(reference);
    const file = reference ?? sources?.name;
    const tests = policies.flatMap((policy) => policy.tests);
    const failures = policies.flatMap(failingTests);
    for (const { test: failed, found } of failures) {
      const credential = failed.credential === undefined ? '' : ` with ${failed.credential ?? 'no credential'}`;
      const tainting = (taints: readonly string[] = []): string =>
        failed.taints ? `, tainting ${taints.join(' and ') || 'nothing'}` : '';
      const expected = `${failed.verdict}${credential}${tainting(failed.taints)}`;
      printLine(
        `${file}:${failed.line}: ${failed.text}: expected ${expected}, got ${summarise(found)}${tainting(found.taints)}`,
      );
    }
    printLine(`${file}: ${tests.length - failures.length} of ${count(tests.length, 'test')} passed.`);
    if (failures.length > 0) process.exitCode = 1;
  }
}

async function apply(file: string): Promise<void> {
  const source = { text: readPolicyFile(file), file };
  const { name, warnings = [] } = await callAdmin(
    { method: 'POST', path: '/v1/policies', json: source },
    (admin, actor) => admin.applyPolicy(actor, source),
  );
  for (const warning of warnings) progress(`outkey: warning: ${warning}`);
  printLine(name);
}

async function list({ json }: { json?: boolean }): Promise<void> {
  const { policies, otherTenants } = await callAdmin({ method: 'GET', path: '/v1/policies' }, (admin, actor) =>
    admin.listPolicies(actor),
  );
  mentionOtherTenants('policies', otherTenants);
  if (json) return policies.forEach(printJson);
  printTable(
    ['NAME', 'HASH', 'UPDATED'],
    policies.map(({ name, hash, updatedAt }) => [name, hash.slice(0, 12), updatedAt]),
  );
}

function remove(name: string): Promise<void> {
  return callAdmin({ method: 'DELETE', path: route`/v1/policies/${name}` }, (admin, actor) =>
    admin.removePolicy(actor, name),
  );
}
