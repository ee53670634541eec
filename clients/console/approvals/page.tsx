import { useState, type ReactNode } from 'react';
import type { Approval } from '../../../broker/access/approval.ts';
import { moveBetweenRows, PageHeader } from '../ui/parts.tsx';
import type { Query } from '../lib/hooks.ts';
import { Empty, Loaded } from '../ui/states.tsx';
import { Code } from '../ui/text.tsx';
import { Countdown, HeldRequest } from './request.tsx';

export function ApprovalsPage({ query }: { query: Query<{ approvals: Approval[] }> }): ReactNode {
  // The displayed request changes only when the user picks another, so that no other request can slip under a click on Approve.
  const [shown, setShown] = useState<Approval>();
  const [first] = query.data?.approvals ?? [];
  if (!shown && first) setShown(first);

  return (
    <>
      <PageHeader title="Approvals" about="Requests held by an ask rule. Unanswered requests are denied." />
      <Loaded query={query}>
        {({ approvals }) =>
          shown ? (
            <div className="split with-list">
              <nav className="card choices" aria-label="Waiting requests" onKeyDown={moveBetweenRows}>
                {approvals.length === 0 && <p className="muted">Nothing is waiting.</p>}
                {approvals.map((approval) => (
                  <button
                    key={approval.id}
                    data-row
                    aria-current={approval.id === shown.id}
                    onClick={() => setShown(approval)}
                  >
                    <Code>{`${approval.method} ${approval.url.replace(/^https:\/\//, '')}`}</Code>
                    <small>
                      {approval.sandbox} · <Countdown until={approval.expiresAt} />
                    </small>
                  </button>
                ))}
              </nav>
              <HeldRequest
                key={shown.id}
                approval={shown}
                isWaiting={approvals.some(({ id }) => id === shown.id)}
                onAnswer={query.reload}
              />
            </div>
          ) : (
            <section className="card">
              <Empty title="Nothing is waiting">
                A request that matches an `ask` rule appears here, with its headers and body.
              </Empty>
            </section>
          )
        }
      </Loaded>
    </>
  );
}
