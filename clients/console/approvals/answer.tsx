import { type MouseEvent, type ReactNode, useRef, useState } from 'react';
import type { ApprovalView } from '../../../broker/admin/views.ts';
import { call, InDoubt, route } from '../lib/api.ts';
import { useAction } from '../lib/hooks.ts';
import { currentSession } from '../lib/session.ts';
import { Link } from '../ui/parts.tsx';
import { Problem } from '../ui/states.tsx';
import { Text } from '../ui/text.tsx';
import { approvalLink, describeOutcome, STATES } from './wording.ts';

type Choice = 'approve' | 'deny';

interface Props {
  approval: ApprovalView;
  /** When `approval` was asked for. */
  readAt: string | undefined;
  /** The other requests that are unanswered. */
  others: readonly ApprovalView[];
  /** Is called when a call has ended, with its reply if it had one. */
  onSettled(reply: ApprovalView | undefined): void;
}

/** A reason that was typed outlasts a look at another request, or at another page. */
const drafts = new Map<string, string>();

export function Answer({ approval, readAt = '', others, onSettled }: Props): ReactNode {
  const { id, state, by, note } = approval;
  const actor = currentSession()?.actor;
  const [draft, setDraft] = useState(drafts.get(`${actor} ${id}`) ?? '');
  const [tried, setTried] = useState<{ choice: Choice; endedAt: string }>();
  const { isBusy, failure, run } = useAction();
  const outcome = useRef<HTMLDivElement>(null);

  const answer = (choice: Choice) => (event: MouseEvent) => {
    // The first of two clicks may have opened this request.
    if (event.detail > 1) return;
    run(async () => {
      let reply: ApprovalView | undefined;
      try {
        const json = { note: draft.trim() || undefined };
        reply = await call<ApprovalView>('POST', route`/v1/approvals/${id}/${choice}`, { json });
        outcome.current?.focus();
      } finally {
        setTried({ choice, endedAt: new Date().toISOString() });
        onSettled(reply);
      }
    });
  };
  const isPending = state === 'pending';
  const isOwn = by === actor && (state === 'denied') === (tried?.choice === 'deny');
  const [next] = others;

  return (
    <footer className="stack answer">
      <div ref={outcome} className="stack" role="status" tabIndex={-1}>
        {!isPending && tried && !isOwn && (
          <p className="notice warn">Your answer was not recorded. This is what holds:</p>
        )}
        <div className={isPending ? 'muted' : `notice outcome ${STATES[state].tone}`}>
          <p>
            <Text>{describeOutcome(approval)}</Text>
          </p>
          {note && (
            <p>
              Reason: <Text>{note}</Text>
            </p>
          )}
        </div>
        {isPending && tried && failure instanceof InDoubt && (
          <p className="notice warn">
            The reply was lost, so your answer may have gone through.{' '}
            {readAt >= tried.endedAt
              ? 'None is recorded so far, and you can answer again.'
              : 'The page is finding out.'}
          </p>
        )}
      </div>
      {isPending && !(failure instanceof InDoubt) && <Problem failure={failure} />}
      {isPending && (
        <div className="decision-form">
          <label className="field">
            Reason (logged, and shown to the agent on a denial)
            <input
              value={draft}
              maxLength={1000}
              onChange={({ target }) => {
                drafts.set(`${actor} ${id}`, target.value);
                setDraft(target.value);
              }}
            />
          </label>
          <button className="danger" aria-disabled={isBusy} onClick={answer('deny')}>
            Deny
          </button>
          <button className="primary" aria-disabled={isBusy} onClick={answer('approve')}>
            Approve
          </button>
        </div>
      )}
      {!isPending && next && (
        <p className="notice warn">
          {others.length === 1 ? 'Another request is' : `${others.length} other requests are`} unanswered.
          <Link href={approvalLink(next.id)}>Open {next.id}</Link>
        </p>
      )}
    </footer>
  );
}
