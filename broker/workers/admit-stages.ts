// Joins the parts of one sandbox's admit stage to the authority, which holds all of their shared state.
import type { Channel } from '../../core/ipc-channel.ts';
import { Secret } from '../../core/secret.ts';
import type { LimitClaim } from '../policy/limits.ts';
import { ApprovalGate } from '../proxy/admit/approval-gate.ts';
import { Leases } from '../proxy/admit/leases.ts';
import { Shares } from '../proxy/admit/shares.ts';
import { TaintGate } from '../proxy/admit/taint-gate.ts';
import { TokenShares } from '../proxy/admit/token-shares.ts';
import type { SandboxContext } from '../proxy/context.ts';
import type { ParentCalls, WorkerCalls } from './protocol.ts';

interface Owner extends Pick<SandboxContext, 'inForce' | 'report'> {
  readonly sandbox: string;
  readonly sharesTaints: boolean;
}

export function admitStagesOf(
  parent: Channel<ParentCalls, WorkerCalls>,
  { sandbox, inForce, sharesTaints, report }: Owner,
): Pick<SandboxContext, 'leases' | 'approvalGate' | 'shares' | 'tokenShares' | 'taintGate'> {
  return {
    leases: new Leases({
      placeholders: () => parent.call('placeholders', sandbox),
      invalidateToken: (source) => parent.call('invalidateToken', { sandbox, source }),
      async lease(source, purpose) {
        const lease = await parent.call('lease', { sandbox, source, purpose });
        return (
          lease && { ...lease, value: new Secret(lease.value), retired: lease.retired.map((each) => new Secret(each)) }
        );
      },
    }),
    approvalGate: new ApprovalGate({
      ask: (fingerprint, question) => parent.call('ask', { sandbox, fingerprint, question }),
      claim: (id) => parent.call('claim', { sandbox, id }),
      release: (id) => parent.call('release', { sandbox, id }),
      leave: (id) => parent.call('leave', { sandbox, id }).catch(report),
      withdraw: (id, reason) => parent.call('withdraw', { sandbox, id, reason }).catch(report),
      status: (id) => parent.call('approvalStatus', { sandbox, id }),
      pending: () => parent.call('pendingApprovals', sandbox),
      unanswered: () => parent.call('unanswered', sandbox),
    }),
    shares: new Shares({
      reserve: (limits, wanted) => parent.call('reserve', { sandbox, limits: limits.map(claimOf), wanted }),
      giveBack: (id, unused) => void parent.call('giveBack', { id, unused }).catch(report),
    }),
    tokenShares: new TokenShares({
      reserve: (limits, amounts) => parent.call('reserveTokens', { sandbox, limits: limits.map(claimOf), ...amounts }),
      settle: (id, used) => parent.call('settleTokens', { id, used }).catch(report),
    }),
    taintGate: new TaintGate(inForce, {
      isShared: sharesTaints,
      add: (taints, rule) => parent.call('taint', { sandbox, taints, rule }),
    }),
  };
}

function claimOf({ key, count, cost }: LimitClaim): LimitClaim {
  return { key, count, cost };
}
