// Evaluates one set of rules for a request. Each of the request's operations must pass, in each variant of its path.
import { matchesAny, type PathVariants, restricts } from './candidates.ts';
import { namesOperation, ruleHolds, unmetCondition } from './conditions.ts';
import type { Contents } from './contents.ts';
import { pathMatches } from './match.ts';
import type { Credential, Permit, Rule } from './model.ts';
import type { Operation } from './operations/operation.ts';

export type Evaluation =
  | { readonly kind: 'denied'; readonly rule: Rule }
  /** `near` names a rule that covers the URL, and says why it did not apply. */
  | { readonly kind: 'unmatched'; readonly operation: Operation | undefined; readonly near: string | undefined }
  | { readonly kind: 'ambiguous'; readonly cause: string }
  | Passed;

export interface Passed {
  readonly kind: 'passed';
  /** The rule to report: a token endpoint's if there is one, or else an ask rule if any holds. */
  readonly rule: Rule;
  readonly credential: Credential | undefined;
  readonly permits: readonly Permit[];
  /** Rules say that each operation, in each variant of the path, changes nothing. */
  readonly isRead: boolean;
}

export interface EvaluationInput {
  readonly candidates: readonly Rule[];
  readonly pathVariants: PathVariants;
  readonly contents: Contents;
  readonly isWebSocket: boolean;
  /** Undefined stands for a request in which no rule looks for an operation. */
  readonly operations: readonly (Operation | undefined)[];
}

export function evaluate(input: EvaluationInput): Evaluation {
  const denials = restrictingRules(input).filter(({ verdict }) => verdict === 'deny');
  // A quiet rule must not hide a request that another rule denies aloud.
  const denial = denials.find(({ quiet }) => !quiet) ?? denials[0];
  if (denial) return { kind: 'denied', rule: denial };

  const matchesByOperation = input.operations.map((operation) => matchingRules(input, operation));
  const unmatched = matchesByOperation.findIndex(([asWritten]) => asWritten?.length === 0);
  if (unmatched !== -1) return explainMiss(input, input.operations[unmatched]);

  const matches = input.candidates.filter((rule) =>
    matchesByOperation.some(([asWritten]) => asWritten?.includes(rule)),
  );
  const [credential, rival] = new Set(matches.map((rule) => rule.credential).filter(Boolean));
  if (rival) return { kind: 'ambiguous', cause: 'Rules with different credentials match this request.' };
  // V8's `flatMap` would cost more than the rest of this function.
  let permits: Permit[] = [];
  for (const rule of matches) permits.push(...rule.permits);
  for (const byVariant of matchesByOperation) {
    for (const [index, rules] of byVariant.entries()) {
      permits = permits.filter((permit) => rules.some((rule) => rule.permits.includes(permit)));
      if (rules.some((rule) => !credential || rule.credential === credential)) continue;
      const misread = `A server could read this path as /${input.pathVariants[index]?.join('/')}, which the policy treats differently.`;
      return { kind: 'ambiguous', cause: index === 0 ? 'Only part of this request may have the credential.' : misread };
    }
  }
  return {
    kind: 'passed',
    rule: matches.reduce((best, rule) => (precedenceOf(rule) > precedenceOf(best) ? rule : best)),
    credential,
    permits,
    isRead: matchesByOperation.every((byVariant) => byVariant.every((rules) => rules.some(saysRead))),
  };
}

function saysRead({ effect }: Rule): boolean {
  return effect === 'read';
}

/** Of several rules that let a request pass, the one with the highest precedence is reported. */
function precedenceOf({ answers, verdict, credential }: Rule): number {
  if (answers) return 3;
  if (verdict === 'ask') return 2;
  return credential ? 1 : 0;
}

/** The restricting rules that hold for any part of the request. */
export function restrictingRules({ candidates, contents, operations }: EvaluationInput): Rule[] {
  return candidates.filter(
    (rule) => restricts(rule) && operations.some((operation) => ruleHolds(rule, contents, operation, 'loose')),
  );
}

/**
 * Returns the rules that let an operation pass, for each variant of the path. An ask rule covers every variant, since
 * the approver sees the path. One that waits for a taint lets nothing pass, or a guest could taint itself to get further.
 */
function matchingRules(input: EvaluationInput, operation: Operation | undefined): Rule[][] {
  const { pathVariants, contents } = input;
  const candidates = input.isWebSocket ? input.candidates.filter(({ websocket }) => websocket) : input.candidates;
  // A database's name has one spelling, so any other names another database.
  const isOtherDatabase = ({ pattern }: Rule): boolean =>
    pattern.scheme === 'postgres' && !pathMatches(pattern.path, pathVariants[0] ?? []);
  const asks = candidates.filter(
    (rule) =>
      rule.verdict === 'ask' &&
      rule.whenTainted.length === 0 &&
      !isOtherDatabase(rule) &&
      ruleHolds(rule, contents, operation, 'loose'),
  );
  const allows = candidates.filter(
    (rule) => rule.verdict === 'allow' && ruleHolds(rule, contents, operation, 'strict'),
  );
  return pathVariants.map((variant, index) => [
    ...asks,
    ...allows.filter(({ pattern }) =>
      index === 0 ? pathMatches(pattern.path, variant) : matchesAny(pattern.pathVariants, [variant]),
    ),
  ]);
}

function explainMiss(input: EvaluationInput, operation: Operation | undefined): Evaluation {
  const { candidates, contents } = input;
  const plain = input.isWebSocket ? (matchingRules({ ...input, isWebSocket: false }, operation)[0] ?? []) : [];
  const lacking = plain.find(({ pattern, operations }) => !operations && pattern.methods?.includes('GET') !== false);
  if (lacking)
    return { kind: 'unmatched', operation, near: `The rule "${lacking.label}" would with "websocket: true".` };
  const near = candidates.flatMap((rule) => {
    if (rule.verdict !== 'allow' || !namesOperation(rule, operation, 'strict')) return [];
    const unmet = unmetCondition(rule, contents, operation, 'strict');
    return unmet ? { rule, unmet } : [];
  });
  // Where rules differ in where a field goes, the one that is meant looks where the request has it.
  const nearest = near.find(({ unmet }) => contents.find(unmet, operation).values.length > 0) ?? near[0];
  const advice = input.isWebSocket ? 'Ask its owner to add one with "websocket: true".' : undefined;
  if (!nearest) return { kind: 'unmatched', operation, near: advice };
  const { rule, unmet } = nearest;
  const reason = `The rule "${rule.label}" would, but for "${unmet.name}" in the ${unmet.part}.`;
  return { kind: 'unmatched', operation, near: reason };
}
