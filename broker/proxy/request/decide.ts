// The decide stage. It puts a request to the policy, and to each later policy for as long as the request lasts.
import type { CancelToken } from '../../net/cancel-token.ts';
import { Refusal } from '../../net/refusal.ts';
import { contentsOf } from '../../policy/contents.ts';
import {
  type Allowed,
  bodyRequirementOf,
  candidateRulesFor,
  decide,
  decideOn,
  type Decision,
} from '../../policy/decide.ts';
import type { Policy, Request } from '../../policy/model.ts';
import { MAX_GIT_COMMAND_BYTES, MAX_INSPECTED_BYTES } from '../bounds.ts';
import type { RequestBody } from './request-body.ts';

/** Reads as much of the body as the rules need, and then asks the policy engine. */
export async function decideRequest(policy: Policy, request: Request, body: RequestBody): Promise<Decision> {
  const candidateRules = candidateRulesFor(policy, request);
  const needs = policy.revoked === undefined ? bodyRequirementOf(candidateRules, request) : 'nothing';
  if (needs === 'body') await body.readPlain(MAX_INSPECTED_BYTES);
  if (needs === 'git commands') await body.readStart(MAX_GIT_COMMAND_BYTES);
  return decideOn(candidateRules, request, contentsOf(body.attachTo(request)));
}

/** Returns a watcher that cancels the request under a new policy which is stricter, or which cannot judge it. */
export function cancelWhenDisallowed(
  first: Allowed,
  request: Request,
  body: RequestBody,
  cancelToken: CancelToken,
): (policy: Policy) => void {
  return (policy) => {
    const needs = bodyRequirementOf(candidateRulesFor(policy, request), request);
    const isKnown = needs === 'nothing' || body.isKnownWhole || (needs === 'git commands' && body.known !== undefined);
    const later = isKnown ? decide(policy, body.attachTo(request)) : undefined;
    if (later && isNoStricter(later, first)) return;
    cancelToken.cancel(
      later?.verdict === 'deny'
        ? new Refusal(later.error, later.reason)
        : new Refusal('policy_changed', 'The policy changed while this request was under way. Send it again.'),
    );
  };
}

function isNoStricter(later: Decision, first: Allowed): boolean {
  if (later.verdict === 'deny' || (later.verdict === 'ask' && first.verdict === 'allow')) return false;
  if (first.permits.some((permit) => !later.permits.includes(permit))) return false;
  return !first.credential || later.credential?.source === first.credential.source;
}
