import { type ReactNode, useEffect, useRef } from 'react';
import type { Approval } from '../../../broker/access/approvals.ts';
import type { Page } from '../../../orchestrator/frontends/console/protocol.ts';
import { ApprovalsPage } from '../approvals/page.tsx';
import { AuditPage } from '../audit/page.tsx';
import { usePlace } from '../lib/place.ts';
import { sessionState } from '../lib/session.ts';
import { useStore } from '../lib/store.ts';
import { chosenTenant } from '../lib/tenant.ts';
import { useQuery } from '../lib/hooks.ts';
import { PoliciesPage } from '../policies/page.tsx';
import { SandboxesPage } from '../sandboxes/page.tsx';
import { SecretsPage } from '../secrets/page.tsx';
import { Boundary, Loading } from '../ui/states.tsx';
import { Prose } from '../ui/text.tsx';
import { TITLES, TopBar } from './top-bar.tsx';

export function App(): ReactNode {
  const now = useStore(sessionState);
  const tenant = useStore(chosenTenant);
  if (now.state === 'signing in') return <Loading>Signing in…</Loading>;
  return now.state === 'in' ? <Console key={tenant} actor={now.session.actor} /> : <SignedOut why={now.why} />;
}

function Console({ actor }: { actor: string }): ReactNode {
  const { page, params } = usePlace();
  // Held requests time out quickly, so every page shows how many are pending.
  const approvals = useQuery<{ approvals: Approval[] }>('/v1/approvals', { everyMs: 2000 });
  const waiting = approvals.data?.approvals.length ?? 0;
  const main = useRef<HTMLElement>(null);

  useEffect(() => {
    document.title = `${waiting > 0 ? `(${waiting}) ` : ''}${TITLES[page]} · Outkey`;
  }, [page, waiting]);
  useEffect(() => {
    scrollTo(0, 0);
    // The focused link may have been removed along with the previous page.
    if (document.activeElement === document.body) main.current?.focus({ preventScroll: true });
  }, [page]);

  const pages: Record<Page, ReactNode> = {
    sandboxes: <SandboxesPage />,
    audit: <AuditPage params={params} />,
    approvals: <ApprovalsPage query={approvals} />,
    policies: <PoliciesPage params={params} />,
    secrets: <SecretsPage />,
  };
  return (
    <>
      <button className="skip" onClick={() => main.current?.focus()}>
        Skip to content
      </button>
      <TopBar page={page} actor={actor} waiting={waiting} />
      <main ref={main} tabIndex={-1}>
        <Boundary key={page}>{pages[page]}</Boundary>
      </main>
    </>
  );
}

import mark from './mark.svg';

function SignedOut({ why }: { why: string | undefined }): ReactNode {
  return (
    <main className="signed-out">
      <section className="card padded">
        <img src={mark} alt="" width={32} height={32} />
        <h1>Sign in to Outkey</h1>
        {why && (
          <p role="alert" className="notice">
            <Prose>{why}</Prose>
          </p>
        )}
        <p className="muted">Run this on the machine where Outkey runs, and open the link that it prints.</p>
        <pre className="block">outkey console</pre>
      </section>
    </main>
  );
}
