import { lazy, Suspense, useState, type ReactNode } from 'react';
import { treeRows } from '../../../core/lineage.ts';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { mayCall, mayOpen } from '../lib/access.ts';
import { call, route } from '../lib/api.ts';
import { navigate, type Params, withParams } from '../lib/place.ts';
import { shownTenant, spansTenants } from '../lib/tenant.ts';
import { NameFilter } from '../ui/name-filter.tsx';
import { Link, moveBetweenRows, PageHeader } from '../ui/parts.tsx';
import { useQuery } from '../lib/hooks.ts';
import { Empty, Loaded, Loading } from '../ui/states.tsx';
import { type Columns, SandboxRow } from './row.tsx';

const TerminalPanel = lazy(async () => ({ default: (await import('./terminal.tsx')).TerminalPanel }));

export function SandboxesPage({ params }: { params: Params }): ReactNode {
  const { subject } = params;
  const showsAll = spansTenants() && params.allTenants !== 'false';
  const path = withParams('/v1/sandboxes', { subject, allTenants: showsAll ? 'true' : '' });
  const query = useQuery<{ sandboxes: SandboxView[] }>(path, { everyMs: 2000 });
  const listed = query.data?.sandboxes ?? [];
  const columns: Columns = {
    Tenant: listed.some(({ tenant }) => tenant !== shownTenant()),
    Subject: listed.some((sandbox) => sandbox.subject !== null),
    Review: mayOpen('audit'),
    Actions: mayCall('POST /v1/sandboxes/:id/pause'),
  };
  const linkWith = (changes: Params): string => withParams('/sandboxes', { ...params, ...changes });
  // The open terminal is not in the URL, so that following a link never starts a process.
  const [terminal, setTerminal] = useState<{ id: string; opener: HTMLElement }>();
  const attached = listed.find(({ id }) => id === terminal?.id);
  const closeTerminal = (): void => {
    terminal?.opener.focus();
    setTerminal(undefined);
  };

  return (
    <>
      <PageHeader title="Sandboxes" about="Branches are listed under their parent sandbox." />
      <div className="filters" role="search" aria-label="Filters">
        <NameFilter label="Subject" value={subject} apply={(id) => navigate(linkWith({ subject: id }))} />
        {spansTenants() && (columns.Tenant || !showsAll) && (
          <label className="check">
            <input
              type="checkbox"
              checked={showsAll}
              onChange={({ target }) => navigate(linkWith({ allTenants: target.checked ? '' : 'false' }))}
            />
            All tenants
          </label>
        )}
        {subject && <Link href={linkWith({ subject: '' })}>Clear filters</Link>}
      </div>
      <Loaded query={query}>
        {({ sandboxes }) => (
          <>
            {sandboxes.some(({ isolation }) => isolation === 'emulation') && (
              <p className="notice">Guests on this host run under emulation, without a hardware boundary.</p>
            )}
            <section className="card scrolls">
              {sandboxes.length === 0 ? (
                <Empty title="No sandboxes">
                  {subject
                    ? 'None works for this subject. An id is compared exactly, case included.'
                    : 'Start one with `outkey create --policy FILE`, and it appears here.'}
                </Empty>
              ) : (
                <table className="tree" aria-label="Sandboxes" onKeyDown={moveBetweenRows}>
                  <thead>
                    <tr>
                      <th>Sandbox</th>
                      <th>State</th>
                      {columns.Tenant && <th>Tenant</th>}
                      {columns.Subject && <th>Subject</th>}
                      <th>Policy</th>
                      <th>Created</th>
                      {columns.Review && <th>Review</th>}
                      {columns.Actions && <th className="end">Actions</th>}
                    </tr>
                  </thead>
                  <tbody>
                    {treeRows(sandboxes).map((row) => (
                      <SandboxRow
                        key={row.id}
                        row={row}
                        columns={columns}
                        subjectLink={(id) => linkWith({ subject: id })}
                        act={(act) =>
                          call('POST', route`/v1/sandboxes/${row.id}/${act}`, { tenant: row.item?.tenant }).finally(
                            query.reload,
                          )
                        }
                        openTerminal={(opener) => setTerminal({ id: row.id, opener })}
                      />
                    ))}
                  </tbody>
                </table>
              )}
            </section>
          </>
        )}
      </Loaded>
      {attached && (
        <Suspense fallback={<Loading />}>
          <TerminalPanel key={attached.id} sandbox={attached} onClose={closeTerminal} />
        </Suspense>
      )}
    </>
  );
}
