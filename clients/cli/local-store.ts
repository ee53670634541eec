// For commands that open the data directory's store themselves, and so need neither root nor the daemon.
import type { Chains } from '../../broker/audit/sign/chains.ts';
import type { ActionResult, AdminAction } from '../../broker/audit/write/intent.ts';
import type { Authority } from '../../broker/authority.ts';
import type { Actor } from '../../core/actor.ts';
import { localActor, namedTenant } from '../sdk/actor.ts';
import { reportFailure } from './output.ts';
import { requireLocal } from './remote.ts';
import { ownTenant } from './tenant.ts';

export async function withLocalStore<Result>(
  work: (authority: Authority) => Promise<Result>,
  { evenIfRemoved = false } = {},
): Promise<Result> {
  requireLocal();
  const { withAuthority } = await import('../../broker/with-authority.ts');
  return withAuthority(async ({ authority }) => {
    await authority.tenants.require(ownTenant(), { evenIfRemoved });
    return work(authority);
  });
}

/** A removed tenant's records can still be read, exported and verified. */
export function withAuditChains<Result>(work: (chains: Chains) => Promise<Result>): Promise<Result> {
  return withLocalStore(({ auditService }) => work(auditService.chains), { evenIfRemoved: true });
}

/** Whoever can open the store owns the host. `work` writes its own audit records. */
export function asHostOwner<Result>(work: (authority: Authority, actor: Actor) => Promise<Result>): Promise<Result> {
  return withLocalStore((authority) => {
    authority.auditService.report = reportFailure;
    const scope = { tenant: ownTenant(), isTenantNamed: namedTenant() !== undefined };
    return work(authority, { kind: 'owner', ...scope, name: localActor(), role: 'admin' });
  });
}

/** Makes a change that has no route, with its intent in the audit log before it and its outcome after. */
export function administer<Result>(
  action: AdminAction,
  work: (authority: Authority) => Promise<Result>,
  describeResult?: (result: Result) => ActionResult,
): Promise<Result> {
  return asHostOwner(async (authority, actor) => {
    const { intentOf, perform } = await import('../../broker/audit/write/intent.ts');
    return perform(authority.auditService, intentOf(actor, action), () => work(authority), describeResult);
  });
}
