// The waiting requests, which every page counts. They are followed in a hidden tab too, where the count matters most.
import type { ApprovalView } from '../../../broker/admin/views.ts';
import { BACKGROUND_APPROVALS } from '../../../orchestrator/frontends/console/protocol.ts';
import { mayOpen } from '../lib/access.ts';
import { type Query, useQuery } from '../lib/hooks.ts';
import { useNotifications, wantsNotifications } from './notifications.ts';

const PATH = '/v1/approvals';

export type WaitingQuery = Query<{ approvals: ApprovalView[] }>;

export function useWaiting(): WaitingQuery {
  const query: WaitingQuery = useQuery(mayOpen('approvals') ? PATH : undefined, {
    everyMs: 2000,
    hiddenMs: 5000,
    // A person who asked to be notified is not idle.
    resolve: () => (document.hidden && !wantsNotifications.get() ? BACKGROUND_APPROVALS : PATH),
  });
  useNotifications(query.data?.approvals);
  return query;
}

/** Starts the tab's title. A count that cannot be refreshed is not shown. */
export function countInTitle({ data, failure }: WaitingQuery): string {
  if (failure) return '(?) ';
  return data?.approvals.length ? `(${data.approvals.length}) ` : '';
}
