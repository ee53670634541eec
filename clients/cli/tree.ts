interface Node {
  id: string;
  parent: string | null;
}

/** Orders nodes under their parents, each with its id drawn as a branch. A parent that is gone has only a label. */
export function drawTree<Item extends Node>(items: readonly Item[]): { label: string; item?: Item }[] {
  const byId = new Map(items.map((item) => [item.id, item]));
  const children = new Map<string | null, string[]>();
  for (const { id, parent } of items) children.set(parent, [...(children.get(parent) ?? []), id]);
  const roots = new Set(items.flatMap(({ id, parent }) => (parent !== null && byId.has(parent) ? [] : (parent ?? id))));

  function draw(id: string, stem: string, indent: string): { label: string; item?: Item }[] {
    const below = (children.get(id) ?? []).flatMap((child, index, { length }) =>
      index === length - 1 ? draw(child, `${indent}└─ `, `${indent}   `) : draw(child, `${indent}├─ `, `${indent}│  `),
    );
    return [{ label: stem + id, item: byId.get(id) }, ...below];
  }
  return [...roots].flatMap((id) => draw(id, '', ''));
}
