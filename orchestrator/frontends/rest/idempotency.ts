// A call that is sent again with the same Idempotency-Key gets the first one's reply, and does nothing more.
import { hash } from 'node:crypto';
import type { FastifyRequest } from 'fastify';
import { invalidInput, OutkeyError } from '../../../core/errors.ts';
import { REPEAT_WINDOW_MS } from '../../sandbox/repeats.ts';
import type { AccessStore } from '../../store/access.ts';
import type { Api } from '../http/api.ts';

function hasIdempotencyKey({ headers }: FastifyRequest): boolean {
  return headers['idempotency-key'] !== undefined;
}

/** Identifies a call across its repeats, also where a daemon died before it had kept the reply. */
export function digestOfCall(request: FastifyRequest): string | undefined {
  if (!hasIdempotencyKey(request)) return undefined;
  const { key, fingerprint } = identify(request);
  return hash('sha256', key + fingerprint);
}

function identify({ actor, url, body, headers }: FastifyRequest): { key: string; fingerprint: string } {
  return {
    key: hash('sha256', JSON.stringify([actor.tenant, actor.name, headers['idempotency-key']])),
    fingerprint: hash('sha256', JSON.stringify([url, body])),
  };
}

/** Takes a lock that holds across a fleet, and gives the way to release it. */
export type FleetLock = (tenant: string, name: string) => Promise<() => Promise<void>>;

export function rememberReplies(
  api: Api,
  replies: Pick<AccessStore, 'reply' | 'addReply'>,
  fleetLock: FleetLock | undefined,
): void {
  const underWay = new Map<string, Promise<void>>();
  const firsts = new WeakMap<FastifyRequest, { key: string; fingerprint: string; finish(): void }>();

  api.addHook('preHandler', async (request, reply) => {
    const { actor, headers, routeOptions } = request;
    if (!hasIdempotencyKey(request) || routeOptions.url === undefined) return undefined;
    const { idempotent } = routeOptions.config;
    if (!idempotent) throw invalidInput('This route takes no Idempotency-Key.', 'Leave the header out.');
    if (!/^[!-~]{1,255}$/.test(String(headers['idempotency-key'])))
      throw invalidInput('The Idempotency-Key is not 1 to 255 visible ASCII characters.', 'Use a UUID.');
    const { key, fingerprint } = identify(request);

    while (underWay.has(key)) await underWay.get(key);
    let unlock: (() => Promise<void>) | undefined;
    const over = new Promise<void>((resolve) => firsts.set(request, { key, fingerprint, finish: resolve }));
    // A lock that stays taken runs out by itself.
    underWay.set(
      key,
      over.then(() => unlock?.().catch(() => {})).then(() => void underWay.delete(key)),
    );
    if (idempotent === 'any node') unlock = await fleetLock?.(actor.tenant, `call ${key}`);
    const earlier = await replies.reply(key);
    if (!earlier) return undefined;
    firsts.get(request)?.finish();
    firsts.delete(request);
    if (earlier.fingerprint !== fingerprint)
      throw new OutkeyError(
        'conflict',
        'This Idempotency-Key was used for another call.',
        'Use a new key for each call.',
      );
    return reply.code(earlier.status).header('idempotent-replayed', 'true').type('application/json').send(earlier.body);
  });

  api.addHook('onSend', async (request, { statusCode: status }, body) => {
    const first = firsts.get(request);
    if (!first) return;
    firsts.delete(request);
    const { key, fingerprint } = first;
    const record = {
      key,
      fingerprint,
      tenant: request.actor.tenant,
      status,
      body: String(body),
      expiresAt: new Date(Date.now() + REPEAT_WINDOW_MS).toISOString(),
    };
    // A call that failed may be tried again.
    if (status < 300)
      await replies
        .addReply(record)
        .catch((error: unknown) => request.log.error({ err: error }, 'a reply was not kept'));
    first.finish();
  });
}
