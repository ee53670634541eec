import { groupBy } from '../../../core/group.ts';
import type { SandboxView } from '../../../orchestrator/api/schemas.ts';

/** A piece of the lines to the left of a row. */
type Guide = 'none' | 'pass' | 'fork' | 'last';

export interface TreeRow {
  id: string;
  /** Missing for a parent that has been removed. */
  sandbox: SandboxView | undefined;
  guides: Guide[];
}

/** Orders sandboxes under their parents. */
export function treeRows(sandboxes: readonly SandboxView[]): TreeRow[] {
  const byId = new Map(sandboxes.map((sandbox) => [sandbox.id, sandbox]));
  const children = groupBy(sandboxes, ({ parent }) => parent);
  const roots = new Set(sandboxes.flatMap(({ id, parent }) => (parent && byId.has(parent) ? [] : (parent ?? id))));

  function rows(id: string, guides: Guide[], inherited: Guide[]): TreeRow[] {
    const below = (children.get(id) ?? []).flatMap(({ id: child }, at, { length }) =>
      at === length - 1
        ? rows(child, [...inherited, 'last'], [...inherited, 'none'])
        : rows(child, [...inherited, 'fork'], [...inherited, 'pass']),
    );
    return [{ id, sandbox: byId.get(id), guides }, ...below];
  }
  return [...roots].flatMap((id) => rows(id, [], []));
}
