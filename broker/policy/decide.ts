import type { Target } from '../http/message.ts';
import { pathVariantsOf, segmentsOf } from '../http/path-variants.ts';
import { hostMatches, urlOf } from '../net/host.ts';
import { hasFormBody } from './body.ts';
import { candidatesAmong, type PathVariants, sortRules } from './candidates.ts';
import { ruleHolds } from './conditions.ts';
import { type Contents, contentsOf } from './contents.ts';
import { evaluate, type Evaluation, type EvaluationInput, restrictingRules } from './evaluate.ts';
import { Unreadable } from './fields.ts';
import { grantedRules } from './grants.ts';
import { MAX_COST, mergeLimits, scopeLimit } from './limits.ts';
import type { Credential, Field, Limit, Permit, Policy, PolicyLayer, Request, Rule } from './model.ts';
import type { BodyRequirement, Operation } from './operations/operation.ts';
import { PROTOCOLS } from './operations/protocols.ts';

const MAX_OPERATIONS = 1000;
const MAX_QUOTED_CHARACTERS = 200;

export type Decision = Allowed | Denied;

export interface Allowed {
  readonly verdict: 'allow' | 'ask';
  readonly rule: Rule;
  /** The layer that `rule` belongs to, if it is not the policy's own. */
  readonly layer?: PolicyLayer | undefined;
  /** The operations that rules looked for. */
  readonly operations: readonly Operation[];
  readonly credential: Credential | undefined;
  readonly permits: readonly Permit[];
  /** The limits that the request counts against. Their keys are unique within a tenant. */
  readonly limits: readonly Limit[];
}

export interface Denied {
  readonly verdict: 'deny';
  readonly rule: Rule | undefined;
  readonly layer?: PolicyLayer | undefined;
  readonly operations: readonly Operation[];
  readonly error: 'denied_by_rule' | 'no_matching_rule' | 'ambiguous_path' | 'unreadable_request' | 'revoked';
  readonly reason: string;
}

/** The rules of one policy that a request's method and URL match, whatever else the request holds. */
export interface CandidateRules {
  readonly policy: Policy;
  /** Undefined if the path has too many variants to judge. */
  readonly pathVariants: PathVariants | undefined;
  /** The policy's own rules come first, and then each layer's. */
  readonly candidates: readonly (readonly Rule[])[];
}

/** The only judge of a request: the proxy and every tool ask here. It has no effects. */
export function decide(policy: Policy, request: Request, now = Date.now()): Decision {
  return decideOn(candidateRulesFor(policy, request), request, contentsOf(request), now);
}

export function candidateRulesFor(policy: Policy, target: Target): CandidateRules {
  const pathVariants = pathVariantsOf(target.path)?.map(segmentsOf);
  const candidates = [policy, ...policy.layers].map(({ rules }) => candidatesAmong(rules, target, pathVariants ?? []));
  const granted = policy.grants?.length ? candidatesAmong(grantedRules(policy), target, pathVariants ?? []) : [];
  if (granted.length > 0) candidates[0] = sortRules([...(candidates[0] ?? []), ...granted]);
  return { policy, pathVariants, candidates };
}

/** Decides a request whose candidate rules are already known, or whose contents are known only in part. */
export function decideOn(
  candidateRules: CandidateRules,
  target: Target,
  contents: Contents,
  now = Date.now(),
): Decision {
  const { policy, pathVariants } = candidateRules;
  if (policy.revoked !== undefined) return denied('revoked', `This sandbox's access was revoked: ${policy.revoked}`);
  if (!pathVariants) return denied('ambiguous_path', `Servers could read this path in too many ways. ${SEND_PLAINLY}`);
  try {
    const layerResults = candidateRules.candidates.map((rules, index): LayerResult => {
      const layer = index === 0 ? undefined : policy.layers[index - 1];
      const candidates = rules.filter(({ expiresAt }) => now < (expiresAt ?? Infinity));
      const operations = operationsFor(candidates, contents);
      const input = { candidates, pathVariants, contents, operations, isWebSocket: target.isWebSocket === true };
      return { layer, input, evaluation: evaluate(input) };
    });
    return conclude(policy, target, contents, layerResults);
  } catch (error) {
    if (!(error instanceof Unreadable || error instanceof RangeError)) throw error;
    const demand = error instanceof Unreadable ? error.message : 'not be deeply nested';
    return denied('unreadable_request', `A rule reads this request, so it must ${demand}.`);
  }
}

/** How much of the request's body `decide` needs. */
export function bodyRequirementOf({ candidates }: CandidateRules, request: Request): BodyRequirement {
  const readsBody = ({ part }: Field): boolean => part === 'body' || (part === 'query' && hasFormBody(request));
  let requirement: BodyRequirement = 'nothing';
  for (const rules of candidates) {
    for (const { conditions, operations } of rules) {
      const needs = operations ? PROTOCOLS[operations.protocol].needs(request) : 'nothing';
      if (needs === 'body' || conditions.some(readsBody)) return 'body';
      if (needs !== 'nothing') requirement = needs;
    }
  }
  return requirement;
}

/** The credentials that some rule sends to `host`, whatever the method, port or path. */
export function credentialsFor(policy: Policy, host: string): Credential[] {
  return policy.credentials.filter(({ hosts }) => hosts.some((pattern) => hostMatches(pattern, host)));
}

export function describeOperation({ protocol, text }: Operation): string {
  return `${protocol} ${text.slice(0, MAX_QUOTED_CHARACTERS)}`;
}

const SEND_PLAINLY = 'Send it in its plain form.';

interface LayerResult {
  readonly layer: PolicyLayer | undefined;
  readonly input: EvaluationInput;
  readonly evaluation: Evaluation;
}

function operationsFor(candidates: readonly Rule[], contents: Contents): EvaluationInput['operations'] {
  if (!candidates.some(({ operations }) => operations)) return [undefined];
  const protocols = new Set(candidates.flatMap(({ operations }) => operations?.protocol ?? []));
  const operations = [...protocols].flatMap((protocol) => contents.operations(protocol));
  if (operations.length > MAX_OPERATIONS) throw new Unreadable(`do at most ${MAX_OPERATIONS} things at once`);
  return operations.length > 0 ? operations : [undefined];
}

function conclude(policy: Policy, target: Target, contents: Contents, layerResults: readonly LayerResult[]): Decision {
  // This runs for every request, and V8's `flatMap` is many times slower than a loop.
  const distinct = new Set<Operation>();
  for (const { input } of layerResults) for (const each of input.operations) if (each) distinct.add(each);
  const operations = [...distinct];
  const own = layerResults[0]?.evaluation;
  // Nothing leaves when the broker answers for a token endpoint, so no ceiling has to list it and nobody is asked.
  const isAnswered = own?.kind === 'passed' && own.rule.answers;
  const denials = layerResults.filter(({ evaluation }) => evaluation.kind === 'denied');
  const denial = denials.find(({ evaluation }) => 'rule' in evaluation && !evaluation.rule.quiet) ?? denials[0];
  const mustAllow = (layer: PolicyLayer | undefined): boolean =>
    layer === undefined || (layer.isCeiling && !isAnswered);
  const refusal =
    denial ?? layerResults.find(({ layer, evaluation }) => evaluation.kind !== 'passed' && mustAllow(layer));
  if (refusal || own?.kind !== 'passed')
    return { ...denialOf(policy, target, refusal), layer: refusal?.layer, operations };

  const restricting: { layer: PolicyLayer | undefined; rule: Rule }[] = [];
  for (const { layer, input } of layerResults)
    for (const rule of restrictingRules(input)) restricting.push({ layer, rule });
  const askRule = isAnswered ? undefined : restricting.find(({ rule }) => rule.verdict === 'ask');
  // The reply to TRACE is the request itself.
  const credential = target.method === 'TRACE' ? undefined : own.credential;
  if (credential?.redact.length) requireRedactable(credential, operations);
  const within = (layer: PolicyLayer | undefined, limits: readonly Limit[], rule?: Rule): Limit[] => {
    const cost = limits.length > 0 ? costOf(operations, contents, rule) : 1;
    return limits.map((limit) => scopeLimit(policy, layer, cost > 1 ? { ...limit, cost } : limit));
  };
  const limits = within(undefined, credential?.limits ?? []);
  for (const { layer, rule } of restricting) limits.push(...within(layer, rule.limits, rule));
  return {
    verdict: askRule ? 'ask' : 'allow',
    rule: askRule?.rule ?? own.rule,
    layer: askRule?.layer,
    operations,
    credential,
    permits: own.permits,
    limits: mergeLimits(limits),
  };
}

/** A field is redacted by its name in the reply, which an alias would change. */
function requireRedactable({ redact }: Credential, operations: readonly Operation[]): void {
  const hidden = redact.find((field) => operations.some(({ aliased }) => aliased?.has(field)));
  if (hidden) throw new Unreadable(`give the redacted field ${hidden} no alias`);
}

/** A batch counts for each of its calls that `rule` holds for, or for all of them against a credential. */
function costOf(operations: readonly Operation[], contents: Contents, rule: Rule | undefined): number {
  const counted = operations.filter((each) => each.calls && (!rule || ruleHolds(rule, contents, each, 'loose')));
  const cost = counted.reduce((sum, { calls = 0 }) => sum + calls, 0);
  if (cost > MAX_COST) throw new Unreadable(`make at most ${MAX_COST} calls at once`);
  return cost;
}

function denialOf(policy: Policy, target: Target, result: LayerResult | undefined): Denied {
  const { layer, evaluation } = result ?? {};
  const owner = `the ${layer?.kind ?? 'policy'} "${(layer ?? policy).name}"`;
  if (evaluation?.kind === 'denied') {
    const { rule } = evaluation;
    const reason = rule.reason ?? `A rule of ${owner} denies this request.`;
    const isAsPost = target.isWebSocket && rule.pattern.methods?.includes('GET') === false;
    return { ...denied('denied_by_rule', isAsPost ? `${reason} A WebSocket counts as a POST.` : reason), rule };
  }
  if (evaluation?.kind === 'ambiguous') return denied('ambiguous_path', `${evaluation.cause} ${SEND_PLAINLY}`);
  const { operation, near = 'Ask its owner to add one.' } = evaluation?.kind === 'unmatched' ? evaluation : {};
  const plain = operation ? `${describeOperation(operation)} at` : target.method;
  const what = target.isWebSocket ? 'a WebSocket to' : plain;
  return denied('no_matching_rule', `No rule of ${owner} allows ${what} ${urlOf(target)}. ${near}`);
}

function denied(error: Denied['error'], reason: string): Denied {
  return { verdict: 'deny', rule: undefined, operations: [], error, reason };
}
