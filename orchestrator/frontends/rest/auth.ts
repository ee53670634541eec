// API authentication: finds out who makes a call, and whether they may, before its body is read.
import type { ServerResponse } from 'node:http';
import type { FastifyRequest } from 'fastify';
import type { Tenants } from '../../../broker/store/tenants.ts';
import type { Actor } from '../../../core/actor.ts';
import { DatabaseDown } from '../../../core/errors.ts';
import { DEFAULT_TENANT } from '../../../core/home.ts';
import { checkTenantName, TENANT_HEADER } from '../../../core/tenant.ts';
import { requireMappedTenant } from '../../auth/people.ts';
import { requireRole } from '../../auth/roles.ts';
import type { ApiTokens } from '../../auth/tokens.ts';
import type { Peers } from '../../fleet/peers/peers.ts';
import type { TenantService } from '../../teams/tenants.ts';
import { consoleActor } from '../console/listener.ts';
import type { Api } from '../http/api.ts';
import { endWithToken } from '../http/token-watch.ts';

const RECHECK_MS = 1000;

/** `peers` are a fleet's other nodes, which vouch for the callers of the requests that they pass on. */
export function guardRoutes(
  api: Api,
  { tokens, tenants, tenantStore }: { tokens: ApiTokens; tenants: TenantService; tenantStore: Tenants },
  peers: Pick<Peers, 'relayOf'> | undefined,
): void {
  // Only a connection that is known to be the Unix socket's is trusted.
  const local = new WeakSet<object>();
  api.server.on('connection', (socket) => local.add(socket));
  const actors = new WeakMap<object, Actor>();

  api.decorateRequest('actor', {
    getter() {
      return actors.get(this.raw) as Actor;
    },
  });
  // A route that forgets to say keeps the daemon from starting.
  api.addHook('onRoute', ({ method, url, config }) => {
    if (!config?.callers) throw new Error(`Nothing says who may call ${String(method)} ${url}.`);
  });
  api.addHook('onRequest', async (request, reply) => {
    const { raw, routeOptions, headers } = request;
    const { callers = 'host', createsTenant } = routeOptions.config;
    const relayed = peers?.relayOf(raw)?.actor;
    const vouched = consoleActor(raw) ?? (relayed && relayedActor(relayed));
    const known = vouched ?? (local.has(raw.socket) ? hostOwner(request) : undefined);
    if (!known && callers === 'anyone') return;

    const actor = known ?? (await tokens.authenticate(headers.authorization));
    if (actor.kind === 'person' && !relayed) await holdToTenant(reply.raw, tenantStore, actor);
    requireRole(actor, callers);
    // A relayed caller is in its tenant already.
    const named = callers === 'anyone' || relayed ? undefined : headers[TENANT_HEADER];
    // A removed tenant's log and usage can still be read.
    const leeway = { evenIfRemoved: request.method === 'GET', mayBeNew: createsTenant };
    actors.set(raw, named === undefined ? actor : await tenants.enter(actor, checkTenantName(String(named)), leeway));
    // The node that passed a call on watches its token.
    if (!known) endWithToken(reply.raw, tokens, actor);
  });
}

/** Refuses a person whose tenant is suspended or removed, and breaks off their reply if that happens later. */
async function holdToTenant(response: ServerResponse, tenants: Tenants, { tenant }: Actor): Promise<void> {
  await requireMappedTenant(tenants, tenant);
  await tenants.requireActive(tenant);
  if (response.destroyed) return;
  // While the database is down, no tenant can be suspended.
  const cutOff = (error: unknown): unknown => error instanceof DatabaseDown || response.destroy();
  const timer = setInterval(() => void tenants.requireActive(tenant).catch(cutOff), RECHECK_MS);
  response.once('close', () => clearInterval(timer));
}

/** A node of the first release states no kind. Its owner cannot be told from its internal calls, so neither counts as the owner. */
function relayedActor(stated: Actor): Actor {
  if (stated.token) return { ...stated, kind: 'token' };
  return { ...stated, kind: stated.kind === 'owner' || stated.kind === 'person' ? stated.kind : 'system' };
}

/** Whoever can open the socket owns the data directory, so their word on who they are is as good as any. */
function hostOwner({ headers }: FastifyRequest): Actor {
  const claimed = String(headers['x-outkey-actor']);
  const name = /^local:[\w.@:-]{1,64}$/.test(claimed) ? claimed : 'local';
  return { kind: 'owner', tenant: DEFAULT_TENANT, role: 'admin', name };
}
