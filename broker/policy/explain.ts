// Decisions as people read them, for `policy explain` and `policy test`.
import { decide } from './decide.ts';
import type { Policy, PolicyTest, Target, Verdict } from './model.ts';
import { opaqueFor } from './opaque.ts';

export interface Explanation {
  readonly verdict: Verdict;
  readonly rule: string | null;
  readonly credential: string | null;
  readonly secret: string | null;
  readonly line: number | null;
  readonly reason: string | null;
}

export interface TestFailure {
  readonly test: PolicyTest;
  readonly found: Explanation;
}

export function explain(policy: Policy, target: Target): Explanation {
  const { scheme, host, port } = target;
  const unread =
    opaqueFor(policy, 'tcp', host, port) ?? (scheme === 'https' ? opaqueFor(policy, 'tls', host, port) : undefined);
  if (unread) return { verdict: 'allow', rule: unread.label, credential: null, secret: null, line: null, reason: null };
  const decision = decide(policy, target);
  const credential = decision.verdict === 'allow' ? decision.credential : undefined;
  return {
    verdict: decision.verdict,
    rule: decision.rule?.label ?? null,
    credential: credential?.name ?? null,
    secret: credential?.secret ?? null,
    line: decision.rule?.line ?? null,
    reason: decision.verdict === 'deny' ? decision.reason : null,
  };
}

export function failingTests(policy: Policy): TestFailure[] {
  return policy.tests.flatMap((test) => {
    const found = test.targets.map((target) => explain(policy, target)).find((result) => !meets(test, result));
    return found ? { test, found } : [];
  });
}

function meets(test: PolicyTest, { verdict, credential }: Explanation): boolean {
  return verdict === test.verdict && (test.credential === undefined || test.credential === credential);
}
