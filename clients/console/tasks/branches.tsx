import type { ReactNode } from 'react';
import { navigate, type Params, withParams } from '../lib/place.ts';
import type { SandboxRef } from '../sandboxes/calls.ts';
import type { Selection } from '../sandboxes/row.tsx';
import { SandboxTable } from '../sandboxes/table.tsx';
import { useTree } from '../sandboxes/use-tree.ts';
import { Empty, Loaded } from '../ui/states.tsx';
import { Compared } from './compared.tsx';

const MAX_COMPARED = 4;

export function Branches({ task, params }: { task: SandboxRef; params: Params }): ReactNode {
  const tree = useTree({ family: task.id }, params.offset, task.tenant);
  const compared = [...new Set(params.compare?.split(',') ?? [])].slice(-MAX_COMPARED);
  const linkWith = (changes: Params): string => withParams('/sandboxes', { ...params, ...changes });
  const selection: Selection = {
    has: (id) => compared.includes(id),
    set(sandboxes, isSelected) {
      const ids = sandboxes.map(({ id }) => id);
      const next = isSelected ? [...compared, ...ids] : compared.filter((id) => !ids.includes(id));
      navigate(linkWith({ compare: next.slice(-MAX_COMPARED).join() }));
    },
  };
  return (
    <>
      <Loaded query={tree.query}>
        {(page) =>
          page.total === 0 ? (
            <section className="card">
              <Empty title="No branches">No sandbox descends from this one.</Empty>
            </section>
          ) : (
            <SandboxTable {...{ page, tree, selection }} filters={{}} linkTo={(offset) => linkWith({ offset })}>
              <span className="muted">Select up to {MAX_COMPARED}, to compare them side by side below.</span>
            </SandboxTable>
          )
        }
      </Loaded>
      <div className="columns">
        {compared.map((id) => (
          <Compared key={id} task={{ id, tenant: task.tenant }} onChange={tree.query.reload} />
        ))}
      </div>
    </>
  );
}
