import type { ReactNode } from 'react';
import type { Params } from '../lib/place.ts';
import { PageHeader } from '../ui/parts.tsx';
import { Empty, Loaded } from '../ui/states.tsx';
import { BatchReport, useBatch } from './batch.tsx';
import { mayOperate } from './controls.tsx';
import { Filters, isFiltered, listPage, showsAllTenants } from './filters.tsx';
import { SelectionBar, useSelection } from './selection.tsx';
import { hasOtherTenants, SandboxTable } from './table.tsx';
import { useTree } from './use-tree.ts';

export function SandboxesPage({ params }: { params: Params }): ReactNode {
  const { search, state, label, subject, offset } = params;
  const tree = useTree({ search, state, label, subject, allTenants: showsAllTenants(params) ? 'true' : '' }, offset);
  const { query, wholePath } = tree;
  const selection = useSelection(wholePath);
  // What is not known to be done stays selected, for another try.
  const batch = useBatch((sandbox) => selection.set([sandbox], false), query.reload);

  return (
    <>
      <PageHeader title="Sandboxes" about="The newest come first, and branches stand under their parent." />
      <Filters
        params={params}
        counts={query.failure ? undefined : query.data?.counts}
        hasTenants={hasOtherTenants(query.data)}
      />
      <div role="status">{batch.progress && <BatchReport progress={batch.progress} />}</div>
      <Loaded query={query}>
        {(page) =>
          page.total === 0 ? (
            <section className="card">
              {isFiltered(params) ? (
                <Empty title="Nothing matches">
                  A search looks in names, ids, labels, subjects, owners and policies. The other filters must fit
                  exactly.
                </Empty>
              ) : (
                <Empty title="No sandboxes">Start one with `outkey create --policy FILE`, and it appears here.</Empty>
              )}
            </section>
          ) : (
            <>
              {page.rows.some(({ sandbox }) => sandbox?.isolation === 'emulation') && (
                <p className="notice">Guests on this host run under emulation, without a hardware boundary.</p>
              )}
              <SandboxTable
                page={page}
                tree={tree}
                filters={params}
                selection={mayOperate() ? selection : undefined}
                linkTo={(next) => listPage(params, { offset: next })}
              >
                {mayOperate() && <SelectionBar {...{ page, wholePath, selection, batch }} />}
              </SandboxTable>
            </>
          )
        }
      </Loaded>
    </>
  );
}
