// Wildcards within one name, as Go's filepath.Match has them. A regular expression could take exponential time.
import { invalidInput } from '../../core/errors.ts';

const TOKEN = /\[\^?(?:\\.|[^\\\]])+\]|\\?./gsu;
const RANGE = /\\?(.)(?:-\\?(.))?/gsu;

type Token = '*' | ((character: string) => boolean);

export function hasWildcard(pattern: string): boolean {
  return /[*?[]/.test(pattern);
}

/** A range such as `[z-a]` matches nothing. */
export function hasReversedRange(pattern: string): boolean {
  return [...pattern.matchAll(TOKEN)].some(
    ([text]) => text.startsWith('[') && rangesOf(text).some(([low, high]) => low > high),
  );
}

export function nameMatcher(pattern: string): (name: string) => boolean {
  const tokens = Array.from(pattern.matchAll(TOKEN), ([text]) => tokenOf(text, pattern));
  return (name) => {
    const characters = Array.from(name);
    let next = 0;
    // Only the latest star ever needs to take more.
    let star: { next: number; end: number } | undefined;
    for (let index = 0; index < characters.length;) {
      const token = tokens[next++];
      if (token === '*') star = { next, end: index };
      else if (token?.(characters[index] ?? '')) index++;
      else if (star) [next, index] = [star.next, ++star.end];
      else return false;
    }
    return tokens.slice(next).every((token) => token === '*');
  };
}

function tokenOf(text: string, pattern: string): Token {
  if (text === '*') return text;
  if (text === '?') return () => true;
  if (text === '[') throw invalidInput(`The pattern ${pattern} has a [ without its ].`, 'Write a plain [ as [[].');
  if (!text.startsWith('[')) {
    const literal = text.replace(/^\\(?=.)/s, '');
    return (character) => character === literal;
  }
  const isNegated = text.startsWith('[^');
  const ranges = rangesOf(text);
  return (character) => ranges.some(([low, high]) => character >= low && character <= high) !== isNegated;
}

function rangesOf(set: string): [low: string, high: string][] {
  const inside = set.slice(set.startsWith('[^') ? 2 : 1, -1);
  return Array.from(inside.matchAll(RANGE), ([, low = '', high = low]) => [low, high]);
}
