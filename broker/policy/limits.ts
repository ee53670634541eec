// The rates and budgets of an effective policy, under the keys of their counters.
import { grantLimits } from './grants.ts';
import type { Limit, Policy, PolicyLayer } from './model.ts';

/** The most that one request can count for. */
export const MAX_COST = 1000;

/** Names a limit of a policy. Limits that share a counter have one key, and may differ in their count. */
export type LimitClaim = Pick<Limit, 'key' | 'count' | 'cost'>;

type Index = ReadonlyMap<string, Limit>;

/** Each list of rules or grants has an index for each policy name that it is used under. */
const indexes = new WeakMap<object, Map<string, Index>>();

/** Each limit as it was last scoped. A key that is built anew must be hashed anew at each request. */
const scopedLimits = new WeakMap<Limit, { policy: string; layer: PolicyLayer | undefined; scoped: Limit }>();

/** Gives a limit the key that is unique within a tenant. Without a layer, the limit is the policy's own. */
export function scopeLimit(policy: Policy, layer: PolicyLayer | undefined, limit: Limit): Limit {
  const known = scopedLimits.get(limit);
  if (known?.policy === policy.name && known.layer === layer) return known.scoped;
  const scoped = withScopedKey(policy, layer, limit);
  scopedLimits.set(limit, { policy: policy.name, layer, scoped });
  return scoped;
}

function withScopedKey(policy: Policy, layer: PolicyLayer | undefined, limit: Limit): Limit {
  const key = `${layer?.kind ?? 'policy'} ${(layer ?? policy).name} ${limit.key}`;
  if (layer?.kind !== 'narrowing') return { ...limit, key };
  // An operator chooses a narrowing's name, and must not reach the counters of a policy that it cannot use.
  const scope = `narrowing ${policy.name}/${layer.name}`;
  // A rate's count is also its speed of refill, so a later narrowing with a higher one would drain an earlier one.
  const speed = limit.kind === 'rate' ? ` ${limit.count}` : '';
  return { ...limit, key: `${scope}${speed} ${limit.key}`, formerKey: key };
}

/**
 * The policy's own copy of each claimed limit, once for each counter. Only the cost is taken from the claim.
 * Undefined if the policy lacks one of them, as it may for a moment after a change.
 */
export function resolveLimits(policy: Policy, claims: readonly LimitClaim[]): Limit[] | undefined {
  const parts = indexesOf(policy);
  const limits: Limit[] = [];
  for (const claim of claims) {
    const id = idOf(claim);
    const limit = parts.find((index) => index.has(id))?.get(id);
    const { cost = 1 } = claim;
    if (!limit || !Number.isInteger(cost) || cost < 1 || cost > MAX_COST) return undefined;
    limits.push({ ...limit, cost });
  }
  return mergeLimits(limits);
}

export function limitsIn(policy: Policy): Limit[] {
  return indexesOf(policy).flatMap((index) => [...index.values()]);
}

/** Gives a subject its own counter, if the limit counts for each. */
export function limitFor(subject: string | undefined, limit: Limit): Limit {
  return limit.perSubject ? { ...limit, key: `${limit.key} ${subject ?? ''}` } : limit;
}

/** Of the limits that share a counter, the lowest count and the highest cost hold. */
export function mergeLimits(limits: readonly Limit[]): Limit[] {
  const byKey = new Map<string, Limit>();
  for (const limit of limits) {
    const other = byKey.get(limit.key) ?? limit;
    const lowest = other.count < limit.count ? other : limit;
    const cost = Math.max(other.cost ?? 1, limit.cost ?? 1);
    byKey.set(limit.key, cost > 1 ? { ...lowest, cost } : lowest);
  }
  return [...byKey.values()];
}

/** Sandboxes share their policy's rules and its layers, so each of those is indexed once for all of them. */
function indexesOf(policy: Policy): Index[] {
  const { name, credentials, rules, layers, grants = [] } = policy;
  const indexOf = (owner: object, layer: PolicyLayer | undefined, list: () => Limit[]): Index => {
    const byName = indexes.get(owner) ?? new Map<string, Index>();
    const scoped = (): Limit[] => [...new Set(list())].map((limit) => scopeLimit(policy, layer, limit));
    const index = byName.get(name) ?? new Map(scoped().map((limit) => [idOf(limit), limit]));
    indexes.set(owner, byName.set(name, index));
    return index;
  };
  return [
    indexOf(rules, undefined, () => [...credentials, ...rules].flatMap(({ limits }) => limits)),
    indexOf(grants, undefined, () => grants.flatMap(grantLimits)),
    ...layers.map((layer) => indexOf(layer, layer, () => layer.rules.flatMap(({ limits }) => limits))),
  ];
}

function idOf({ key, count }: LimitClaim): string {
  return `${count} ${key}`;
}
