// The sandboxes that a person has ticked, and what can be done to them together.
import { type ReactNode, useState } from 'react';
import type { TreeView } from '../../../orchestrator/frontends/rest/tree.ts';
import { call } from '../lib/api.ts';
import { formatCount } from '../lib/format.ts';
import { useAction } from '../lib/hooks.ts';
import { Problem } from '../ui/states.tsx';
import type { Batch } from './batch.tsx';
import { change, type SandboxRef } from './calls.ts';
import { ConfirmRemoval } from './removal.tsx';
import type { Selection } from './row.tsx';
import { matchesIn } from './table.tsx';

type Ticked = Selection & { all: SandboxRef[] };

/** Other filters start with nothing selected, so that no action reaches what they hide. */
export function useSelection(filters: string): Ticked {
  const [state, setState] = useState({ filters, ticked: new Map<string, SandboxRef>() });
  if (state.filters !== filters) setState({ filters, ticked: new Map() });
  return {
    all: [...state.ticked.values()],
    has: (id) => state.ticked.has(id),
    set: (sandboxes, isSelected) =>
      setState((last) => {
        if (last.filters !== filters) return last;
        const ticked = new Map(last.ticked);
        for (const sandbox of sandboxes) {
          if (isSelected) ticked.set(sandbox.id, sandbox);
          else ticked.delete(sandbox.id);
        }
        return { filters, ticked };
      }),
  };
}

interface Props {
  page: TreeView;
  wholePath: string;
  selection: Ticked;
  batch: Batch;
}

export function SelectionBar({ page, wholePath, selection, batch }: Props): ReactNode {
  const [isRemoving, setRemoving] = useState(false);
  const { failure, run } = useAction();
  const { all } = selection;
  const here = matchesIn(page);
  const selectAll = async (): Promise<void> => selection.set(matchesIn(await call('GET', wholePath)), true);
  const button = (label: string, onClick: () => void, className?: string): ReactNode => (
    <button className={className} aria-disabled={batch.isBusy} onClick={() => batch.isBusy || onClick()}>
      {label}
    </button>
  );
  return (
    <>
      <label className="check">
        <input
          type="checkbox"
          checked={here.length > 0 && here.every(({ id }) => selection.has(id))}
          onChange={({ target }) => selection.set(here, target.checked)}
        />
        Select this page
      </label>
      {all.length > 0 && (
        <div className="row wraps selection" role="group" aria-label="Selection">
          <b>{formatCount(all.length)} selected</b>
          {button('Pause', () => batch.run('Paused', all, (sandbox) => change(sandbox, 'pause')))}
          {button('Resume', () => batch.run('Resumed', all, (sandbox) => change(sandbox, 'resume')))}
          {button('Remove…', () => setRemoving(true), 'danger')}
          {page.total > Math.max(here.length, all.length) && (
            <button className="plain" onClick={() => run(selectAll)}>
              Select all {formatCount(page.total)}
            </button>
          )}
          <button className="plain" onClick={() => selection.set(all, false)}>
            Select none
          </button>
        </div>
      )}
      <Problem failure={failure} />
      {isRemoving && (
        <ConfirmRemoval
          sandboxes={all}
          onConfirm={(remove) => batch.run('Removed', all, remove)}
          onClose={() => setRemoving(false)}
        />
      )}
    </>
  );
}
