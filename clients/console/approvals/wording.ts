// What the page says of an approval. Each sentence follows from the daemon's fields, and from nothing that was clicked.
import type { ApprovalState } from '../../../broker/access/approval.ts';
import type { ApprovalView } from '../../../broker/admin/views.ts';
import { formatTime } from '../lib/format.ts';
import { withParams } from '../lib/place.ts';
import type { Tone } from '../ui/parts.tsx';

export const STATES: Record<ApprovalState, { name: string; tone: Tone }> = {
  pending: { name: 'unanswered', tone: 'warn' },
  approved: { name: 'approved, not sent', tone: 'good' },
  used: { name: 'approved and used', tone: 'good' },
  denied: { name: 'denied', tone: 'bad' },
  withdrawn: { name: 'withdrawn', tone: 'plain' },
  expired: { name: 'expired', tone: 'plain' },
};

export function approvalLink(id: string): string {
  return withParams('/approvals', { id });
}

export function taskNameOf({ task, sandbox }: ApprovalView): string {
  return task?.name ?? sandbox;
}

export function describeOutcome({ state, by, expiresAt, isClientWaiting, isDelivered }: ApprovalView): string {
  const again = `if the agent sends the same request again before ${formatTime(expiresAt)} UTC`;
  switch (state) {
    case 'pending':
      return isClientWaiting
        ? 'The client is waiting on its connection.'
        : 'The client has stopped waiting. It gets your answer if it sends the same request again within a day.';
    case 'approved':
      return `Approved by ${by}. It has not been sent${isClientWaiting ? ' yet.' : `, and passes once ${again}.`}`;
    case 'used':
      return `Approved by ${by}, and used by one request. The audit log says what became of it.`;
    case 'denied':
      if (isDelivered) return `Denied by ${by}. The request has been refused with this answer.`;
      if (Date.parse(expiresAt) <= Date.now())
        return `Denied by ${by}. The client was never told, and the answer has expired. A retry asks anew.`;
      return `Denied by ${by}. ${isClientWaiting ? 'The client has not been told yet.' : `The client has gone, and is told ${again}.`}`;
    case 'withdrawn':
      return 'Withdrawn, since no answer could let it pass. It was not sent.';
    case 'expired':
      return by === null
        ? 'It expired without an answer, and was not sent.'
        : `Approved by ${by}, but it expired unused.`;
  }
}
