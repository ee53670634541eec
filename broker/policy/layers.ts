// The policy that is in force for one sandbox: its own, under guardrails and narrowing, with its grants.
import { OutkeyError } from '../../core/errors.ts';
import { describeIssues, suggest } from '../../core/yaml-issues.ts';
import { isRival } from './consistency.ts';
import { invalidPolicy } from './errors.ts';
import { hostMatches } from './host.ts';
import { patternsOverlap } from './match.ts';
import type { Layer, Policy, Rule } from './model.ts';
import { parsePolicy, sortRules } from './parse.ts';
import { ruleSchema } from './rule-schema.ts';

/** One more allow rule, for a while. */
export interface Grant {
  readonly id: string;
  /** It holds for this one's branches too. */
  readonly sandbox: string;
  /** As in a policy file. */
  readonly rule: Readonly<Record<string, unknown>>;
  readonly reason: string;
  readonly actor: string;
  readonly expiresAt: string;
}

export interface Overlay {
  readonly layers: readonly Layer[];
  readonly grants: readonly Grant[];
  readonly revoked: string | undefined;
}

/** A layer is written as a policy is. One that uses presets names their secrets, and sends none. */
export function parseLayer(kind: Layer['kind'], text: string, fileName: string): Layer {
  const { name, hash, rules, opaque, credentials } = parsePolicy(text, fileName);
  const giving = rules.find(({ credential, permits, from }) => !from && (credential ?? permits[0]));
  if (giving) {
    const message = `${fileName}:${giving.line}: A rule of the ${kind} can only take away.`;
    throw invalidPolicy(message, 'Remove its "credential" and "permit".');
  }
  const counted = new Set(rules.flatMap(({ credential }) => credential?.limits.map(({ key }) => key) ?? []));
  const idle = credentials.flatMap(({ limits }) => limits).find(({ key }) => !counted.has(key));
  if (idle) {
    const message = `${fileName}: In the ${kind}, ${idle.label} would count nothing.`;
    throw invalidPolicy(message, 'Put it on a rule.');
  }
  const own = rules
    .filter(({ answers }) => !answers)
    .map((rule) => ({
      ...rule,
      limits: [...rule.limits, ...(rule.credential?.limits ?? [])],
      credential: undefined,
      permits: [],
    }));
  return {
    kind,
    name,
    hash,
    opaque,
    rules: own,
    isCeiling: opaque.length > 0 || own.some(({ written }) => 'allow' in written),
  };
}

/** A grant that no longer fits the policy, since that has changed, gives nothing. */
export function overlay(policy: Policy, { layers, grants, revoked }: Overlay): Policy {
  const granted = grants.flatMap((grant) => {
    try {
      return compileGrant(policy, grant);
    } catch (error) {
      if (error instanceof OutkeyError) return [];
      throw error;
    }
  });
  return {
    ...policy,
    layers,
    revoked,
    rules: granted.length > 0 ? sortRules([...policy.rules, ...granted]) : policy.rules,
  };
}

export function compileGrant(policy: Policy, { id, rule: written, expiresAt }: Grant): Rule[] {
  const result = ruleSchema.safeParse({ ...written, id }, { reportInput: true });
  if (!result.success) {
    const { message, fix } = describeIssues(result.error.issues);
    throw invalid(message, fix);
  }
  if (!('allow' in written)) throw invalid('A grant is an allow rule.', 'To take something away, narrow the sandbox.');
  const { credential: wanted, parts } = result.data;
  const credential = policy.credentials.find(({ name }) => name === wanted);
  if (wanted !== undefined && !credential) {
    throw invalid(
      `The policy "${policy.name}" has no credential "${wanted}".`,
      suggest(
        wanted,
        policy.credentials.map(({ name }) => name),
      ),
    );
  }
  return parts.map((part) => {
    const rule = { ...part, credential, line: 0, from: 'grant', expiresAt: Date.parse(expiresAt) };
    if (credential && !credential.hosts.some((host) => hostMatches(host, rule.pattern.host))) {
      throw invalid(
        `The policy does not send "${credential.name}" to ${rule.pattern.host}, and no grant can.`,
        'Change the policy instead.',
      );
    }
    const rival = policy.rules.find((other) => isRival(rule, other) && patternsOverlap(rule.pattern, other.pattern));
    if (rival) throw invalid(`The rule "${rival.label}" gives such a request another credential.`, 'Narrow the grant.');
    return rule;
  });
}

function invalid(message: string, fix: string): OutkeyError {
  return new OutkeyError('invalid_input', message, fix);
}
