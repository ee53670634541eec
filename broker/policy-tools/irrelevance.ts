// Proofs that a rule which only one of two policies has makes no difference between them.
// Each also holds with any of the other proved rules added, so together they make the policies alike.
import { fold } from '../http/path-variants.ts';
import { hostMatches, hostsOverlap } from '../net/host.ts';
import { hasWildcard, pathsOverlap } from '../policy/match.ts';
import type { PathPattern, Rule } from '../policy/model.ts';
import { canonical } from './canonical.ts';
import { injectionKeyOf, type NormalizedRule, urlPatternOf } from './normalized-rules.ts';
import type { RuleSet } from './rule-set.ts';

export function isIrrelevant(rule: NormalizedRule, own: RuleSet, other: RuleSet): boolean {
  if (!isGuardedAlike(rule, other)) return false;
  if (other.covering(rule).some((wide) => absorbs(wide, rule))) return true;
  // A rule that waits for a taint also keeps its hosts from passing unread.
  if (rule.verdict === 'deny') return deniesNothing(rule, other) && !closesUnread(rule, other);
  return own.covering(rule).some((wide) => wide.verdict === 'deny' && absorbs(wide, rule));
}

/** Whether `narrow`, which `wide` covers, adds no approval, credential, permit, limit, taint, effect, field or WebSocket. */
export function addsNothing(wide: NormalizedRule, narrow: NormalizedRule): boolean {
  if (wide.verdict === 'deny') return true;
  return (
    (narrow.verdict === 'allow' || narrow.verdict === wide.verdict) &&
    (narrow.credentialKey === undefined || narrow.credentialKey === wide.credentialKey) &&
    narrow.permits.every((permit) => wide.permits.includes(permit)) &&
    narrow.limits.length === 0 &&
    addsNoMarks(wide, narrow) &&
    (wide.websocket || !narrow.websocket) &&
    !narrow.answers
  );
}

/** A taint, a recorded field and a write hold for other spellings of a path too, so only the same path is compared. */
function addsNoMarks(wide: NormalizedRule, { pattern, taints, record, effect }: NormalizedRule): boolean {
  if (effect !== undefined && effect !== wide.effect) return false;
  if (taints.length + record.length === 0 && effect !== 'write') return true;
  return (
    urlPatternOf(pattern) === urlPatternOf(wide.pattern) &&
    taints.every((taint) => wide.taints.includes(taint)) &&
    record.every((field) => wide.record.includes(field))
  );
}

function absorbs(wide: NormalizedRule, narrow: NormalizedRule): boolean {
  const deniesOutright = wide.verdict === 'deny' && !wide.operations && wide.conditions.length === 0;
  return deniesOutright || (addsNothing(wide, narrow) && partsRead(wide) === partsRead(narrow));
}

/** Even a rule that never holds gets a request refused, if it reads a part that is unreadable. */
function partsRead({ operations, conditions }: Rule): string {
  // Git's own condition on the query is tried last, so any other may keep it from being read.
  if (operations?.protocol === 'git') return canonical({ git: conditions });
  const parts = conditions.map(({ part }) => part).filter((part) => part === 'query' || part === 'body');
  return canonical({ protocol: operations?.protocol, parts });
}

/** Even a dead rule with a credential has its host screened for foreign keys. */
function isGuardedAlike({ credential, pattern }: NormalizedRule, { policy }: RuleSet): boolean {
  if (!credential) return true;
  return policy.credentials.some(
    (each) =>
      each.hosts.some((host) => hostMatches(host, pattern.host)) && injectionKeyOf(each) === injectionKeyOf(credential),
  );
}

function closesUnread({ whenTainted, pattern }: NormalizedRule, { policy }: RuleSet): boolean {
  return whenTainted.length > 0 && policy.passthroughRules.some(({ host }) => hostsOverlap(pattern.host, host));
}

/** Allow rules must match every variant of a path. An ask rule needs only one, so it could apply to any path. */
function deniesNothing(denial: NormalizedRule, other: RuleSet): boolean {
  const { pathVariants, folded } = denial.pattern;
  const meets = (path: PathPattern): boolean =>
    pathVariants.some((each) => pathsOverlap(each, path)) ||
    folded.some((each) => pathsOverlap(each, foldedBound(path)));
  for (const { verdict, pattern } of other.beside(denial)) {
    if (verdict === 'ask' || (verdict === 'allow' && pattern.pathVariants.some(meets))) return false;
  }
  return true;
}

/** Matches the folded form of every path that `path` matches. From a wildcard on, segments may have shifted. */
function foldedBound({ segments, subtree }: PathPattern): PathPattern {
  const wildcard = segments.findIndex(hasWildcard);
  if (wildcard === -1) return { segments: fold(segments), subtree };
  return { segments: fold(segments.slice(0, wildcard)), subtree: true };
}
