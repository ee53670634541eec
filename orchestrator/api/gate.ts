// Finds out who makes a call, and whether they may, before its body is read.
import type { ServerResponse } from 'node:http';
import type { FastifyRequest } from 'fastify';
import { DatabaseDown, OutkeyError } from '../../core/errors.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { consoleActor } from '../console/listener.ts';
import { type Actor, requireHostOwner } from '../sandbox/actor.ts';
import type { Services } from '../sandbox/services.ts';
import type { Api } from './http.ts';
import { ruleOf } from './routes.ts';
import { authenticate } from './tokens.ts';

const RECHECK_MS = 1000;

export function guardRoutes(api: Api, services: Services): void {
  // Only a connection that is known to be the socket's is trusted.
  const local = new WeakSet<object>();
  api.server.on('connection', (socket) => local.add(socket));
  const actors = new WeakMap<object, Actor>();

  api.decorateRequest('actor', {
    getter() {
      return actors.get(this.raw) as Actor;
    },
  });
  api.addHook('onRoute', ({ method, url }) => void ruleOf(method, url));
  api.addHook('onRequest', async (request, reply) => {
    const { raw, method, routeOptions, headers } = request;
    const who = ruleOf(method, routeOptions.url ?? '').who;
    const vouched = consoleActor(raw) ?? services.fleet?.peers.relayOf(raw)?.actor;
    const known = vouched ?? (local.has(raw.socket) ? hostOwner(request) : undefined);
    if (known) actors.set(raw, known);
    if (known || who === 'anyone') return;

    const actor = await authenticate(services, headers.authorization);
    if (who === 'host') requireHostOwner(actor, 'call this route');
    else if (actor.role !== 'admin' && !who.includes(actor.role)) {
      throw new OutkeyError(
        'permission_denied',
        `The role ${actor.role} may not call this route.`,
        `Use a token for: ${['admin', ...who].join(', ')}.`,
      );
    }
    actors.set(raw, actor);
    endWithToken(reply.raw, services, actor);
  });
}

/** Whoever can open the socket owns the home, so their word on who they are is as good as any. */
function hostOwner({ headers }: FastifyRequest): Actor {
  const claimed = String(headers['x-outkey-actor']);
  return { tenant: DEFAULT_TENANT, role: 'admin', name: /^local:[\w.@:-]{1,64}$/.test(claimed) ? claimed : 'local' };
}

/** A stream does not outlast its token. While the database is down nothing can be revoked, so only its time counts. */
export function endWithToken(response: ServerResponse, { access }: Services, { token }: Actor): void {
  const stands = (error: unknown): boolean =>
    error instanceof DatabaseDown && Date.parse(token?.expiresAt ?? '') > Date.now();
  const check = async (): Promise<unknown> => (await access.token(token?.id ?? '').catch(stands)) || response.destroy();
  if (response.destroyed) return;
  const timer = setInterval(check, RECHECK_MS);
  response.once('close', () => clearInterval(timer));
}
