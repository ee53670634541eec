// Loading, empty, stale and failed states.
import { Component, type ReactNode } from 'react';
import { type Failure, InDoubt } from '../lib/api.ts';
import { formatTime } from '../lib/format.ts';
import type { Query } from '../lib/hooks.ts';
import { Prose } from './text.tsx';

export function Loading({ children = 'Loading…' }: { children?: string }): ReactNode {
  return (
    <div className="empty loading" role="status">
      {children}
    </div>
  );
}

export function Empty({ title, children }: { title: string; children: string }): ReactNode {
  return (
    <div className="empty">
      <h2>{title}</h2>
      <p>
        <Prose>{children}</Prose>
      </p>
    </div>
  );
}

export function Problem({ failure, retry }: { failure: Failure | undefined; retry?: () => void }): ReactNode {
  if (!failure) return null;
  return (
    <div className={failure instanceof InDoubt ? 'notice warn' : 'notice bad'} role="alert">
      <p>
        <strong>
          <Prose>{failure.message}</Prose>
        </strong>{' '}
        <Prose>{failure.fix}</Prose>
      </p>
      {retry && <button onClick={retry}>Try again</button>}
    </div>
  );
}

/** Shows the API's count of other tenants' items that a list omits. */
function OtherTenants({ of }: { of: unknown }): ReactNode {
  const { otherTenants } = (of ?? {}) as { otherTenants?: Record<string, number> };
  if (!otherTenants) return null;
  const counts = Object.entries(otherTenants).map(([tenant, total]) => `${tenant} (${total})`);
  return (
    <p className="notice">
      This list omits other tenants' items: {counts.join(', ')}. Choose a tenant at the top to see them.
    </p>
  );
}

/** Data that could not be refreshed stays, without its colours, under the reason and its age. */
export function Loaded<Data>({
  query,
  children,
}: {
  query: Query<Data>;
  children: (data: Data) => ReactNode;
}): ReactNode {
  const { data, askedAt, failure, reload } = query;
  return (
    <>
      <Problem failure={failure} retry={reload} />
      {data === undefined ? (
        !failure && <Loading />
      ) : (
        <div className={failure ? 'loaded stale' : 'loaded'}>
          {failure && askedAt && <p className="muted">Out of date: this is as of {formatTime(askedAt)} UTC.</p>}
          <OtherTenants of={data} />
          {children(data)}
        </div>
      )}
    </>
  );
}

/** Keeps a page that fails to draw from taking the navigation with it. */
export class Boundary extends Component<{ children: ReactNode }, { hasFailed: boolean }> {
  override state = { hasFailed: false };

  static getDerivedStateFromError(): { hasFailed: boolean } {
    return { hasFailed: true };
  }

  override render(): ReactNode {
    if (!this.state.hasFailed) return this.props.children;
    return <Empty title="This page could not be shown">Reload it. The browser's own console has the cause.</Empty>;
  }
}
