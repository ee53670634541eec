// The policy work whose cost depends on the policy's author. A daemon runs it in another process.
import { invalidPolicy } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import { describeInForce, ruleViewsOf } from '../../policy-tools/in-force.ts';
import { suggest } from '../../policy-tools/suggestion.ts';
import { describePolicy } from '../../policy/describe.ts';
import { explain, failingTests } from '../../policy/explain.ts';
import { compileGrant } from '../../policy/grants.ts';
import { layerOf } from '../../policy/layers.ts';
import type { Grant, Policy, PolicyLayer } from '../../policy/model.ts';
import { newKeysOf } from '../../policy/new-keys.ts';
import { packPart } from '../../policy/pack.ts';
import { parsePolicy } from '../../policy/parse.ts';

const MAX_COMPILED_MIB = { policy: 128, guardrails: 128, narrowing: 8 };
const MAX_NARROWING_LIMITS = 100;

export interface Compilation {
  readonly kind: 'policy' | PolicyLayer['kind'];
  readonly text: string;
  /** The name that errors give the text. It also names a policy that has no `name`. */
  readonly file: string;
  /** Only new input is held to the caps, so that what is stored goes on loading. `tested` also runs its own tests. */
  readonly check: 'none' | 'caps' | 'tested';
}

export function compile({ kind, text, file, check }: Compilation): { part: Policy | PolicyLayer; newKeys: string[] } {
  const policy = parsePolicy(text, file, kind);
  const part = kind === 'policy' ? policy : layerOf(kind, policy, file);
  if (check === 'none') return { part, newKeys: [] };
  checkCaps(kind, part, file);
  const [failure] = check === 'tested' ? failingTests(policy) : [];
  if (!failure) return { part, newKeys: newKeysOf(text) };
  const complaint =
    kind === 'guardrails' ? 'The guardrails fail this test of their own.' : `The ${kind} fails this test of its own.`;
  throw invalidPolicy(
    `${file}:${failure.test.line}: ${complaint}`,
    `See why with \`outkey policy test${kind === 'policy' ? '' : ' --as-guardrails'}\`.`,
  );
}

/** Each query takes a policy and one argument. Long answers are JSON as bytes, which the daemon passes on unparsed. */
export const QUERIES = {
  checkGrant: (policy: Policy, grant: Grant): void => void compileGrant(policy, grant),

  explain,
  suggest,
  describe: (policy: Policy): Buffer => Buffer.from(JSON.stringify(describePolicy(policy))),

  view: ({ name, hash, rules }: Policy, text: string): Buffer =>
    Buffer.from(JSON.stringify({ name, hash, text, rules: ruleViewsOf(rules) })),
  inForce: (policy: Policy, text: string): Buffer => Buffer.from(JSON.stringify(describeInForce({ ...policy, text }))),
};

function checkCaps(kind: Compilation['kind'], part: Policy | PolicyLayer, file: string): void {
  const counters = new Set(part.rules.flatMap(({ limits }) => limits.map(({ key, count }) => `${count} ${key}`)));
  if (kind === 'narrowing' && counters.size > MAX_NARROWING_LIMITS) {
    throw invalidPolicy(
      `${file}: A narrowing can have ${MAX_NARROWING_LIMITS} rates and budgets, and this one has ${counters.size}.`,
      'Put one limit on a wider rule, or have an admin put them in the policy.',
    );
  }
  if (packPart(part).rawBytes > MAX_COMPILED_MIB[kind] * MIB) {
    throw invalidPolicy(
      `${file}: The rules take more than ${MAX_COMPILED_MIB[kind]} MiB once they are compiled.`,
      'Use fewer rules, or wildcards in place of long lists.',
    );
  }
}
