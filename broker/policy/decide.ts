import { hasFormBody, type Target } from '../http/message.ts';
import { pathVariantsOf, segmentsOf } from '../http/path-variants.ts';
import { hostMatches } from '../net/host.ts';
import { candidatesAmong, type PathVariants, sortRules } from './candidates.ts';
import { conclude, type LayerResult, SEND_PLAINLY } from './conclude.ts';
import { type Contents, contentsOf } from './contents.ts';
import { type Decision, denied } from './decision.ts';
import { isWrite } from './effect.ts';
import { evaluate, type EvaluationInput } from './evaluate.ts';
import { Unreadable } from './fields.ts';
import { grantedRules } from './grants.ts';
import type { Credential, Field, Policy, Request, Rule } from './model.ts';
import { observedOperations, protocolOf } from './observed.ts';
import { type BodyRequirement, describeOperation } from './operations/operation.ts';
import { PROTOCOLS } from './operations/protocols.ts';
import { holdsUnder, withTaints } from './taint.ts';

const MAX_OPERATIONS = 1000;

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
  request: Request,
  contents: Contents,
  now = Date.now(),
): Decision {
  const { policy } = candidateRules;
  const decision = applyRules(candidateRules, request, contents, now);
  if (decision.verdict === 'deny') return decision;
  // What a WebSocket or a session reads can go back through it, so it is judged under its own taints too.
  const tainted = request.isWebSocket || request.scheme === 'postgres' ? withTaints(policy, decision.taints) : policy;
  if (tainted !== policy) return decideOn({ ...candidateRules, policy: tainted }, request, contents, now);
  if (!policy.holdsWrites || decision.verdict === 'ask') return decision;
  const operations = decision.operations.length > 0 ? decision.operations : observedOperations(request);
  const texts = operations.length > 0 ? operations.map(describeOperation) : undefined;
  const facts = { method: request.method, operations: texts, websocket: request.isWebSocket, effect: decision.effect };
  return isWrite(facts) ? { ...decision, verdict: 'ask', operations, isHeldWrite: true } : decision;
}

function applyRules(candidateRules: CandidateRules, target: Request, contents: Contents, now: number): Decision {
  const { policy, pathVariants } = candidateRules;
  if (policy.revoked !== undefined) return denied('revoked', `This sandbox's access was revoked: ${policy.revoked}`);
  if (!pathVariants) return denied('ambiguous_path', `Servers could read this path in too many ways. ${SEND_PLAINLY}`);
  try {
    const layerResults = candidateRules.candidates.map((rules, index): LayerResult => {
      const layer = index === 0 ? undefined : policy.layers[index - 1];
      const candidates = rules.filter((rule) => now < (rule.expiresAt ?? Infinity) && holdsUnder(rule, policy.taints));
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

/** How much of the request's body `decide` needs. A rule that waits for a taint counts, since one may come meanwhile. */
export function bodyRequirementOf({ policy, candidates }: CandidateRules, request: Request): BodyRequirement {
  const readsBody = ({ part }: Field): boolean => part === 'body' || (part === 'query' && hasFormBody(request));
  // A fetch or a GraphQL query is posted, and must not be held as a write.
  const observed = policy.holdsWrites ? protocolOf(request) : undefined;
  let requirement: BodyRequirement = observed ? PROTOCOLS[observed].needs(request) : 'nothing';
  if (requirement === 'body') return requirement;
  for (const rules of candidates) {
    for (const { conditions, operations, record } of rules) {
      const needs = operations ? PROTOCOLS[operations.protocol].needs(request) : 'nothing';
      if (needs === 'body' || record.length > 0 || conditions.some(readsBody)) return 'body';
      if (needs !== 'nothing') requirement = needs;
    }
  }
  return requirement;
}

/** The credentials that some rule sends to `host`, whatever the method, port or path. */
export function credentialsFor(policy: Policy, host: string): Credential[] {
  return policy.credentials.filter(({ hosts }) => hosts.some((pattern) => hostMatches(pattern, host)));
}

function operationsFor(candidates: readonly Rule[], contents: Contents): EvaluationInput['operations'] {
  if (!candidates.some(({ operations }) => operations)) return [undefined];
  const protocols = new Set(candidates.flatMap(({ operations }) => operations?.protocol ?? []));
  const operations = [...protocols].flatMap((protocol) => contents.operations(protocol));
  if (operations.length > MAX_OPERATIONS) throw new Unreadable(`do at most ${MAX_OPERATIONS} things at once`);
  return operations.length > 0 ? operations : [undefined];
}
