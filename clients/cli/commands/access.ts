import type { Command } from 'commander';
import { readPolicyFile } from '../../../broker/policy/file.ts';
import type { Grant } from '../../../broker/policy/model.ts';
import type { Taint } from '../../../orchestrator/sandbox/taints.ts';
import { route } from '../../sdk/transport.ts';
import { callDaemon, runningDaemon } from '../calls.ts';
import { administer } from '../local-store.ts';
import { printJson, printLine, printTable, progress } from '../output.ts';
import { requireLocal } from '../remote.ts';
import { duration } from '../values.ts';
import { checkSubject } from '../../../core/subject.ts';
import { subjectPath } from '../../sdk/subjects.ts';
import { codeOf, invalidInput } from '../../../core/errors.ts';
import { SANDBOX_NAME } from '../../../core/sandbox-names.ts';
import { ownTenant } from '../tenant.ts';

const WORKLOAD_ID = /^[\w.-]{1,64}-[\da-f]{12}$/;

interface RevokeFlags {
  reason: string;
  undo?: boolean;
}

export function registerAccessCommands(program: Command): void {
  program
    .command('narrow')
    .description("permanently restrict a sandbox's policy")
    .arguments('<id> <file>')
    .action(async (id: string, file: string) => {
      await callDaemon('POST', route`/v1/sandboxes/${id}/narrow`, { text: readPolicyFile(file), file });
    });
  program
    .command('grant')
    .description('add a temporary allow rule to a sandbox and its branches')
    .argument('<id>')
    .argument('<rule>', 'such as "POST https://api.example.com/v1/jobs", or a whole rule in braces')
    .requiredOption('--for <time>', 'how long, such as 30m', duration)
    .requiredOption('--reason <text>', 'why, for the audit log')
    .option('--credential <name>', "the policy's credential to inject")
    .action(grant);
  program
    .command('grants')
    .description("list a sandbox's grants")
    .argument('<id>')
    .option('--json', 'print JSON Lines')
    .action(listGrants);
  program
    .command('taints')
    .description("list a sandbox's taints, and where each came from")
    .argument('<id>')
    .option('--json', 'print JSON Lines')
    .action(listTaints);
  program
    .command('untaint')
    .description('lift a taint from a sandbox')
    .arguments('<id> <taint>')
    .requiredOption('--reason <text>', 'why, for the audit log')
    .action(async (id: string, taint: string, { reason }: { reason: string }) => {
      await callDaemon('POST', route`/v1/sandboxes/${id}/untaint`, { taint, reason });
    });
  program
    .command('revoke')
    .description('revoke the network access of a sandbox and its branches, a workload or a subject; or revoke a grant')
    .argument('[id]')
    .option('--subject <id>', 'in place of an id: all that works for this end user, now and later', checkSubject)
    .option('--reason <text>', 'the reason shown in refusals', 'no reason was given.')
    .option('--undo', 'give a sandbox, workload or subject its access back')
    .action((id: string | undefined, { subject, ...flags }: RevokeFlags & { subject?: string }) => {
      if (id !== undefined && subject === undefined) return revoke(id, flags);
      if (id === undefined && subject !== undefined) return revokeSubject(subject, flags);
      throw invalidInput('`revoke` takes an id or a subject.', 'Give one of them: outkey revoke ID, or --subject ID.');
    });
}

async function grant(
  id: string,
  text: string,
  options: { for: number; reason: string; credential?: string },
): Promise<void> {
  const [{ YamlSource }, { z }] = await Promise.all([import('../../../core/yaml.ts'), import('zod')]);
  const written = text.trim().startsWith('{')
    ? new YamlSource(text, 'the rule', 'invalid_input').read(z.looseObject({}))
    : { allow: text };
  const rule = { credential: options.credential, ...written };
  const granted = await callDaemon<Grant>('POST', route`/v1/sandboxes/${id}/grants`, {
    rule,
    seconds: options.for,
    reason: options.reason,
  });
  printLine(granted.id);
  progress(`Granted until ${granted.expiresAt}. Deny and ask rules, narrowing and guardrails still hold.`);
}

async function listGrants(id: string, { json }: { json?: boolean }): Promise<void> {
  const { grants } = await callDaemon<{ grants: Grant[] }>('GET', route`/v1/sandboxes/${id}/grants`);
  if (json) return grants.forEach(printJson);
  printTable(
    ['ID', 'SANDBOX', 'RULE', 'UNTIL', 'BY', 'REASON'],
    grants.map((each) => [each.id, each.sandbox, JSON.stringify(each.rule), each.expiresAt, each.actor, each.reason]),
  );
}

async function listTaints(id: string, { json }: { json?: boolean }): Promise<void> {
  const { taints } = await callDaemon<{ taints: Taint[] }>('GET', route`/v1/sandboxes/${id}/taints`);
  if (json) return taints.forEach(printJson);
  printTable(
    ['TAINT', 'SINCE', 'SOURCE', 'RULE'],
    taints.map(({ name, since, source, rule }) => [name, since, source, rule]),
  );
}

async function revokeSubject(subject: string, { reason, undo }: RevokeFlags): Promise<void> {
  const path = `${subjectPath(subject)}/revoke`;
  if (undo) return callDaemon('DELETE', path);
  const { sandboxes } = await callDaemon<{ sandboxes: string[] }>('POST', path, { reason });
  sandboxes.forEach(printLine);
  if (sandboxes.length === 0) progress(`${subject} has no sandbox now. Its workloads and later sandboxes are cut off.`);
}

async function revoke(id: string, { reason, undo }: RevokeFlags): Promise<void> {
  if (WORKLOAD_ID.test(id) && !(await isSandboxName(id))) {
    requireLocal("Changing a workload's access");
    // No daemon knows a workload. Its brokers read the store every second.
    const act = undo ? { action: 'access.restore' } : { action: 'access.revoke', details: { reason } };
    await administer({ ...act, sandbox: id }, ({ overrides }) =>
      undo ? overrides.restore(ownTenant(), id) : overrides.revoke(ownTenant(), id, reason),
    );
  } else if (undo) await callDaemon('DELETE', route`/v1/sandboxes/${id}/revoke`);
  else if (id.startsWith('grant-') && !(await isSandboxName(id))) await callDaemon('DELETE', route`/v1/grants/${id}`);
  else {
    const { sandboxes } = await callDaemon<{ sandboxes: string[] }>('POST', route`/v1/sandboxes/${id}/revoke`, {
      reason,
    });
    sandboxes.forEach(printLine);
  }
}

/** A sandbox's name may look like a workload's id or a grant's, and revoking the wrong one would leave it connected. */
async function isSandboxName(name: string): Promise<boolean> {
  if (!SANDBOX_NAME.test(name)) return false;
  const found = await (await runningDaemon())?.call('GET', route`/v1/sandboxes/${name}`).catch((error: unknown) => {
    if (codeOf(error) !== 'not_found') throw error;
  });
  return found !== undefined;
}
