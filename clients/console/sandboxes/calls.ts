// How the pages name a sandbox, link to it, follow it and change it.
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { postOnce, route } from '../lib/api.ts';
import { plural } from '../lib/format.ts';
import { type Query, useQuery } from '../lib/hooks.ts';
import { type Params, withParams } from '../lib/place.ts';
import { shownTenant } from '../lib/tenant.ts';

export const REFRESH_MS = 2000;

/** The host's owner sees every tenant's sandboxes, so each call names the tenant. */
export type SandboxRef = Pick<SandboxView, 'id' | 'tenant'> & { name?: string | null };

export function nameOf({ id, name }: SandboxRef): string {
  return name ?? id;
}

export function countSandboxes(count: number): string {
  return plural(count, 'sandbox', 'sandboxes');
}

export function taskPage({ id, tenant }: SandboxRef, more: Params = {}): string {
  return withParams('/sandboxes', { task: id, tenant: tenant === shownTenant() ? '' : tenant, ...more });
}

export function useSandbox(sandbox: SandboxRef | undefined): Query<SandboxView> {
  return useQuery(sandbox && route`/v1/sandboxes/${sandbox.id}`, { everyMs: REFRESH_MS, tenant: sandbox?.tenant });
}

export function change<Result = void>(
  { id, tenant }: SandboxRef,
  action: 'pause' | 'resume' | 'branch' | 'checkpoints' | 'rollback',
  json: object = {},
): Promise<Result> {
  return postOnce(route`/v1/sandboxes/${id}/${action}`, { json, tenant });
}
