// Decides whether a private build may pull an image. The daemon fetches it, so no broker sees those requests.
import { DEFAULT_PORTS, type Target } from '../../broker/http/message.ts';
import { authorityOf, parseAuthority } from '../../broker/net/host.ts';
import { applyOverrides } from '../../broker/policy/layers.ts';
import { matchesAllButPath } from '../../broker/policy/match.ts';
import type { Policy, Rule } from '../../broker/policy/model.ts';
import { passthroughFor } from '../../broker/policy/passthrough.ts';
import { holdsUnder } from '../../broker/policy/taint.ts';
import { OutkeyError } from '../../core/errors.ts';
import type { SandboxRecord } from '../store/schema.ts';
import type { CheckHost } from '../templates/oci/guarded-proxy.ts';
import { registryHostOf, type Source } from '../templates/oci/source.ts';
import type { PolicyText, SandboxPolicies } from './policies.ts';
import { NO_TAINTS } from './taints.ts';

/** Gives a policy as it would hold for a new sandbox of the tenant, under the guardrails and any revocation. */
export async function policyInForce(policies: SandboxPolicies, tenant: string, source: PolicyText): Promise<Policy> {
  // The build's sandbox does not exist yet, and these fields are all that decide its policy.
  const origin = { id: '', tenant, ancestors: '[]', narrowing: '[]', subject: null, taints: NO_TAINTS, holdsWrites: 0 };
  const record = { ...origin, policyName: source.file, policyText: source.text } as SandboxRecord;
  return applyOverrides(await policies.own({ record }), await policies.overrides({ record }));
}

/** Gives the check of each host that a pull reaches. If the image's name has a refused host, it throws at once. */
export function checkPull(policy: Policy, source: Source): CheckHost {
  const { host: named, port = DEFAULT_PORTS.https } = parseAuthority(registryHostOf(source) ?? '') ?? {};
  if (named !== undefined) requireHost(policy, named, port);
  return (host, its) => requireHost(policy, host, its);
}

/** Throws unless a sandbox under the policy could send this host all that a pull does. */
function requireHost(policy: Policy, host: string, port: number): void {
  const target: Target = { method: 'GET', scheme: 'https', host, port, path: '/' };
  if (passthroughFor(policy, 'tls', host, port)) return;
  if (policy.revoked !== undefined)
    throw new OutkeyError('permission_denied', `Access was revoked: ${policy.revoked}`, 'Ask an admin to restore it.');
  const refusing = [{ ...policy, kind: 'policy', isCeiling: true }, ...policy.layers].find(({ rules, isCeiling }) => {
    const concerned = rules.filter((rule) => matchesAllButPath(rule.pattern, target) && holdsUnder(rule));
    // No sandbox exists yet that a pull could taint.
    return (
      concerned.some(({ verdict, taints }) => verdict !== 'allow' || taints.length > 0) ||
      (isCeiling && !concerned.some(coversHost))
    );
  });
  if (!refusing) return;
  const fix = `An admin must allow "GET https://${authorityOf(target)}/**" there, with no deny, ask or taint on a GET of that host.`;
  const message = `A pull from ${authorityOf(target)} is not allowed by the ${refusing.kind} "${refusing.name}".`;
  throw new OutkeyError('permission_denied', message, fix);
}

/** Nothing reads a pull's requests, so a rule for only some of them could not be enforced. */
function coversHost({ pattern: { path }, conditions, operations }: Rule): boolean {
  return path.subtree && path.segments.length === 0 && conditions.length === 0 && !operations;
}
