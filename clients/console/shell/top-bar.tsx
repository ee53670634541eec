import type { ReactNode } from 'react';
import type { Page, SessionView } from '../../../orchestrator/frontends/console/protocol.ts';
import { mayCall, openPages } from '../lib/access.ts';
import { useAction } from '../lib/hooks.ts';
import { signOut } from '../lib/sign-in.ts';
import { useStore } from '../lib/store.ts';
import { chooseTheme, theme } from '../lib/theme.ts';
import { Link } from '../ui/parts.tsx';
import { Problem } from '../ui/states.tsx';
import { Text } from '../ui/text.tsx';
import mark from './mark.svg';
import { TenantChoice } from './tenant-choice.tsx';

export const TITLES: Record<Page, string> = {
  sandboxes: 'Sandboxes',
  audit: 'Audit',
  approvals: 'Approvals',
  policies: 'Policies',
  secrets: 'Secrets',
};

export function TopBar({ page, session, waiting }: { page: Page; session: SessionView; waiting: number }): ReactNode {
  const other = useStore(theme) === 'dark' ? 'light' : 'dark';
  const { isBusy, failure, run } = useAction();
  return (
    <header className="top-bar">
      <span className="brand">
        <img src={mark} alt="" width={22} height={22} />
        Outkey
      </span>
      <nav aria-label="Pages">
        {openPages().map((each) => (
          <Link key={each} href={`/${each}`} aria-current={each === page ? 'page' : undefined}>
            {TITLES[each]}
            {each === 'approvals' && waiting > 0 && <span className="badge warn">{waiting}</span>}
          </Link>
        ))}
      </nav>
      <span className="visually-hidden" role="status">
        {waiting > 0 && `Waiting for approval: ${waiting}`}
      </span>
      <div className="row">
        {mayCall('GET /v1/tenants') && <TenantChoice />}
        <span className="muted actor">
          <Text>{session.actor}</Text>
          {!session.isOwner && ` · ${session.role} in ${session.tenant}`}
        </span>
        <button
          className="quiet"
          aria-label={`Use the ${other} theme`}
          title={`Use the ${other} theme`}
          onClick={() => chooseTheme(other)}
        >
          <svg viewBox="0 0 16 16" width={16} height={16} aria-hidden>
            <circle cx={8} cy={8} r={6.25} fill="none" stroke="currentColor" strokeWidth={1.5} />
            <path d="M8 2a6 6 0 0 1 0 12z" fill="currentColor" />
          </svg>
        </button>
        <button aria-disabled={isBusy} onClick={() => run(signOut)}>
          Sign out
        </button>
      </div>
      <Problem failure={failure} />
    </header>
  );
}
