import { type ReactNode, useEffect, useRef } from 'react';
import type { Page, SessionView } from '../../../orchestrator/frontends/console/protocol.ts';
import { ApprovalsPage } from '../approvals/page.tsx';
import { countInTitle, useWaiting } from '../approvals/waiting.ts';
import { AuditPage } from '../audit/page.tsx';
import { mayOpen, openPages } from '../lib/access.ts';
import { useIsConnected } from '../lib/connection.ts';
import { usePlace } from '../lib/place.ts';
import { sessionState } from '../lib/session.ts';
import { useStore } from '../lib/store.ts';
import { chosenTenant } from '../lib/tenant.ts';
import { PoliciesPage } from '../policies/page.tsx';
import { SandboxesPage } from '../sandboxes/page.tsx';
import { SecretsPage } from '../secrets/page.tsx';
import { TaskPage } from '../tasks/page.tsx';
import { TerminalDock } from '../terminals/dock.tsx';
import { Boundary, Empty, Loading } from '../ui/states.tsx';
import { Disconnected } from './disconnected.tsx';
import { SignedOut } from './signed-out.tsx';
import { TITLES, TopBar } from './top-bar.tsx';

export function App(): ReactNode {
  const now = useStore(sessionState);
  const tenant = useStore(chosenTenant);
  if (now.state === 'signing in') return <Loading>Signing in…</Loading>;
  if (now.state === 'out') return <SignedOut why={now.why} />;
  // Another tab may sign in as someone else, who must not see what this one had loaded.
  return (
    <WhileConnected key={now.session.token}>
      <Console key={tenant} session={now.session} />
      <TerminalDock />
    </WhileConnected>
  );
}

/** The page is hidden and not removed, so that a short outage costs no typed text and no terminal. */
function WhileConnected({ children }: { children: ReactNode }): ReactNode {
  const isConnected = useIsConnected();
  return (
    <>
      <div hidden={!isConnected}>{children}</div>
      {!isConnected && <Disconnected />}
    </>
  );
}

function Console({ session }: { session: SessionView }): ReactNode {
  const { page = openPages()[0] ?? 'sandboxes', params } = usePlace();
  const approvals = useWaiting();
  const waiting = approvals.failure ? 0 : (approvals.data?.approvals.length ?? 0);
  const count = countInTitle(approvals);
  const main = useRef<HTMLElement>(null);

  useEffect(() => {
    document.title = `${count}${TITLES[page]} · Outkey`;
    return () => void (document.title = 'Signed out · Outkey');
  }, [page, count]);
  useEffect(() => {
    scrollTo(0, 0);
    // The focused link may have been removed along with the previous page.
    if (document.activeElement === document.body) main.current?.focus({ preventScroll: true });
  }, [page, params.task]);

  const pages: Record<Page, ReactNode> = {
    sandboxes: params.task ? <TaskPage params={params} /> : <SandboxesPage params={params} />,
    audit: <AuditPage params={params} />,
    approvals: <ApprovalsPage query={approvals} params={params} />,
    policies: <PoliciesPage params={params} />,
    secrets: <SecretsPage params={params} />,
  };
  return (
    <>
      <button className="skip" onClick={() => main.current?.focus()}>
        Skip to content
      </button>
      <TopBar page={page} session={session} waiting={waiting} />
      <main ref={main} tabIndex={-1}>
        <Boundary key={`${page} ${params.task}`}>
          {mayOpen(page) ? (
            pages[page]
          ) : (
            <Empty title={`The role ${session.role} has no ${TITLES[page]} page`}>Choose a page at the top.</Empty>
          )}
        </Boundary>
      </main>
    </>
  );
}
