// Proofs that one rule holds wherever another does. Each may say no when the answer is yes, and never the reverse.
import { globMatches } from '../../core/glob.ts';
import { fold } from '../http/path-variants.ts';
import { hostMatches } from '../net/host.ts';
import { restricts } from '../policy/candidates.ts';
import { foldText } from '../policy/fold-text.ts';
import { hasWildcard, pathMatches } from '../policy/match.ts';
import type { Condition, Matcher, PathPattern, Rule } from '../policy/model.ts';
import { holdsUnder } from '../policy/taint.ts';
import { canonical } from './canonical.ts';

export function covers(wide: Rule, narrow: Rule): boolean {
  return (
    (wide.expiresAt ?? Infinity) >= (narrow.expiresAt ?? Infinity) &&
    holdsUnder(wide, narrow.whenTainted) &&
    coversUrl(wide, narrow) &&
    coversOperations(wide, narrow) &&
    wide.conditions.every((wanted) => narrow.conditions.some((given) => implies(given, wanted)))
  );
}

/** Compares methods and URLs, in every spelling of a path that makes `narrow` a candidate. */
export function coversUrl(wide: Rule, narrow: Rule): boolean {
  const [outer, inner] = [wide.pattern, narrow.pattern];
  if (outer.scheme !== inner.scheme || outer.port !== inner.port || !hostMatches(outer.host, inner.host)) return false;
  if (outer.methods && !inner.methods?.every((method) => outer.methods?.includes(method))) return false;
  // A rule opens a database only under that very name.
  if (wide.verdict === 'ask' && outer.scheme === 'postgres' && !within([outer.path], inner.path)) return false;
  if (wide.verdict === 'allow')
    return within([outer.path], inner.path) && inner.pathVariants.every((path) => within(outer.pathVariants, path));
  // A wildcard may stand for a segment that folding removes, so only a path without one can be compared folded.
  const isCaught = (path: PathPattern): boolean =>
    within(outer.pathVariants, path) ||
    (!path.segments.some(hasWildcard) &&
      within(outer.folded, { subtree: path.subtree, segments: fold(path.segments) }));
  const isExact = !restricts(narrow);
  return inner.pathVariants.every(isCaught) && (isExact || inner.folded.every((path) => within(outer.folded, path)));
}

export function matcherImplies(given: Matcher, wanted: Matcher): boolean {
  const among = (part: 'oneOf' | 'globs'): boolean => (given[part] ?? []).every((each) => wanted[part]?.includes(each));
  const isListed = ({ oneOf, globs }: Matcher): boolean => (oneOf ?? globs) !== undefined;
  return (
    (!isListed(wanted) || (isListed(given) && among('oneOf') && among('globs'))) &&
    (given.min ?? -Infinity) >= (wanted.min ?? -Infinity) &&
    (given.max ?? Infinity) <= (wanted.max ?? Infinity) &&
    (!wanted.not || canonical(given.not) === canonical(wanted.not))
  );
}

function implies(given: Condition, wanted: Condition): boolean {
  return (
    given.part === wanted.part &&
    given.name === wanted.name &&
    (given.presence === wanted.presence || (given.presence === 'required' && wanted.presence === 'optional')) &&
    matcherImplies(given.matcher, wanted.matcher)
  );
}

/** A glob is matched as text: only a star of the wider one can take a star of the narrower. */
function coversOperations({ operations: outer }: Rule, { operations: inner }: Rule): boolean {
  if (!outer) return true;
  const isCovered = (glob: string): boolean =>
    outer.globs.some((each) => globMatches(each, glob) && globMatches(foldText(each), foldText(glob)));
  return outer.protocol === inner?.protocol && inner.globs.every(isCovered);
}

function within(outers: readonly PathPattern[], inner: PathPattern): boolean {
  return outers.some(
    (outer) =>
      (outer.subtree || !inner.subtree) &&
      (outer.ignoresCase || !inner.ignoresCase || !/[a-z]/.test(outer.segments.join())) &&
      pathMatches(outer, inner.segments),
  );
}
