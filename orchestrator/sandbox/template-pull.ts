// Decides whether a private build may pull an image. The daemon fetches it, so no broker sees those requests.
import type { Target } from '../../broker/http/message.ts';
import { authorityOf, DEFAULT_PORTS, parseAuthority } from '../../broker/net/host.ts';
import { applyOverrides } from '../../broker/policy/layers.ts';
import { matchesAllButPath } from '../../broker/policy/match.ts';
import type { Policy, Rule } from '../../broker/policy/model.ts';
import { passthroughFor } from '../../broker/policy/passthrough.ts';
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import type { SandboxRecord } from '../store/schema.ts';
import { registryHostOf, type Source } from '../templates/oci/source.ts';
import type { PolicyText, SandboxPolicies } from './policies.ts';

/** Gives a policy as it would hold for a new sandbox of the tenant, under the guardrails and any revocation. */
export async function policyInForce(policies: SandboxPolicies, tenant: string, source: PolicyText): Promise<Policy> {
  // The build's sandbox does not exist yet, and these fields are all that decide its policy.
  const origin = { id: '', tenant, ancestors: '[]', narrowing: '[]', subject: null };
  const record = { ...origin, policyName: source.file, policyText: source.text } as SandboxRecord;
  return applyOverrides(await policies.own({ record }), await policies.overrides({ record }));
}

/** Throws unless a sandbox under the policy could send the image's registry all that a pull does. */
export function requirePull(policy: Policy, source: Source): void {
  const { host, port = DEFAULT_PORTS.https } = parseAuthority(registryHostOf(source) ?? '') ?? {};
  if (host === undefined)
    throw invalidInput("The image's name has no host for the policy to judge.", 'Write it as HOST/NAME:TAG.');
  const target: Target = { method: 'GET', scheme: 'https', host, port, path: '/' };
  if (passthroughFor(policy, 'tls', host, port)) return;
  if (policy.revoked !== undefined)
    throw new OutkeyError('permission_denied', `Access was revoked: ${policy.revoked}`, 'Ask an admin to restore it.');
  const refusing = [{ ...policy, kind: 'policy', isCeiling: true }, ...policy.layers].find(({ rules, isCeiling }) => {
    const concerned = rules.filter(({ pattern }) => matchesAllButPath(pattern, target));
    return concerned.some(({ verdict }) => verdict !== 'allow') || (isCeiling && !concerned.some(coversHost));
  });
  if (!refusing) return;
  const fix = `An admin must allow "GET https://${authorityOf(target)}/**" there, with no deny or ask rule on a GET of that host.`;
  const message = `A pull from ${authorityOf(target)} is not allowed by the ${refusing.kind} "${refusing.name}".`;
  throw new OutkeyError('permission_denied', message, fix);
}

/** Nothing reads a pull's requests, so a rule for only some of them could not be enforced. */
function coversHost({ pattern: { path }, conditions, operations }: Rule): boolean {
  return path.subtree && path.segments.length === 0 && conditions.length === 0 && !operations;
}
