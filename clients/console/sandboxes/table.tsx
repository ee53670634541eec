import type { ReactNode } from 'react';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import type { TreeView } from '../../../orchestrator/frontends/rest/tree.ts';
import { formatCount, plural } from '../lib/format.ts';
import type { Params } from '../lib/place.ts';
import { shownTenant } from '../lib/tenant.ts';
import { Link, moveBetweenRows } from '../ui/parts.tsx';
import { mayOperate } from './controls.tsx';
import { type Columns, SandboxRow, type Selection } from './row.tsx';
import { PAGE_ROWS, type Tree } from './use-tree.ts';

interface Props {
  page: TreeView;
  tree: Tree;
  /** A label or a subject in a row adds itself to these. */
  filters: Params;
  selection: Selection | undefined;
  linkTo(offset: string): string;
  /** These stand at the start of the table's header. */
  children?: ReactNode;
}

/** Gives the sandboxes of a page that fit its filters. The other rows only show their ancestry. */
export function matchesIn({ rows }: TreeView): SandboxView[] {
  return rows.flatMap(({ sandbox, matches }) => (matches && sandbox) || []);
}

export function hasOtherTenants(page: TreeView | undefined): boolean {
  return page?.rows.some(({ tenant }) => tenant !== shownTenant()) ?? false;
}

export function SandboxTable({ page, tree, filters, selection, linkTo, children }: Props): ReactNode {
  const { rows, offset, totalRows } = page;
  const columns: Columns = {
    Tenant: hasOtherTenants(page),
    Subject: rows.some(({ sandbox }) => sandbox?.subject),
    Actions: mayOperate(),
  };
  return (
    <section className="card">
      <header>
        {children}
        {(tree.foldsAll || rows.some(({ branches }) => branches > 0)) && (
          <button className="plain hint" onClick={() => tree.foldAll(!tree.foldsAll)}>
            {tree.foldsAll ? 'Unfold all' : 'Fold all'}
          </button>
        )}
      </header>
      <div className="scrolls">
        <table className="tree stacks" aria-label="Sandboxes" onKeyDown={moveBetweenRows}>
          <thead>
            <tr>
              <th>Sandbox</th>
              <th>State</th>
              {columns.Tenant && <th>Tenant</th>}
              {columns.Subject && <th>Subject</th>}
              <th>Policy</th>
              <th>Created</th>
              {columns.Actions && <th className="end">Actions</th>}
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <SandboxRow key={row.id} {...{ row, columns, tree, filters, selection }} />
            ))}
          </tbody>
        </table>
      </div>
      {totalRows > rows.length && (
        <footer className="row wide end">
          <span className="muted">
            {formatCount(offset + 1)} to {formatCount(offset + rows.length)} of {plural(totalRows, 'row')}
          </span>
          {offset > 0 && <PageLink href={linkTo(String(Math.max(0, offset - PAGE_ROWS)))}>Previous</PageLink>}
          {offset + rows.length < totalRows && <PageLink href={linkTo(String(offset + PAGE_ROWS))}>Next</PageLink>}
        </footer>
      )}
    </section>
  );
}

function PageLink({ href, children }: { href: string; children: string }): ReactNode {
  return (
    <Link href={href} onClickCapture={() => scrollTo(0, 0)}>
      {children}
    </Link>
  );
}
