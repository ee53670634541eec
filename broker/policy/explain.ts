// Decisions as people read them, for `policy explain` and `policy test`.
import { candidateRulesFor, decide } from './decide.ts';
import { HELD_WRITE } from './decision.ts';
import type { Effect } from './effect.ts';
import type { Policy, PolicyTest, Request, Verdict } from './model.ts';
import { describeOperation } from './operations/operation.ts';
import { passthroughFor } from './passthrough.ts';
import { withTaints } from './taint.ts';

export interface Explanation {
  readonly verdict: Verdict;
  readonly rule: string | null;
  readonly credential: string | null;
  readonly secret: string | null;
  readonly line: number | null;
  readonly reason: string | null;
  /** The preset, grant or layer that the rule comes from. */
  readonly from?: string | undefined;
  readonly operations?: readonly string[];
  readonly limits?: readonly string[];
  /** The taints that the request gives its sandbox. */
  readonly taints?: readonly string[];
  /** What would become of the request under taints that the sandbox does not have. */
  readonly whenTainted?: readonly TaintedOutcome[];
  readonly effect?: Effect;
  readonly fields?: Readonly<Record<string, string>>;
}

interface TaintedOutcome extends Pick<Explanation, 'verdict' | 'rule'> {
  readonly taints: readonly string[];
}

export interface TestFailure {
  readonly test: PolicyTest;
  readonly found: Explanation;
}

/** A request can have any number of candidate rules, and each of these costs a decision. */
const MAX_TAINTED_OUTCOMES = 16;

export function explain(policy: Policy, request: Request): Explanation {
  const now = explainOnce(policy, request);
  const waiting = candidateRulesFor(policy, request)
    .candidates.flat()
    .map(({ whenTainted }) => whenTainted);
  const sets = [
    ...new Map(
      waiting.filter((taints) => taints.length > 0).map((taints) => [taints.toSorted().join(), taints]),
    ).values(),
  ];
  const whenTainted = sets.slice(0, MAX_TAINTED_OUTCOMES).flatMap((taints) => {
    const { verdict, rule } = explainOnce(withTaints(policy, taints), request);
    return verdict === now.verdict ? [] : { taints, verdict, rule };
  });
  return whenTainted.length > 0 ? { ...now, whenTainted } : now;
}

function explainOnce(policy: Policy, request: Request): Explanation {
  const { scheme, host, port } = request;
  const unread =
    passthroughFor(policy, 'tcp', host, port) ??
    (scheme === 'https' ? passthroughFor(policy, 'tls', host, port) : undefined);
  if (unread) return { verdict: 'allow', rule: unread.label, credential: null, secret: null, line: null, reason: null };
  const decision = decide(policy, request);
  const { verdict, rule, layer, operations, fields } = decision;
  const { credential, limits = [], taints = [], effect, isHeldWrite } = decision.verdict === 'deny' ? {} : decision;
  return {
    verdict,
    rule: rule?.label ?? null,
    credential: credential?.name ?? null,
    secret: credential?.secret ?? null,
    line: rule?.line ?? null,
    reason: decision.verdict === 'deny' ? decision.reason : (isHeldWrite ?? null) && HELD_WRITE,
    from: layer?.kind ?? rule?.from,
    ...(operations.length > 0 && { operations: operations.map(describeOperation) }),
    ...(limits.length > 0 && { limits: limits.map(({ label }) => label) }),
    ...(taints.length > 0 && { taints }),
    ...(effect && { effect }),
    ...(fields && { fields }),
  };
}

export function failingTests(policy: Policy): TestFailure[] {
  return policy.tests.flatMap((test) => {
    const tainted = withTaints(policy, test.whenTainted);
    const found = test.requests.map((request) => explainOnce(tainted, request)).find((result) => !meets(test, result));
    return found ? { test, found } : [];
  });
}

function meets(test: PolicyTest, { verdict, credential, taints = [] }: Explanation): boolean {
  return (
    verdict === test.verdict &&
    (test.credential === undefined || test.credential === credential) &&
    (test.taints === undefined || test.taints.toSorted().join() === taints.toSorted().join())
  );
}
