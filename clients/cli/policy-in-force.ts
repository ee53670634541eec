// The policy that the broker would judge by, so that the policy tools give its answer.
import type { PolicySources } from '../../broker/admin/views.ts';
import { applyOverrides, parseLayer } from '../../broker/policy/layers.ts';
import type { Policy, PolicyLayer } from '../../broker/policy/model.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { invalidInput } from '../../core/errors.ts';
import { route, type Transport } from '../sdk/transport.ts';
import { callAdmin } from './admin.ts';
import { findPolicy, isPolicyFile } from './policy-files.ts';

export function sourcesOf(daemon: Transport, sandbox: string): Promise<PolicySources> {
  return daemon.call('GET', route`/v1/sandboxes/${sandbox}/policy/sources`);
}

/**
 * A file alone is judged as it is, and an applied policy under the guardrails. With a sandbox, that sandbox's grants,
 * narrowings, taints and revocation hold too, and `reference` stands in for its own policy.
 */
export async function policyInForce(reference: string | undefined, sandbox?: PolicySources): Promise<Policy> {
  const policy = await ownPolicy(reference, sandbox);
  if (!sandbox && isPolicyFile(reference ?? '')) return policy;
  const { narrowings = [], grants = [], revoked, taints, holdsWrites } = sandbox ?? {};
  const layers = [...(await guardrails()), ...narrowings.map((text) => parseLayer('narrowing', text, 'narrowing'))];
  return applyOverrides(policy, { layers, grants, revoked, taints, holdsWrites });
}

async function ownPolicy(reference: string | undefined, sandbox: PolicySources | undefined): Promise<Policy> {
  if (reference !== undefined) return findPolicy(reference);
  if (sandbox) return parsePolicy(sandbox.text, `${sandbox.name}.yaml`);
  throw invalidInput('No policy is named.', 'Give a file, the name of an applied policy, or --sandbox ID.');
}

async function guardrails(): Promise<PolicyLayer[]> {
  const { host, tenant } = await callAdmin({ method: 'GET', path: '/v1/guardrails' }, (admin, actor) =>
    admin.showGuardrails(actor),
  );
  return [host, tenant].flatMap((text) => (text === null ? [] : parseLayer('guardrails', text, 'guardrails')));
}
