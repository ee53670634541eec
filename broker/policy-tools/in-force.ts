// An applied policy as it acts: its presets written out, under the guardrails, with its sandboxes' grants.
import { hash } from 'node:crypto';
import { asWritten } from '../policy/describe.ts';
import { grantedRules } from '../policy/grants.ts';
import type { Grant, Policy, PolicyLayer, Rule } from '../policy/model.ts';

export type RuleView = Pick<Rule, 'verdict' | 'label' | 'line' | 'from' | 'written'>;

export interface Reach {
  readonly rules: readonly RuleView[];
  /** The hosts whose traffic passes unread, such as "tcp: db.example.com:5432". */
  readonly unread: readonly string[];
}

export interface PolicyInForce extends Reach, Pick<Policy, 'name' | 'hash' | 'text'> {
  /** Changes whenever the policy's text or the guardrails do. */
  readonly digest: string;
  readonly guardrails: readonly (Reach & Pick<PolicyLayer, 'name' | 'hash' | 'isCeiling'>)[];
  /** A grant that no longer fits the policy has no effect. */
  readonly grants: readonly (Grant & { readonly fits: boolean })[];
}

export function describeInForce(policy: Policy): PolicyInForce {
  const { name, text, layers, grants = [] } = policy;
  const fitting = new Set(grantedRules(policy).map(({ label }) => label));
  return {
    ...{ name, hash: policy.hash, digest: digestOf(policy), text, ...reachOf(policy) },
    guardrails: layers.map((layer) => ({
      name: layer.name,
      hash: layer.hash,
      isCeiling: layer.isCeiling,
      ...reachOf(layer),
    })),
    grants: grants.map((grant) => ({ ...grant, fits: fitting.has(grant.id) })),
  };
}

export function digestOf(policy: Policy): string {
  return hash('sha256', [policy, ...policy.layers].map((part) => part.hash).join());
}

export function ruleViewsOf(rules: readonly Rule[]): RuleView[] {
  return asWritten(rules).map(({ verdict, label, line, from, written }) => ({ verdict, label, line, from, written }));
}

function reachOf({ rules, passthroughRules }: Policy | PolicyLayer): Reach {
  return { rules: ruleViewsOf(rules), unread: passthroughRules.map(({ label }) => label) };
}
