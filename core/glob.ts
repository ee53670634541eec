// Globs in which one character, `*` unless another is named, stands for any run of characters.

/** It takes linear time, whatever a guest sends. `text` may be a glob too: then all that it matches must match. */
export function globMatches(glob: string, text: string, star = '*'): boolean {
  const [first = '', ...middle] = glob.split(star);
  const last = middle.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first)) return false;
  let position = first.length;
  for (const part of middle) {
    const found = text.indexOf(part, position);
    if (found === -1) return false;
    position = found + part.length;
  }
  return text.length - last.length >= position && text.endsWith(last);
}

/** Returns a text that both globs match, with `filler` for what neither fixes, or undefined if there is none. */
export function commonMatch(a: string, b: string, filler: string, star = '*'): string | undefined {
  if (!a.includes(star)) return globMatches(b, a, star) ? a : undefined;
  if (!b.includes(star)) return globMatches(a, b, star) ? b : undefined;
  const both = [a.split(star), b.split(star)];
  const [shortStart = '', start = ''] = both.map((parts) => parts.shift() ?? '').sort(byLength);
  const [shortEnd = '', end = ''] = both.map((parts) => parts.pop() ?? '').sort(byLength);
  return start.startsWith(shortStart) && end.endsWith(shortEnd)
    ? start + filler + both.flat().join('') + end
    : undefined;
}

export function globsOverlap(a: string, b: string, star = '*'): boolean {
  return commonMatch(a, b, '', star) !== undefined;
}

function byLength(a: string, b: string): number {
  return a.length - b.length;
}
