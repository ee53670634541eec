// Looks for requests that show what difference a rule makes. `decide` confirms each, under both policies.
import { OutkeyError } from '../../core/errors.ts';
import { pathVariantsOf, segmentsOf } from '../http/path-variants.ts';
import { candidatesAmong, restricts } from '../policy/candidates.ts';
import { ruleHolds } from '../policy/conditions.ts';
import { contentsOf } from '../policy/contents.ts';
import { decide } from '../policy/decide.ts';
import type { Decision } from '../policy/decision.ts';
import { requestsOf } from '../policy/examples.ts';
import type { Request } from '../policy/model.ts';
import { withTaints } from '../policy/taint.ts';
import type { NormalizedRule } from './normalized-rules.ts';
import { differences, outcomeOf, type PolicyOutcome } from './outcome.ts';
import type { RuleSet } from './rule-set.ts';
import type { Sample } from './sample-contents.ts';
import { oddSamples, plainSamples } from './samples.ts';

const MAX_NEIGHBOURS = 24;
const MAX_SAMPLES = 400;

export interface Counterexample {
  readonly example: Sample;
  /** The outcome under the policy that has the rule, and then under the other policy. */
  readonly own: PolicyOutcome;
  readonly other: PolicyOutcome;
}

/** Returns one counterexample for each pair of outcomes that was found. */
export function counterexamplesOf(rule: NormalizedRule, own: RuleSet, other: RuleSet): Counterexample[] {
  const neighbours = [other, own]
    .flatMap((set) => set.overlapping(rule, MAX_NEIGHBOURS))
    .filter(({ key }) => key !== rule.key);
  const { whenTainted } = rule;
  const [ours, theirs] = [withTaints(own.policy, whenTainted), withTaints(other.policy, whenTainted)];
  const search = (samples: Iterable<Sample>): Counterexample[] => {
    const found = new Map<string, Counterexample>();
    const tried = new Set<string>();
    let drawn = 0;
    for (const example of samples) {
      if (++drawn > MAX_SAMPLES) break;
      const spelling = JSON.stringify(example);
      if (tried.has(spelling)) continue;
      tried.add(spelling);
      const request = requestFor(example);
      const decision = request && decide(ours, request);
      if (!decision || !hadPartIn(decision, rule, request)) continue;
      const outcomes = { own: outcomeOf(decision), other: outcomeOf(decide(theirs, request)) };
      const key = JSON.stringify(outcomes);
      if (!found.has(key) && differences(outcomes.own, outcomes.other).length > 0)
        found.set(key, { example: whenTainted.length > 0 ? { ...example, whenTainted } : example, ...outcomes });
    }
    return [...found.values()];
  };
  const plain = search(plainSamples(rule, neighbours));
  if (plain.length > 0) return plain;
  const asks = rule.verdict === 'deny' ? [...other.beside(rule)].filter(({ verdict }) => verdict === 'ask') : [];
  return search(oddSamples(rule, neighbours, asks)).slice(0, 1);
}

/**
 * Whether the rule took part in the decision. Otherwise another rule's change could be taken for this rule's effect.
 */
function hadPartIn(decision: Decision, rule: NormalizedRule, request: Request): boolean {
  if (decision.verdict === 'deny' && decision.error === 'unreadable_request')
    return rule.operations !== undefined || rule.conditions.length > 0;
  if ((decision.verdict === 'deny') !== (rule.verdict === 'deny')) return false;
  if (request.isWebSocket && !candidatesAmong([rule], request, pathVariantsOf(request.path)?.map(segmentsOf) ?? [])[0])
    return false;
  const contents = contentsOf(request);
  const how = restricts(rule) ? 'loose' : 'strict';
  return [undefined, ...decision.operations].some((operation) => ruleHolds(rule, contents, operation, how));
}

/** A guess may not be a request at all, as when a filled-in host name is too long. */
function requestFor(sample: Sample): Request | undefined {
  try {
    return requestsOf(sample)[0];
  } catch (error) {
    if (error instanceof OutkeyError) return undefined;
    throw error;
  }
}
