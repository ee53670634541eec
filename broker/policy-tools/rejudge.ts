// Judges a refused request again. The log has no query, headers or body, so it passes only if it would with any of them.
import { candidateRulesFor } from '../policy/decide.ts';
import type { Allowed, Denied } from '../policy/decision.ts';
import type { Policy, Rule } from '../policy/model.ts';
import { holdsUnder } from '../policy/taint.ts';
import type { Logged } from './logged.ts';
import { attempt } from './replay.ts';

/** With `other`, the cause is none that an allow rule could remove, such as a limit or a person's answer. */
export type Obstacle = 'deny_rule' | 'guardrails' | 'narrowing' | 'taint' | 'revocation' | 'other';

interface Refused {
  readonly reason: string;
  /** Is undefined if the log cannot tell, or if the policy only lacks a rule. */
  readonly obstacle?: Obstacle;
  readonly isUnmatched?: true;
}

export type Rejudged = Allowed | Refused;

export function rejudge(policy: Policy, logged: Logged): Rejudged {
  const { entry } = logged;
  const [own = [], ...layers] = candidateRulesFor(policy, logged.target).candidates;
  // A rule that did not deny the request when it was sent does not now.
  const isCleared = (rule: Rule): boolean =>
    entry.error === 'no_matching_rule' && entry.policyHash === policy.hash && holdsUnder(rule, entry.tainted);
  const keep = (rules: readonly Rule[], isOwn: boolean): Rule[] =>
    rules
      .filter((rule) => !needsContents(rule, logged) || (rule.verdict === 'deny' && !(isOwn && isCleared(rule))))
      .map((rule) => ({ ...rule, record: [] }));
  const cautious: Policy = {
    ...policy,
    rules: keep(own, true),
    grants: [],
    layers: policy.layers.map((layer, at) => ({ ...layer, rules: keep(layers[at] ?? [], false) })),
  };
  const { decision, lacks } = attempt(cautious, logged);
  if (decision.verdict === 'deny' && decision.rule && !needsContents(decision.rule, logged))
    return deniedBy(decision.rule, decision.layer?.kind);
  if (lacks.length > 0) return stillDenying(cautious, entry) ?? cannotTell(lacks.join(', '));
  if (decision.verdict !== 'deny') return decision;
  const ceiling = layers[cautious.layers.findIndex((layer) => layer === decision.layer)] ?? [];
  const mayPass = ceiling.some((rule) => rule.verdict !== 'deny' && needsContents(rule, logged));
  // If the ceiling refused the request when it was sent, it has read the contents.
  if (mayPass && entry.layer !== decision.layer?.kind)
    return cannotTell(`what the ${decision.layer?.kind} would read of it`);
  return withoutRule(decision);
}

/** Whether the rule looks at more of the request than the log has. */
export function needsContents({ conditions, operations }: Rule, logged: Logged): boolean {
  if (operations && !logged.operations?.some(({ protocol }) => protocol === operations.protocol)) return true;
  // The operation of a git exchange says what its `service` was.
  return conditions.some(({ part, name }) => operations?.protocol !== 'git' || part !== 'query' || name !== 'service');
}

function stillDenying(policy: Policy, { rule: label, layer: kind }: Logged['entry']): Refused | undefined {
  const rules = kind ? policy.layers.flatMap((layer) => (layer.kind === kind ? layer.rules : [])) : policy.rules;
  const rule = rules.find((each) => each.verdict === 'deny' && each.label === label && holdsUnder(each, policy.taints));
  return rule && deniedBy(rule, kind);
}

function deniedBy({ label, whenTainted }: Rule, kind: 'guardrails' | 'narrowing' | undefined): Refused {
  const denies = `The rule "${label}" of the ${kind ?? 'policy'} denies this request`;
  if (whenTainted.length === 0) return { obstacle: kind ?? 'deny_rule', reason: `${denies}.` };
  return { obstacle: 'taint', reason: `${denies} while the sandbox is tainted: ${whenTainted.join(', ')}.` };
}

function withoutRule({ error, layer, reason }: Denied): Refused {
  if (error !== 'no_matching_rule') return { obstacle: 'other', reason };
  if (!layer) return { isUnmatched: true, reason };
  return {
    obstacle: layer.kind,
    reason: `Only what the ${layer.kind} "${layer.name}" lists can pass, and this request is not listed.`,
  };
}

function cannotTell(lacking: string): Refused {
  return {
    reason: `No grant can be confirmed, since the log does not keep ${lacking}. Explain the whole request with outkey policy explain --sandbox.`,
  };
}
