// What becomes of a request, in terms that mean the same in any policy.
import type { Decision } from '../policy/decision.ts';
import { writtenCredential, writtenLimit } from '../policy/describe.ts';
import type { Effect } from '../policy/effect.ts';
import { issuerUrlOf } from '../policy/mint-kinds.ts';
import type { Credential, Permit, Verdict } from '../policy/model.ts';
import { canonical } from './canonical.ts';

export interface PolicyOutcome {
  readonly verdict: Verdict;
  /** The secrets and their slots, with the keys of a credential. */
  readonly sends?: Readonly<Record<string, unknown>>;
  /** Where the secret itself goes, when a token is sent in its place. */
  readonly mintedAt?: string | undefined;
  /** The broker answers for a token endpoint, and nothing leaves. */
  readonly isAnswered?: true;
  readonly permits?: readonly Permit[];
  readonly limits?: readonly string[];
  readonly taints?: readonly string[];
  readonly effect?: Effect;
  /** The names of the fields that the audit entry keeps. */
  readonly record?: readonly string[];
}

/** Each test compares the outcomes before and after. What most needs a reviewer's eye comes first. */
const TESTS = {
  secret_sent: (old, next) => next.sends !== undefined && !isSame(old.sends, next.sends),
  opened: (old, next) => next.verdict !== 'deny' && (old.verdict === 'deny' || (!!old.isAnswered && !next.isAnswered)),
  no_longer_asks: (old, next) => old.verdict === 'ask' && next.verdict === 'allow',
  taint_dropped: (old, next) => bothPass(old, next) && hasMore(old.taints, next.taints),
  permits: (old, next) => bothPass(old, next) && !isSame(old.permits, next.permits),
  limits: (old, next) => bothPass(old, next) && !isSame(old.limits, next.limits),
  logging: (old, next) => bothPass(old, next) && (old.effect !== next.effect || !isSame(old.record, next.record)),
  taint_added: (old, next) => bothPass(old, next) && hasMore(next.taints, old.taints),
  now_asks: (old, next) => old.verdict === 'allow' && next.verdict === 'ask',
  closed: (old, next) => old.verdict !== 'deny' && (next.verdict === 'deny' || (!old.isAnswered && !!next.isAnswered)),
  secret_withheld: (old, next) => old.sends !== undefined && !isSame(old.sends, next.sends),
} satisfies Record<string, (old: PolicyOutcome, next: PolicyOutcome) => boolean>;

export type Difference = keyof typeof TESTS;

export function differences(old: PolicyOutcome, next: PolicyOutcome): Difference[] {
  return (Object.keys(TESTS) as Difference[]).filter((kind) => TESTS[kind](old, next));
}

export function outcomeOf(decision: Decision): PolicyOutcome {
  if (decision.verdict === 'deny') return { verdict: 'deny' };
  const { verdict, credential, permits, limits, rule, taints, effect, record } = decision;
  if (rule.answers) return { verdict, isAnswered: true };
  return {
    verdict,
    ...(credential && { sends: sendsOf(credential) }),
    ...(credential?.mint && { mintedAt: issuerUrlOf(credential.mint) }),
    ...(permits.length > 0 && { permits: [...new Set(permits)].sort() }),
    ...(limits.length > 0 && { limits: limits.map((limit) => `${limit.kind} ${writtenLimit(limit)}`).sort() }),
    ...(taints.length > 0 && { taints: taints.toSorted() }),
    ...(effect && { effect }),
    ...(record.length > 0 && { record: record.toSorted() }),
  };
}

function hasMore(own: readonly string[] = [], other: readonly string[] = []): boolean {
  return own.some((item) => !other.includes(item));
}

function sendsOf(credential: Credential): Record<string, unknown> {
  return writtenCredential({ ...credential, env: [], limits: [] });
}

function bothPass(old: PolicyOutcome, next: PolicyOutcome): boolean {
  return old.verdict !== 'deny' && next.verdict !== 'deny';
}

/** In a list of slots the first is also compared alone, since it is the one that is filled by default. */
function isSame(a: object | undefined, b: object | undefined): boolean {
  const spelt = (value: { inject?: unknown } | undefined): string =>
    canonical({ value, first: [value?.inject].flat()[0] });
  return spelt(a) === spelt(b);
}
