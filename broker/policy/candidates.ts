// Finds the candidate rules for a request's method and URL, whatever else the request holds.
import type { Target } from '../http/message.ts';
import { fold } from '../http/path-variants.ts';
import { matchesAllButPath, pathMatches } from './match.ts';
import type { PathPattern, Rule } from './model.ts';
import { RuleTree } from './tree.ts';

/** Each variant is a path's segments, as one kind of server reads them. The first is the path as written. */
export type PathVariants = readonly (readonly string[])[];

interface Index {
  readonly plain: RuleTree;
  /** This tree has only the rules that restrict. */
  readonly folded: RuleTree;
  readonly order: ReadonlyMap<Rule, number>;
}

const indexes = new WeakMap<readonly Rule[], Index>();

/**
 * Returns the rules that match some variant of the path, and the restricting rules that match it folded, in their
 * order.
 */
export function candidatesAmong(rules: readonly Rule[], target: Target, pathVariants: PathVariants): Rule[] {
  const { plain, folded, order } = indexOf(rules);
  const foldings = pathVariants.map(fold);
  const found = new Set<Rule>();
  for (const variant of pathVariants) plain.collect(target, variant, found);
  for (const folding of foldings) folded.collect(target, folding, found);
  const matches = (rule: Rule): boolean =>
    (matchesAllButPath(rule.pattern, target) || restrictsAsWrite(rule, target)) &&
    (matchesAny(rule.pattern.pathVariants, pathVariants) ||
      (restricts(rule) && matchesAny(rule.pattern.folded, foldings)));
  return [...found].filter(matches).sort((a, b) => (order.get(a) ?? 0) - (order.get(b) ?? 0));
}

export function matchesAny(patterns: readonly PathPattern[], pathVariants: PathVariants): boolean {
  return patterns.some((pattern) => pathVariants.some((variant) => pathMatches(pattern, variant)));
}

/** A WebSocket can carry what a POST would, so it is no way round a deny or ask rule on POST. */
function restrictsAsWrite({ verdict, pattern }: Rule, target: Target): boolean {
  return (
    target.isWebSocket === true && verdict !== 'allow' && matchesAllButPath(pattern, { ...target, method: 'POST' })
  );
}

/** No other spelling of a request gets round a rule that denies, asks, counts, taints or tells the log of it. */
export function restricts({ verdict, limits, taints, record, effect }: Rule): boolean {
  return verdict !== 'allow' || limits.length > 0 || taints.length > 0 || record.length > 0 || effect === 'write';
}

function indexOf(rules: readonly Rule[]): Index {
  let index = indexes.get(rules);
  if (index) return index;
  index = { plain: new RuleTree(), folded: new RuleTree(), order: new Map(rules.map((rule, place) => [rule, place])) };
  for (const rule of rules) {
    for (const path of rule.pattern.pathVariants) index.plain.add(rule, path);
    if (restricts(rule)) for (const path of rule.pattern.folded) index.folded.add(rule, path);
  }
  indexes.set(rules, index);
  return index;
}

/** Sorts rules by their text, so that their order in a file cannot show in a decision. */
export function sortRules(rules: readonly Rule[]): Rule[] {
  const keyed = rules.map((rule) => ({ rule, key: `${rule.label}\n${JSON.stringify(rule.written)}` }));
  return keyed.sort((a, b) => Number(a.key > b.key) - Number(a.key < b.key)).map(({ rule }) => rule);
}
