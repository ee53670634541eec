// One page of the branch tree. The daemon filters, folds and counts, so that the page's cost is that of its rows.
import { useState } from 'react';
import type { TreeView } from '../../../orchestrator/frontends/rest/tree.ts';
import { type Query, useQuery } from '../lib/hooks.ts';
import { type Params, withParams } from '../lib/place.ts';
import { REFRESH_MS } from './calls.ts';
import { labelsIn } from './filters.tsx';

export const PAGE_ROWS = 50;
/** The daemon takes this many, and the page forgets the earliest. */
const MAX_TOGGLED = 200;

export interface Tree {
  query: Query<TreeView>;
  /** This gives all that the filters select, unfolded. */
  wholePath: string;
  foldsAll: boolean;
  foldAll(isFolded: boolean): void;
  toggle(id: string): void;
}

export function useTree(filters: Params, offset: string | undefined, tenant?: string): Tree {
  const [{ foldsAll, toggled }, setFolds] = useState({ foldsAll: false, toggled: [] as string[] });
  const pathWith = (more: Params): string =>
    withParams('/v1/sandbox-tree', { ...filters, label: '', order: 'newest', ...more }) +
    labelsIn(filters)
      .map((label) => `&label=${encodeURIComponent(label)}`)
      .join('');
  const wholePath = pathWith({});
  const path = pathWith({ offset, limit: String(PAGE_ROWS), folded: String(foldsAll), except: toggled.join() });
  return {
    query: useQuery(path, { everyMs: REFRESH_MS, key: wholePath, tenant }),
    wholePath,
    foldsAll,
    foldAll: (isFolded) => setFolds({ foldsAll: isFolded, toggled: [] }),
    toggle(id) {
      const next = toggled.includes(id) ? toggled.filter((each) => each !== id) : [...toggled, id];
      setFolds({ foldsAll, toggled: next.slice(-MAX_TOGGLED) });
    },
  };
}
