// Headers as people type them. The console is built from this file too, so it needs nothing of Node's.
import { groupBy } from '../../core/group.ts';

/** Keeps each value of a header that is given twice. Returns undefined if a line is not a name, a colon and a value. */
export function parseHeaderLines(lines: readonly string[]): Record<string, string[]> | undefined {
  const matches = lines.map((line) => /^([\w!#$%&'*+.^`|~-]+):(.*)$/.exec(line.trim()));
  if (!matches.every((match) => match !== null)) return undefined;
  const byName = groupBy(matches, ([, name = '']) => name);
  return Object.fromEntries([...byName].map(([name, group]) => [name, group.map(([, , value = '']) => value)]));
}
