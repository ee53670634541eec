// Decides whether a request's contents meet a rule. A rule that allows is read strictly, and one that restricts
// loosely.
import { globMatches } from '../../core/glob.ts';
import type { Contents } from './contents.ts';
import type { Found, Value } from './fields.ts';
import { foldText } from './fold-text.ts';
import type { Condition, Matcher, Rule } from './model.ts';
import type { Operation } from './operations/operation.ts';

export type Strictness = 'strict' | 'loose';

const DECIMAL = /^-?(0|[1-9]\d*)(\.\d+)?$/;

export function ruleHolds(rule: Rule, contents: Contents, operation: Operation | undefined, how: Strictness): boolean {
  return namesOperation(rule, operation, how) && !unmetCondition(rule, contents, operation, how);
}

export function namesOperation({ operations }: Rule, operation: Operation | undefined, how: Strictness): boolean {
  if (!operations) return true;
  return operations.protocol === operation?.protocol && matchesGlob(operations.globs, operation.text, how);
}

export function unmetCondition(
  { conditions }: Rule,
  contents: Contents,
  operation: Operation | undefined,
  how: Strictness,
): Condition | undefined {
  return conditions.find((condition) => !conditionHolds(condition, contents.find(condition, operation), how));
}

/** Servers differ on which of several values counts. So all must be allowed, and any one is enough to restrict. */
export function conditionHolds(
  { matcher, presence }: Condition,
  { values, isComplete }: Found,
  how: Strictness,
): boolean {
  if (presence === 'absent') return how === 'strict' ? values.length === 0 : !isComplete;
  if (how === 'strict')
    return (isComplete || presence === 'optional') && values.every((value) => meets(matcher, value, how));
  return (!isComplete && presence === 'optional') || values.some((value) => meets(matcher, value, how));
}

function meets({ oneOf, globs, min, max, not }: Matcher, value: Value, how: Strictness): boolean {
  const isAnything = !oneOf && !globs && !not && min === undefined && max === undefined;
  if (value === undefined) return isAnything || how === 'loose';
  if (not && meets(not, value, how === 'strict' ? 'loose' : 'strict')) return false;
  if ((oneOf ?? globs) && !matchesLiteral(oneOf ?? [], value, how) && !matchesGlob(globs ?? [], value, how))
    return false;
  if (min === undefined && max === undefined) return true;
  if (!DECIMAL.test(value)) return how === 'loose';
  return Number(value) >= (min ?? -Infinity) && Number(value) <= (max ?? Infinity);
}

function matchesLiteral(literals: readonly string[], value: string, how: Strictness): boolean {
  if (how === 'strict') return literals.includes(value);
  const folded = foldText(value);
  return literals.some(
    (literal) => foldText(literal) === folded || (DECIMAL.test(literal) && folded !== '' && +literal === +folded),
  );
}

function matchesGlob(globs: readonly string[], text: string, how: Strictness): boolean {
  if (globs.some((glob) => globMatches(glob, text))) return true;
  if (how === 'strict') return false;
  const folded = foldText(text);
  return globs.some((glob) => globMatches(foldText(glob), folded));
}

/** Whether no request can be allowed by both rules. It may return false although that is so, and never the reverse. */
export function conditionsExclude(a: Rule, b: Rule): boolean {
  const literalsOf = ({ presence, matcher }: Condition): readonly string[] | undefined =>
    presence === 'required' && !matcher.globs ? matcher.oneOf : undefined;
  return a.conditions.some((left) =>
    b.conditions.some((right) => {
      if (left.part !== right.part || left.name !== right.name || left.part === 'arguments') return false;
      const [ours, theirs] = [literalsOf(left), literalsOf(right)];
      if (!ours || !theirs) return false;
      const taken = new Set(ours);
      return !theirs.some((literal) => taken.has(literal));
    }),
  );
}
