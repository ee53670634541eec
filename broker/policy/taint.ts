// A taint marks a sandbox that has seen something, so that other rules can hold from then on.
import type { Policy, Rule } from './model.ts';

/** A sandbox whose taints are not known has this one, which stands for all. No policy can name it. */
export const EVERY_TAINT = '*';

/** A rule that names taints holds only for a sandbox that has them all. */
export function holdsUnder({ whenTainted }: Pick<Rule, 'whenTainted'>, taints: readonly string[] = []): boolean {
  return whenTainted.every((taint) => taints.includes(taint) || taints.includes(EVERY_TAINT));
}

/** Gives those of `taints` that the policy's sandbox does not have yet. */
export function newTaints({ taints: had = [] }: Policy, taints: readonly string[]): string[] {
  return taints.filter((taint) => !had.includes(taint));
}

export function withTaints(policy: Policy, added: readonly string[]): Policy {
  const fresh = newTaints(policy, added);
  return fresh.length === 0 ? policy : { ...policy, taints: [...(policy.taints ?? []), ...fresh] };
}

export function waitsForTaints(policy: Policy): boolean {
  return [policy, ...policy.layers].some(({ rules }) => rules.some(({ whenTainted }) => whenTainted.length > 0));
}
