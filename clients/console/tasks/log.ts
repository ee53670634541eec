// What the audit log says of a task.
import type { Summary } from '../../../broker/audit/query/summary.ts';
import { type Query, useQuery } from '../lib/hooks.ts';
import { type Params, withParams } from '../lib/place.ts';
import { shownTenant } from '../lib/tenant.ts';
import type { SandboxRef } from '../sandboxes/calls.ts';

export const LOG_REFRESH_MS = 5000;

/** Gives the audit filters, which the API and the Audit page share, for a sandbox with or without its branches. */
export function scopeOf({ id, tenant }: SandboxRef, { withBranches }: { withBranches: boolean }): Params {
  return { sandbox: tenant === shownTenant() ? id : `${tenant}/${id}`, descendants: withBranches ? 'true' : '' };
}

export function useSummary({ tenant }: SandboxRef, scope: Params): Query<Summary> {
  return useQuery(withParams('/v1/audit/summary', scope), { everyMs: LOG_REFRESH_MS, tenant });
}
