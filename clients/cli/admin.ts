// The command line's one path to secrets, policies, guardrails and approvals.
import type { AdminService } from '../../broker/admin/service.ts';
import type { ConsentService } from '../../broker/consent/service.ts';
import type { Paging } from '../../broker/secrets/subjects.ts';
import type { Actor } from '../../core/actor.ts';
import { paginate } from '../sdk/pages.ts';
import { type Method, queryOf } from '../sdk/transport.ts';
import { runningDaemon } from './calls.ts';
import { asHostOwner } from './local-store.ts';

const PAGE = 1000;

type DirectCall<Result> = (admin: AdminService, actor: Actor) => Promise<Result>;

/**
 * Sends `request` to the daemon that OUTKEY_URL names or that runs on this host. If there is none, `direct` makes the
 * call that the request's route would make. That needs no root, and starts no daemon.
 */
export async function callAdmin<Result>(
  request: { method: Method; path: string; json?: object | undefined },
  direct: DirectCall<Result>,
): Promise<Result> {
  const daemon = await runningDaemon();
  return daemon ? daemon.call<Result>(request.method, request.path, { json: request.json }) : callAdminDirectly(direct);
}

/** Yields a listing's pages, each fetched as `callAdmin` would. */
export function adminPages<Selection extends object, Page extends { next: string | null }>(
  path: string,
  selection: Selection,
  direct: (admin: AdminService, actor: Actor, query: Selection & Paging) => Promise<Page>,
): AsyncGenerator<Page, void> {
  return paginate((after) => {
    const query = { ...selection, after, limit: PAGE };
    return callAdmin({ method: 'GET', path: `${path}?${queryOf(query)}` }, (admin, actor) =>
      direct(admin, actor, query),
    );
  });
}

/** Like `callAdmin`, for a consent. */
export async function callConsents<Result>(
  request: { method: Method; path: string; json?: object | undefined },
  direct: (consents: ConsentService, actor: Actor) => Promise<Result>,
): Promise<Result> {
  const daemon = await runningDaemon();
  if (daemon) return daemon.call<Result>(request.method, request.path, { json: request.json });
  const { ConsentService } = await import('../../broker/consent/service.ts');
  return asHostOwner((authority, actor) => direct(new ConsentService(authority), actor));
}

export function callAdminDirectly<Result>(direct: DirectCall<Result>): Promise<Result> {
  return asHostOwner(async (authority, actor) => {
    const { AdminService } = await import('../../broker/admin/service.ts');
    return direct(new AdminService(authority), actor);
  });
}
