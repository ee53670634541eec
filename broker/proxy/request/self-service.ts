// https://outkey.internal, where an agent learns what it may do, why it was refused, and what a person has answered.
import type { ApprovalState } from '../../access/approval.ts';
import type { CancelToken } from '../../net/cancel-token.ts';
import { describePolicy } from '../../policy/describe.ts';
import type { Request } from '../../policy/model.ts';
import type { SandboxContext } from '../context.ts';

/** An agent's tools commonly give a command two minutes. */
const DEFAULT_WAIT_SECONDS = 60;
const MAX_WAIT_SECONDS = 600;

const NEXT_STEPS: Readonly<Record<ApprovalState, string>> = {
  pending: 'Nobody has answered yet. Ask here again.',
  approved: 'Send the same request again. It will pass once.',
  denied: 'A person denied the request. Do not send it again.',
  used: 'The request has been sent.',
  withdrawn: 'The policy changed. Send the request again to learn what it says now.',
  expired: 'The question has expired. Send the request again to ask anew.',
};

export interface LocalReply {
  readonly status: number;
  readonly json: object;
}

export async function selfService(
  sandbox: SandboxContext,
  request: Request,
  cancelToken: CancelToken,
): Promise<LocalReply> {
  const { inForce, auditLogger, approvalGate } = sandbox;
  const { path } = request;
  if (path === '/policy') return { status: 200, json: describePolicy(inForce.current) };
  if (path === '/denials') return { status: 200, json: { denials: auditLogger.recentRefusals } };
  if (path === '/approvals') return { status: 200, json: { pending: await approvalGate.pendingIds() } };
  const [, id] = /^\/approvals\/(ask-\w{1,64})$/.exec(path) ?? [];
  if (id !== undefined) return waitForAnswer(sandbox, id, request.query, cancelToken);
  return {
    status: 404,
    json: { error: 'not_found', reason: 'Ask for /policy, /denials, /approvals or /approvals/ID.' },
  };
}

async function waitForAnswer(
  { approvalGate }: SandboxContext,
  id: string,
  query: string | undefined,
  cancelToken: CancelToken,
): Promise<LocalReply> {
  const wait = new URLSearchParams(query).get('wait') ?? String(DEFAULT_WAIT_SECONDS);
  if (!/^\d+$/.test(wait) || Number(wait) > MAX_WAIT_SECONDS)
    return { status: 400, json: { error: 'malformed_request', reason: `"wait" is 0 to ${MAX_WAIT_SECONDS} seconds.` } };
  const status = await approvalGate.awaitStatus(id, performance.now() + 1000 * Number(wait), cancelToken);
  if (!status)
    return { status: 404, json: { error: 'not_found', reason: 'This sandbox has no such question. See /approvals.' } };
  const { state, note, expiresAt } = status;
  // The reason for an approval is written for the audit log.
  const reason = state === 'denied' || state === 'withdrawn' ? note : null;
  return { status: 200, json: { id, state, reason, expiresAt, next: NEXT_STEPS[state] } };
}
