// The list's filters. The address has them under the API's names, with several labels on a line each.
import type { ReactNode } from 'react';
import type { TreeView } from '../../../orchestrator/frontends/rest/tree.ts';
import { formatCount } from '../lib/format.ts';
import { navigate, type Params, withParams } from '../lib/place.ts';
import { spansTenants } from '../lib/tenant.ts';
import { NameFilter } from '../ui/name-filter.tsx';
import { Link } from '../ui/parts.tsx';
import { Text } from '../ui/text.tsx';

/** The other states pass quickly, so they are offered only while a sandbox is in one. */
const USUAL_STATES = ['running', 'paused'];

export function labelsIn({ label }: Params): string[] {
  return label ? label.split('\n') : [];
}

export function isFiltered({ search, state, label, subject }: Params): boolean {
  return Boolean(search || state || label || subject);
}

/** Links to the list's first page, with some filters changed. */
export function listPage(params: Params, changes: Params = {}): string {
  return withParams('/sandboxes', { ...params, offset: '', ...changes });
}

export function withLabel(params: Params, label: string): string {
  return listPage(params, { label: [...new Set([...labelsIn(params), label])].join('\n') });
}

export function showsAllTenants({ allTenants }: Params): boolean {
  return spansTenants() && allTenants !== 'false';
}

interface Props {
  params: Params;
  counts: TreeView['counts'] | undefined;
  hasTenants: boolean;
}

export function Filters({ params, counts, hasTenants }: Props): ReactNode {
  const set = (changes: Params): void => navigate(listPage(params, changes));
  const byState: Readonly<Record<string, number | undefined>> = counts ?? {};
  const states = new Set(['', ...USUAL_STATES, ...Object.keys(byState), params.state ?? '']);
  const total = Object.values(byState).reduce((sum = 0, count = 0) => sum + count, 0);
  const labels = labelsIn(params);
  return (
    <div className="toolbar" role="search" aria-label="Filters">
      <nav className="pills" aria-label="States">
        {[...states].map((state) => (
          <Link key={state} href={listPage(params, { state })} aria-current={state === (params.state ?? '')}>
            <Text>{state || 'all'}</Text> <b>{counts ? formatCount((state ? byState[state] : total) ?? 0) : '–'}</b>
          </Link>
        ))}
      </nav>
      <NameFilter label="Search" value={params.search} apply={(search) => set({ search })} />
      <NameFilter label="Label, as KEY=VALUE" value="" apply={(label) => navigate(withLabel(params, label))} />
      <NameFilter label="Subject" value={params.subject} apply={(subject) => set({ subject })} />
      {spansTenants() && (hasTenants || !showsAllTenants(params)) && (
        <label className="check">
          <input
            type="checkbox"
            checked={showsAllTenants(params)}
            onChange={({ target }) => set({ allTenants: target.checked ? '' : 'false' })}
          />
          All tenants
        </label>
      )}
      {labels.map((label) => (
        <Link
          key={label}
          className="chip"
          href={listPage(params, { label: labels.filter((each) => each !== label).join('\n') })}
        >
          <span className="visually-hidden">Drop the filter </span>
          <Text>{label}</Text> <span aria-hidden>×</span>
        </Link>
      ))}
      {isFiltered(params) && <Link href={listPage({ allTenants: params.allTenants })}>Clear filters</Link>}
    </div>
  );
}
