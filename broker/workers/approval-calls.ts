// What a worker may ask of the authority about the approvals of its own sandboxes.
import type { Logger } from 'pino';
import type { Authority } from '../authority.ts';
import type { Attachment } from './attachment.ts';
import type { AuthorityHandlers } from './process.ts';

type ApprovalCall =
  'ask' | 'claim' | 'release' | 'leave' | 'withdraw' | 'approvalStatus' | 'pendingApprovals' | 'unanswered';

/** `own` throws unless the worker serves the sandbox. */
export function approvalCalls(
  { approvals, outbound }: Authority,
  own: (sandbox: string) => Attachment,
  log: Logger,
): Pick<AuthorityHandlers, ApprovalCall> {
  const asker = (sandbox: string): { tenant: string; sandbox: string } => ({ tenant: own(sandbox).tenant, sandbox });
  return {
    async ask({ sandbox, fingerprint, question }) {
      const opened = await approvals.open(asker(sandbox), fingerprint, question);
      if (!opened) return undefined;
      // The sandbox may have been promoted since the worker judged this request.
      if (question.isHeldWrite && !own(sandbox).policy.holdsWrites)
        await approvals.approveHeldWrites(asker(sandbox), 'system');
      else if (opened.isNew) {
        outbound
          .announceApproval(own(sandbox).tenant, opened.approval)
          .catch((error: unknown) => log.error({ err: error }, 'the approval webhook failed'));
      }
      return { id: opened.approval.id, holdMs: approvals.holdMs };
    },
    claim: ({ sandbox, id }) => approvals.claim({ ...asker(sandbox), id }),
    release: ({ sandbox, id }) => approvals.release({ ...asker(sandbox), id }),
    leave: ({ sandbox, id }) => approvals.leave({ ...asker(sandbox), id }),
    withdraw: ({ sandbox, id, reason }) => approvals.withdraw({ ...asker(sandbox), id }, reason),
    approvalStatus: ({ sandbox, id }) => approvals.status({ ...asker(sandbox), id }),
    pendingApprovals: (sandbox) => approvals.pending(asker(sandbox)),
    unanswered: (sandbox) => approvals.unanswered(asker(sandbox)),
  };
}
