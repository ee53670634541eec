import { globMatches, globsOverlap } from '../../core/glob.ts';
import type { Target } from '../http/message.ts';
import { hostMatches, hostsOverlap } from '../net/host.ts';
import type { PathPattern, Pattern } from './model.ts';

/** Stands for `*` in a compiled path. It is not a byte, so no decoding can produce it. */
export const WILDCARD = '\u2217';

export function hasWildcard(segment: string): boolean {
  return segment.includes(WILDCARD);
}

export function matchesAllButPath(pattern: Pattern, target: Target): boolean {
  return (
    pattern.port === target.port &&
    pattern.scheme === target.scheme &&
    (pattern.methods?.includes(target.method) ?? true) &&
    hostMatches(pattern.host, target.host)
  );
}

/** `segments` may be a pattern's: then every path that they match must match. */
export function pathMatches(pattern: PathPattern, segments: readonly string[]): boolean {
  const extra = segments.length - pattern.segments.length;
  if (extra < 0 || (extra > 0 && !pattern.subtree)) return false;
  return pattern.segments.every((wanted, index) => segmentMatches(wanted, caseFor(pattern, segments[index] ?? '')));
}

/** Whether some request matches both. */
export function patternsOverlap(a: Pattern, b: Pattern): boolean {
  return (
    a.port === b.port &&
    a.scheme === b.scheme &&
    pathsOverlap(a.path, b.path) &&
    (a.methods?.some((method) => b.methods?.includes(method) ?? true) ?? true) &&
    hostsOverlap(a.host, b.host)
  );
}

export function pathsOverlap(a: PathPattern, b: PathPattern): boolean {
  if (a.segments.length > b.segments.length) return pathsOverlap(b, a);
  if (a.segments.length < b.segments.length && !a.subtree) return false;
  return a.segments.every((segment, index) => {
    const [left, right] = [caseFor(b, segment), caseFor(a, b.segments[index] ?? '')];
    return left === '' || right === '' ? left === right : globsOverlap(left, right, WILDCARD);
  });
}

/** A path holds one byte a character, so only ASCII has a case. */
export function lowerAscii(text: string): string {
  return /[A-Z]/.test(text) ? text.replace(/[A-Z]+/g, (run) => run.toLowerCase()) : text;
}

function caseFor({ ignoresCase }: PathPattern, segment: string): string {
  return ignoresCase ? lowerAscii(segment) : segment;
}

/** No wildcard matches an empty segment. */
function segmentMatches(wanted: string, segment: string): boolean {
  return wanted === segment || (segment !== '' && hasWildcard(wanted) && globMatches(wanted, segment, WILDCARD));
}
