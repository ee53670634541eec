// Orders sandboxes under their ancestors, also where an ancestor itself is not listed.

/** These are the segments of the tree's lines, to the left of a row. */
export const GUIDES = ['none', 'pass', 'fork', 'last'] as const;
export type Guide = (typeof GUIDES)[number];

export interface TreeRow<Item> {
  id: string;
  /** The item is missing for an ancestor that is not listed. */
  item: Item | undefined;
  /** This is the item, or else the first one below it. */
  first: Item;
  guides: Guide[];
  /** Counts the items below this row, at any depth. */
  branches: number;
  isFolded: boolean;
}

interface Node<Item> extends Pick<TreeRow<Item>, 'id' | 'item' | 'first' | 'branches'> {
  children: Node<Item>[];
}

interface TreeOptions<Item> {
  /** Gives the ids of an item's ancestors, the oldest first, and then its own. */
  lineageOf(item: Item): readonly string[];
  isFolded(id: string): boolean;
  /** Puts the last root first. Branches keep their order. */
  isReversed: boolean;
}

export function treeRows<Item>(items: readonly Item[], options: TreeOptions<Item>): TreeRow<Item>[] {
  const roots = rootsOf(items, options).map(withoutStem);
  const rows: TreeRow<Item>[] = [];
  const pending = (options.isReversed ? roots : roots.toReversed()).map((node) => ({ node, guides: [] as Guide[] }));
  for (let next = pending.pop(); next; next = pending.pop()) {
    const {
      node: { children, ...row },
      guides,
    } = next;
    const isFolded = children.length > 0 && options.isFolded(row.id);
    rows.push({ ...row, guides, isFolded });
    if (isFolded) continue;
    const inherited = guides.map((guide): Guide => (guide === 'fork' || guide === 'pass' ? 'pass' : 'none'));
    for (const [at, node] of children.toReversed().entries())
      pending.push({ node, guides: [...inherited, at ? 'fork' : 'last'] });
  }
  return rows;
}

function rootsOf<Item>(items: readonly Item[], { lineageOf }: TreeOptions<Item>): Node<Item>[] {
  const nodes = new Map<string, Node<Item>>();
  const roots: Node<Item>[] = [];
  for (const item of items) {
    let above: Node<Item> | undefined;
    for (const id of lineageOf(item)) {
      const node = nodes.get(id) ?? { id, item: undefined, first: item, branches: 0, children: [] };
      if (!nodes.has(id)) (above?.children ?? roots).push(node);
      nodes.set(id, node);
      if (above) above.branches++;
      above = node;
    }
    if (above) above.item = item;
  }
  return roots;
}

/** A long line of unlisted ancestors relates no two items, so only the last of them stays. */
function withoutStem<Item>(root: Node<Item>): Node<Item> {
  for (let node = root; ;) {
    const [child, second] = node.children;
    if (node.item || !child || second || child.item) return node;
    node = child;
  }
}
