// Finds the rules that are meant to restrict a preset, and miss all or part of what it allows.
import { groupBy } from '../../core/group.ts';
import { patternsOverlap } from '../policy/match.ts';
import { type NormalizedRule, urlPatternOf } from './normalized-rules.ts';
import type { RuleSet } from './rule-set.ts';
import type { Warning } from './warning.ts';

/** A rule that meets more rules than this is a wide one, and names no single action. */
const MAX_COMPARED = 50;

type Written = readonly [NormalizedRule, ...NormalizedRule[]];

/** `own` has the policy's own rules, each as the parts that it was split into. */
export function presetGaps(own: readonly Written[], set: RuleSet): Warning[] {
  const allowed = set.rules.filter(({ from, verdict, credential }) => from && verdict === 'allow' && credential);
  const hosts = new Set(allowed.map(({ pattern }) => pattern.host));
  const forms = groupBy(allowed, actionOf);
  const overlapping = (rule: NormalizedRule): NormalizedRule[] => set.overlapping(rule, MAX_COMPARED);
  const isOpen = (form: NormalizedRule): boolean =>
    overlapping(form).every(({ from, verdict }) => from !== undefined || verdict === 'allow');

  return own.flatMap((parts) => {
    const [{ verdict, credential, pattern, label, line }] = parts;
    if (verdict === 'allow' || credential || !hosts.has(pattern.host)) return [];
    const caught = parts.flatMap(overlapping).filter((rule) => rule.verdict === 'allow');
    if (caught.length === 0 && verdict === 'ask') {
      const message = `The rule "${label}" matches nothing that is allowed on ${pattern.host}.`;
      return { line, message, fix: 'Check its spelling. If it is meant to open a new request, give it a credential.' };
    }
    const missed = caught
      .flatMap((rule) => (rule.from && !rule.pattern.path.subtree ? (forms.get(actionOf(rule)) ?? []) : []))
      .find((form) => !parts.some((part) => patternsOverlap(part.pattern, form.pattern)) && isOpen(form));
    if (!missed) return [];
    const request = [...(missed.pattern.methods ?? []), urlPatternOf(missed.pattern)].join(' ');
    const message = `The rule "${label}" misses ${request}, by which ${missed.from} allows the same.`;
    return { line, message, fix: 'Leave out the method, and write a rule for each host.' };
  });
}

/** A preset's rules for one path are forms of one action if they state the same effect, or else have the same method. */
function actionOf({ from, effect, pattern }: NormalizedRule): string {
  return JSON.stringify([from, effect ?? pattern.methods, pattern.path]);
}
