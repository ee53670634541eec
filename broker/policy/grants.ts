// Grants are kept beside a policy's rules, so that only the process that judges a request has to compile them.
import { z } from 'zod';
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import { describeIssues, suggest } from '../../core/yaml-issues.ts';
import { hostMatches } from '../net/host.ts';
import { isRival } from './consistency.ts';
import { limitKeys, limitsOf } from './limit-schema.ts';
import { patternsOverlap } from './match.ts';
import type { Grant, Limit, Policy, Rule } from './model.ts';
import { credentialMismatch } from './postgres.ts';
import { ruleSchema } from './rule-schema.ts';

const NONE: readonly Rule[] = [];
const limitsOnly = z.object(limitKeys);
const compiled = new WeakMap<Policy, readonly Rule[]>();

/** A grant that no longer fits the policy, because the policy has changed, adds no rules. */
export function grantedRules(policy: Policy): readonly Rule[] {
  if (!policy.grants?.length) return NONE;
  const rules =
    compiled.get(policy) ??
    policy.grants.flatMap((grant) => {
      try {
        return compileGrant(policy, grant);
      } catch (error) {
        if (error instanceof OutkeyError) return [];
        throw error;
      }
    });
  compiled.set(policy, rules);
  return rules;
}

/** The limits that `compileGrant` would give its rules, without the cost of compiling them. */
export function grantLimits({ id, rule }: Grant): Limit[] {
  return limitsOf(limitsOnly.safeParse(rule).data ?? {}, { key: `rule ${id}`, label: `the rule "${id}"` });
}

export function compileGrant(policy: Policy, { id, rule: written, expiresAt }: Grant): Rule[] {
  const result = ruleSchema.safeParse({ ...written, id }, { reportInput: true });
  if (!result.success) {
    const { message, fix } = describeIssues(result.error.issues);
    throw invalidInput(message, fix);
  }
  if (!('allow' in written))
    throw invalidInput('A grant is an allow rule.', 'To take something away, narrow the sandbox.');
  const { credential: wanted, parts } = result.data;
  const credential = policy.credentials.find(({ name }) => name === wanted);
  if (wanted !== undefined && !credential) {
    throw invalidInput(
      `The policy "${policy.name}" has no credential "${wanted}".`,
      suggest(
        wanted,
        policy.credentials.map(({ name }) => name),
      ),
    );
  }
  return parts.map((part) => {
    const rule = { ...part, credential, line: 0, from: 'grant', expiresAt: Date.parse(expiresAt) };
    const mismatch = credential && credentialMismatch(rule.pattern, credential);
    if (mismatch) throw invalidInput(mismatch.message, mismatch.fix);
    if (!credential && rule.pattern.scheme === 'postgres')
      throw invalidInput('The broker cannot log in to a database without a credential.', "Name one of the policy's.");
    if (credential && !credential.hosts.some((host) => hostMatches(host, rule.pattern.host))) {
      throw invalidInput(
        `The policy does not send "${credential.name}" to ${rule.pattern.host}, and no grant can.`,
        'Change the policy instead.',
      );
    }
    const rival = policy.rules.find((other) => patternsOverlap(rule.pattern, other.pattern) && isRival(rule, other));
    if (rival)
      throw invalidInput(`The rule "${rival.label}" gives such a request another credential.`, 'Narrow the grant.');
    return rule;
  });
}
