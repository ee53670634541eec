// The decide stage. It puts a request to the policy, and to each later policy for as long as the request lasts.
import type { CancelToken } from '../../net/cancel-token.ts';
import { Refusal } from '../../net/refusal.ts';
import { bodyRequirementOf, candidateRulesFor, decideOn } from '../../policy/decide.ts';
import type { Allowed, Decision } from '../../policy/decision.ts';
import type { Policy, Request } from '../../policy/model.ts';
import { newTaints } from '../../policy/taint.ts';
import { MAX_GIT_COMMAND_BYTES, MAX_INSPECTED_BYTES } from '../bounds.ts';
import type { PolicyInForce } from '../policy-in-force.ts';
import type { RequestBody } from './request-body.ts';

/** A request that its policy has let pass. */
export interface JudgedRequest {
  readonly policy: Policy;
  readonly decision: Allowed;
  readonly request: Request;
  readonly body: Pick<RequestBody, 'isKnownWhole' | 'known' | 'attachTo' | 'contentsFor'>;
}

/** Reads as much of the body as the rules need, and then asks the policy engine. */
export async function decideRequest(policy: Policy, request: Request, body: RequestBody): Promise<Decision> {
  const candidateRules = candidateRulesFor(policy, request);
  const needs = policy.revoked === undefined ? bodyRequirementOf(candidateRules, request) : 'nothing';
  if (needs === 'body') await body.readPlain(MAX_INSPECTED_BYTES);
  if (needs === 'git commands') await body.readStart(MAX_GIT_COMMAND_BYTES);
  const decision = decideOn(candidateRules, body.attachTo(request), body.contentsFor(request));
  if (decision.verdict === 'deny' || body.isKnownWhole || decision.taints.length === 0) return decision;
  // Only a request that is complete can be spared the rules that its own taint brings.
  const fresh = newTaints(policy, decision.taints);
  if (candidateRules.candidates.flat().some(({ whenTainted }) => whenTainted.some((taint) => fresh.includes(taint))))
    await body.readWhole(MAX_INSPECTED_BYTES);
  return decision;
}

/**
 * Cancels the request under a later policy or taint which is stricter, or which cannot judge it, until the returned
 * function is called. `onDenial` hears first of a decision that denies it.
 */
export function cancelWhenDisallowed(
  inForce: PolicyInForce,
  { policy: judgedUnder, decision: first, request, body }: JudgedRequest,
  cancelToken: CancelToken,
  onDenial: (policy: Policy, denial: Decision) => void,
): () => void {
  let coming = newTaints(inForce.current, first.taints);
  // A request that is whole before a taint exists cannot hold what the taint stands for.
  const spared = body.isKnownWhole && !request.isWebSocket ? coming : [];
  return inForce.watch(judgedUnder, (policy) => {
    coming = newTaints(policy, coming);
    const taints = policy.taints?.filter((taint) => !spared.includes(taint));
    const candidateRules = candidateRulesFor(spared.length > 0 ? { ...policy, taints } : policy, request);
    const needs = bodyRequirementOf(candidateRules, request);
    const isKnown = needs === 'nothing' || body.isKnownWhole || (needs === 'git commands' && body.known !== undefined);
    const later = isKnown ? decideOn(candidateRules, body.attachTo(request), body.contentsFor(request)) : undefined;
    if (later?.verdict === 'deny') {
      onDenial(policy, later);
      return cancelToken.cancel(new Refusal(later.error, later.reason));
    }
    // A reply must not go on arriving under a taint that was lifted, or that the request was never going to set.
    if (later && isNoStricter(later, first) && newTaints(policy, later.taints).every((taint) => coming.includes(taint)))
      return;
    cancelToken.cancel(
      new Refusal('policy_changed', 'The policy or a taint changed during this request. Send it again.'),
    );
  });
}

function isNoStricter(later: Allowed, first: Allowed): boolean {
  // A promotion approves a held write, and must not answer a question that a rule asks.
  if (later.verdict === 'ask' && (first.verdict === 'allow' || (first.isHeldWrite && !later.isHeldWrite))) return false;
  if (later.askingTaints?.some((taint) => !first.askingTaints?.includes(taint))) return false;
  if (first.permits.some((permit) => !later.permits.includes(permit))) return false;
  return !first.credential || later.credential?.source === first.credential.source;
}
