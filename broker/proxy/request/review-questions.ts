// A question outlasts its client. So each new policy or taint judges it again, by what the approver is shown.
import type { Approval } from '../../access/approval.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { fromRawHeaders } from '../../http/message.ts';
import { type Contents, contentsOf } from '../../policy/contents.ts';
import { candidateRulesFor, decideOn } from '../../policy/decide.ts';
import type { Policy, Request } from '../../policy/model.ts';
import { targetOf } from '../../policy/pattern.ts';
import type { SandboxContext } from '../context.ts';

/** Withdraws the questions whose requests would now be denied. A request that is still held watches for itself. */
export async function reviewQuestions({ approvalGate, inForce }: SandboxContext): Promise<void> {
  for (const approval of await approvalGate.source.pending()) {
    const reason = approvalGate.isHeld(approval.id) ? undefined : denialOf(inForce.current, approval);
    if (reason !== undefined) await approvalGate.source.withdraw(approval.id, reason);
  }
}

function denialOf(policy: Policy, approval: Approval): string | undefined {
  const request = requestOf(approval);
  if (!request) return undefined;
  const candidateRules = candidateRulesFor(policy, request);
  const decision = decideOn(candidateRules, request, shownContentsOf(request, approval));
  // A body that was cut cannot be read, which says nothing of the whole.
  if (decision.verdict !== 'deny' || decision.error === 'unreadable_request') return undefined;
  // A rule may want one of the headers that are not shown.
  const readsHeaders = candidateRules.candidates
    .flat()
    .some(({ conditions }) => conditions.some(({ part }) => part === 'headers'));
  return readsHeaders && decision.error !== 'revoked' ? undefined : decision.reason;
}

function requestOf({ method, url, operations, headers, body }: Approval): Request | undefined {
  const asBytes = (text: string): string => Buffer.from(text).toString('latin1');
  try {
    const shown = fromRawHeaders(headers.flat().map(asBytes));
    return {
      ...targetOf(url.startsWith('postgres:') ? '' : method, url),
      headers: shown,
      body: asBytes(body),
      isWebSocket: operations.includes('websocket'),
    };
  } catch (error) {
    if (error instanceof OutkeyError) return undefined;
    throw error;
  }
}

/** A push is shown as its refs, and not as it was sent. */
function shownContentsOf(request: Request, { operations, hasPack }: Approval): Contents {
  const contents = contentsOf(request);
  const refs = operations.map((text) => ({ protocol: 'git' as const, text: text.replace(/^git /, '') }));
  return hasPack === undefined ? contents : { ...contents, operations: (protocol) => (protocol === 'git' ? refs : []) };
}
