// The admit stage: ask a person, lease the secrets, count against limits, and taint the sandbox. It knows no protocol.
import type { CancelToken } from '../../net/cancel-token.ts';
import { Refusal } from '../../net/refusal.ts';
import type { Allowed } from '../../policy/decision.ts';
import type { Limit } from '../../policy/model.ts';
import type { SandboxContext } from '../context.ts';
import type { ApprovalNote, HeldRequest } from './approval-gate.ts';
import { leaseCredentials, type LeasedCredentials, type WantedCredentials } from './lease-credentials.ts';
import type { SettleTokens } from './token-shares.ts';

const NOTHING_LEASED: LeasedCredentials = { all: [], sending: undefined };

type AdmitDeps = Pick<SandboxContext, 'approvalGate' | 'leases' | 'shares' | 'tokenShares' | 'taintGate' | 'report'>;

/** A request or connection that the policy allows, or allows once a person agrees. */
interface AdmissionRequest extends WantedCredentials {
  readonly decision: Pick<Allowed, 'verdict' | 'rule' | 'limits' | 'taints'>;
  /** The most tokens that a model call can use. Any other request counts against no token budget. */
  readonly estimatedTokens?: number | undefined;
  /** Says what the person is shown. It is called only if the verdict is `ask`. */
  describe(): HeldRequest;
  readonly cancelToken: CancelToken;
}

export interface Admitted {
  readonly isAdmitted: true;
  /** The approval that was spent. If nothing is sent after all, pass it to `returnApproval`. */
  readonly approval: ApprovalNote | undefined;
  readonly leased: LeasedCredentials;
  /** If tokens were reserved, this must be called once. */
  readonly settleTokens: SettleTokens | undefined;
}

interface NotAdmitted {
  readonly isAdmitted: false;
  /** What is known of the approval that was asked for, for the audit log. */
  readonly approval: ApprovalNote | undefined;
  readonly error: unknown;
}

/** Nothing is leased until a person has agreed, and nothing is counted or tainted that cannot be sent. It never throws. */
export async function admit(deps: AdmitDeps, request: AdmissionRequest): Promise<Admitted | NotAdmitted> {
  const { decision, hostCredentials, estimatedTokens, cancelToken } = request;
  let approval: ApprovalNote | undefined;
  let isApproved = false;
  let settleTokens: SettleTokens | undefined;
  try {
    if (decision.verdict === 'ask') {
      await deps.approvalGate.hold(request.describe(), cancelToken, (note) => (approval = note));
      isApproved = true;
    }
    const leased =
      hostCredentials.length > 0 ? await cancelToken.race(leaseCredentials(deps.leases, request)) : NOTHING_LEASED;
    if (estimatedTokens !== undefined) settleTokens = await reserveTokens(deps, decision.limits, estimatedTokens);
    const counted = decision.limits.filter(({ kind }) => kind !== 'tokens');
    if (counted.length > 0) await count(deps, counted);
    if (decision.taints.length > 0) {
      cancelToken.throwIfCancelled();
      await cancelToken.race(deps.taintGate.add(decision.taints, decision.rule.label));
    }
    return { isAdmitted: true, approval, leased, settleTokens };
  } catch (error) {
    settleTokens?.(0);
    if (isApproved) await returnApproval(deps, approval);
    return { isAdmitted: false, approval, error };
  }
}

/** Makes an approval usable again, when the request that spent it was not sent. */
export async function returnApproval(
  { approvalGate, report }: AdmitDeps,
  approval: ApprovalNote | undefined,
): Promise<void> {
  if (approval) await approvalGate.source.release(approval.id).catch(report);
}

/** The counters themselves are in the store: see ../../access/rate-limits.ts. */
async function count({ shares }: AdmitDeps, limits: readonly Limit[]): Promise<void> {
  const excess = await shares.take(limits);
  if (!excess) return;
  const { label, retryAfterSeconds } = excess;
  const fix = limits.some(({ cost = 1 }) => cost > 1) ? 'Each call in it counts: send fewer, or try' : 'Try';
  const reason = `This request is over ${label}. ${fix} again in ${retryAfterSeconds} s.`;
  throw new Refusal('rate_limited', reason, retryAfterSeconds);
}

async function reserveTokens(
  { tokenShares }: AdmitDeps,
  limits: readonly Limit[],
  estimate: number,
): Promise<SettleTokens> {
  const outcome = await tokenShares.take(
    limits.filter(({ kind }) => kind === 'tokens'),
    estimate,
  );
  if (typeof outcome === 'function') return outcome;
  const { label, retryAfterSeconds, isReserved } = outcome;
  if (isReserved)
    throw new Refusal(
      'tokens_reserved',
      `Calls under way have reserved the rest of ${label}. Try again when one ends.`,
    );
  const reason = `This call is over ${label}, which is refilled in ${retryAfterSeconds} s. Stop, or ask for a larger budget.`;
  throw new Refusal('token_budget', reason, retryAfterSeconds);
}
