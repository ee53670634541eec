const MAX_COMPARED_CHARACTERS = 64;

export function nearest(word: string, known: readonly string[]): { name: string; distance: number } | undefined {
  const comparable = (text: string): string => text.slice(0, MAX_COMPARED_CHARACTERS).toLowerCase();
  const ranked = known.map((name) => ({ name, distance: editDistance(comparable(word), comparable(name)) }));
  return ranked.sort((a, b) => a.distance - b.distance)[0];
}

/** Returns the nearest name if `word` could be a slip for it. */
export function likelyMeant(word: string, known: readonly string[]): string | undefined {
  const found = nearest(word, known);
  return found && found.distance <= Math.min(2, found.name.length / 2) ? found.name : undefined;
}

/** Two neighbours that have changed places are one slip. */
function editDistance(from: string, to: string): number {
  let before: number[] = [];
  let row = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (let i = 0; i < from.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < to.length; j++) {
      const replace = (row[j] ?? 0) + Number(from[i] !== to[j]);
      const swap = from[i] === to[j - 1] && from[i - 1] === to[j] ? (before[j - 1] ?? Infinity) + 1 : Infinity;
      next.push(Math.min(replace, swap, (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1));
    }
    [before, row] = [row, next];
  }
  return row[to.length] ?? 0;
}
