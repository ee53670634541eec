// A page of the branch tree. Only the rows of the page are described, so its cost hardly grows with the whole.
import { type Actor, holderOf } from '../../core/actor.ts';
import { type TreeRow, treeRows } from '../../core/lineage.ts';
import type { SandboxRecord } from '../store/schema.ts';
import { NoSuchSandbox, type State } from '../store/states.ts';
import type { ListOptions, SandboxInfo, SandboxLookup } from './lookup.ts';
import { type HasRecord, lineageOf } from './sandbox.ts';

export interface TreeOptions extends Pick<ListOptions, 'labels' | 'state' | 'subject' | 'family' | 'allTenants'> {
  /** Selects those with this text in their name, id, labels, subject, owner or policy, in either case. */
  search?: string | undefined;
  order: 'oldest' | 'newest';
  /** Says whether rows hide their branches. Those in `except` do the opposite. */
  folded: boolean;
  except: readonly string[];
  offset: number;
  limit?: number | undefined;
}

export interface TreePage {
  rows: (Omit<TreeRow<unknown>, 'item' | 'first'> & {
    tenant: string;
    /** A row that does not match is the ancestor of one that does. */
    matches: boolean;
    /** This is undefined for a sandbox that was removed, or that the caller may not see. */
    info: SandboxInfo | undefined;
    /** Only a caller that sees all of a tenant's sandboxes is told which of the two it is. */
    removed: boolean;
  })[];
  /** An offset beyond the end gives the last page. */
  offset: number;
  totalRows: number;
  /** Counts the sandboxes that match, folded ones included. */
  total: number;
  /** Counts by state those that match in all else. */
  counts: Partial<Record<State, number>>;
}

export async function treePage(lookup: SandboxLookup, actor: Actor, options: TreeOptions): Promise<TreePage> {
  const { state, search = '', order, folded, except, offset: wanted, limit, ...selection } = options;
  const family = selection.family && (await lookup.resolve(actor, selection.family));
  const selected = await lookup.search(actor, { ...selection, family });
  const found = search ? selected.filter(({ record }) => textOf(record).includes(search.toLowerCase())) : selected;
  const counts: TreePage['counts'] = {};
  for (const { record } of found) counts[record.state] = (counts[record.state] ?? 0) + 1;

  const matching = found.filter(({ record }) => record.state === (state ?? record.state));
  const exceptions = new Set(except);
  const all = treeRows(matching, {
    lineageOf: ({ record }) => lineageOf(record),
    isFolded: (id) => folded !== exceptions.has(id),
    isReversed: order === 'newest',
  });
  const lastPage = limit ? limit * Math.max(0, Math.ceil(all.length / limit) - 1) : 0;
  const offset = wanted < all.length ? wanted : lastPage;
  const page = all.slice(offset, offset + (limit ?? Infinity));
  const present = await Promise.all(page.map((row) => row.item ?? findAncestor(lookup, actor, row)));
  const infos = await lookup.describeAll(present.filter((each) => each !== undefined));
  const byId = new Map(infos.map((info) => [info.record.id, info]));
  const seesAll = !actor.policies && !actor.subjects && actor.owner === undefined;
  const rows = page.map(({ item, first, ...row }) => ({
    ...row,
    tenant: first.record.tenant,
    matches: item !== undefined,
    info: byId.get(row.id),
    removed: seesAll && !byId.has(row.id),
  }));
  return { rows, offset, totalRows: all.length, total: matching.length, counts };
}

/** The caller may see a branch of this row, and so its tenant, which for the host's owner can be any. */
function findAncestor(
  lookup: SandboxLookup,
  actor: Actor,
  { id, first }: TreeRow<HasRecord>,
): Promise<HasRecord | undefined> {
  return lookup.find({ ...actor, tenant: first.record.tenant }, id).catch((error: unknown) => {
    if (error instanceof NoSuchSandbox) return undefined;
    throw error;
  });
}

function textOf({ id, name, labels, subject, createdBy, policyName }: SandboxRecord): string {
  const pairs = Object.entries(JSON.parse(labels) as Record<string, string>).map(([key, value]) => `${key}=${value}`);
  return [id, name, ...pairs, subject, holderOf(createdBy), policyName].join('\n').toLowerCase();
}
