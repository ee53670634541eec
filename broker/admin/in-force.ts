// Puts together the policies that `AdminService` is asked about.
import { codeOf } from '../../core/errors.ts';
import type { AuditEntry } from '../audit/query/entry.ts';
import type { Authority } from '../authority.ts';
import { unknown } from '../policy-tools/suggestion.ts';
import { applyOverrides } from '../policy/layers.ts';
import type { Policy } from '../policy/model.ts';
import type { Tasks } from './tasks.ts';
import type { SuggestionView } from './views.ts';

type Deps = Pick<Authority, 'compiler' | 'overrides' | 'policies'>;

/** Gives an applied policy as a new sandbox would have it: guardrails apply, and no grant or narrowing does. */
export async function underGuardrails(
  { overrides, policies }: Deps,
  { tenant, name, taints }: { tenant: string; name: string; taints?: readonly string[] | undefined },
): Promise<Policy> {
  const policy = await policies.get(tenant, name);
  const overridesFor = await overrides.load(tenant);
  return applyOverrides(policy, overridesFor({ lineage: [], narrowing: [], taints }));
}

/** Adds the grants of all the sandboxes that follow the policy. The result is to be shown, and judges nothing. */
export async function withEveryGrant(deps: Deps, tasks: Tasks, tenant: string, name: string): Promise<Policy> {
  const policy = await underGuardrails(deps, { tenant, name });
  const grants = deps.overrides.loadedGrants(tenant);
  if (grants.length === 0) return policy;
  const holders = await tasks.lineagesUnder(tenant, name);
  return { ...policy, grants: grants.filter(({ sandbox }) => holders.has(sandbox)) };
}

/** Once the sandbox is gone, a rule can still be suggested for the applied policy that has its policy's name. */
export async function suggestionFor(deps: Deps, tasks: Tasks, entry: AuditEntry): Promise<SuggestionView> {
  const { tenant, sandbox, policy: name, tainted: taints } = entry;
  const own = sandbox ? await tasks.policyInForce(tenant, sandbox) : undefined;
  const ignoreMissing = (error: unknown): undefined => {
    if (codeOf(error) !== 'not_found') throw error;
  };
  const policy = own ?? (name ? await underGuardrails(deps, { tenant, name, taints }).catch(ignoreMissing) : undefined);
  const suggestion = policy
    ? await deps.compiler.ask(tenant, 'suggest', policy, entry)
    : unknown('This entry has neither a sandbox that still exists nor an applied policy.');
  return { ...suggestion, sandbox: own ? sandbox : null };
}
