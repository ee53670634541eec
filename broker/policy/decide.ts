import { hostMatches, urlOf } from './host.ts';
import { matchesAllButPath, pathMatches } from './match.ts';
import type { Credential, PathPattern, Permit, Policy, Rule, Target } from './model.ts';
import { fold, readingsOf, segmentsOf } from './readings.ts';

export type Decision = Allowed | Denied;

interface Allowed {
  readonly verdict: 'allow';
  readonly rule: Rule;
  readonly credential: Credential | undefined;
  readonly permits: readonly Permit[];
}

interface Denied {
  readonly verdict: 'deny';
  readonly rule: Rule | undefined;
  readonly error: 'denied_by_rule' | 'no_matching_rule' | 'ambiguous_path';
  readonly reason: string;
}

/** The only judge of a request: the proxy, `explain` and `test` all ask here. It has no effects. */
export function decide(policy: Policy, target: Target): Decision {
  const readings = readingsOf(target.path)?.map(segmentsOf);
  if (!readings) return ambiguous('Servers could read this path in too many ways.');
  const candidates = policy.rules.filter(({ pattern }) => matchesAllButPath(pattern, target));

  const denials = candidates.filter(({ verdict }) => verdict === 'deny');
  const folded = denials.length > 0 ? readings.map(fold) : [];
  const denial = denials.find(
    ({ pattern }) => matchesAny(pattern.readings, readings) || matchesAny(pattern.folded, folded),
  );
  if (denial) {
    const reason = denial.reason ?? 'A rule of the policy denies this request.';
    return { verdict: 'deny', rule: denial, error: 'denied_by_rule', reason };
  }

  const allows = candidates.filter(({ verdict }) => verdict === 'allow');
  const [exact = [], ...others] = readings;
  const matches = allows.filter(({ pattern }) => pathMatches(pattern.path, exact));
  const rule = matches.find(({ answers }) => answers) ?? matches.find(({ credential }) => credential) ?? matches[0];
  if (!rule) {
    const reason = `No rule of the policy "${policy.name}" allows ${target.method} ${urlOf(target)}. Ask its owner to add one.`;
    return { verdict: 'deny', rule: undefined, error: 'no_matching_rule', reason };
  }

  let permits = matches.flatMap((match) => match.permits);
  for (const reading of others) {
    const also = allows.filter(({ pattern }) => matchesAny(pattern.readings, [reading]));
    if (!also.some(({ credential }) => !rule.credential || credential === rule.credential)) {
      return ambiguous(`A server could read this path as /${reading.join('/')}, which the policy treats differently.`);
    }
    permits = permits.filter((permit) => also.some((match) => match.permits.includes(permit)));
  }
  // The reply to TRACE is the request itself.
  return { verdict: 'allow', rule, credential: target.method === 'TRACE' ? undefined : rule.credential, permits };
}

/** The credentials that some rule sends to `host`, whatever the method, port or path. */
export function credentialsFor(policy: Policy, host: string): Credential[] {
  return policy.credentials.filter(({ hosts }) => hosts.some((pattern) => hostMatches(pattern, host)));
}

function matchesAny(patterns: readonly PathPattern[], paths: readonly (readonly string[])[]): boolean {
  return patterns.some((pattern) => paths.some((path) => pathMatches(pattern, path)));
}

function ambiguous(cause: string): Denied {
  return { verdict: 'deny', rule: undefined, error: 'ambiguous_path', reason: `${cause} Send it in its plain form.` };
}
