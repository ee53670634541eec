// E2B's REST API. Older SDKs call the routes without /v2.
import { hash } from 'node:crypto';
import type { FastifyReply, FastifyRequest } from 'fastify';
import type { Actor } from '../../../core/actor.ts';
import { OutkeyError } from '../../../core/errors.ts';
import type { LockedSandbox } from '../../sandbox/locked.ts';
import type { Api } from '../http/api.ts';
import type { RequestRouter } from '../http/routing.ts';
import { sandboxParams } from '../rest/schemas.ts';
import type { E2bAuth } from './auth.ts';
import { LiveBuilds } from './builds/builds.ts';
import { buildRoutes, nameRoutes, uploadRoute } from './builds/routes.ts';
import { type E2bSandbox, type Entries, isPaused } from './entries.ts';
import {
  connect,
  createSandbox,
  deadlineIn,
  findSnapshot,
  fork,
  choicesIn,
  suspend,
  takeSnapshot,
} from './lifecycle.ts';
import { GuestMetrics } from './metrics.ts';
import { networkSchema, updateNetwork } from './network.ts';
import { matching, pageOf, sandboxView, snapshotView } from './views.ts';
import { connectBody, forkBody, listQuery, metricsQuery, newSandbox, type NewSandbox, params } from './schemas.ts';
import { pauseBody, snapshotBody, snapshotsQuery, timeoutBody } from './schemas.ts';

const ONE = '/sandboxes/:id';
const config = { onOwner: {} };

export interface E2bDeps {
  entries: Entries;
  auth: E2bAuth;
  /** Guests' ports are served under this name. */
  domain: string | undefined;
  /** In a fleet, this passes calls to the node that owns their sandbox, which checks their keys again. */
  router: RequestRouter | undefined;
}

type SandboxRequest = { actor: Actor; params: { id: string } };

export function restRoutes(api: Api, deps: E2bDeps): void {
  const { entries, auth, router } = deps;
  const shared = { auth, catalog: entries.catalog, templates: entries.sandboxes.templates };
  const builds = new LiveBuilds({ ...shared, log: api.log, stopped: entries.stopping.signal });
  const buildDeps = { ...shared, builds, isFleet: router !== undefined };
  void api.register(async (scope: Api) => uploadRoute(scope, buildDeps));
  void api.register(async (scope: Api) => {
    requireKey(scope, deps);
    creationRoutes(scope, deps);
    sandboxRoutes(scope, deps);
    snapshotRoutes(scope, entries);
    buildRoutes(scope, buildDeps);
    nameRoutes(scope, buildDeps);
  });
}

function requireKey(api: Api, { auth, router }: E2bDeps): void {
  api.addHook('onRequest', async (request, reply) => {
    const actor = await auth.keyHolder(String(request.headers['x-api-key'] ?? ''));
    request.setDecorator('actor', actor);
    const { onOwner } = request.routeOptions.config;
    const id = onOwner && sandboxParams.safeParse(request.params).data?.id;
    if (id) await router?.toOwner(reply, { ...onOwner, actor, id });
  });
  api.addHook('preValidation', async (request) => void (request.body ??= {}));
}

function creationRoutes(api: Api, deps: E2bDeps): void {
  const { entries, router, domain } = deps;
  const underWay = new Map<string, Promise<E2bSandbox>>();
  /** These are the bodies as they came, since validation renames and fills in. */
  const bodies = new WeakMap<FastifyRequest, object>();

  function createOnce(actor: Actor, wanted: NewSandbox, idempotencyKey: unknown): Promise<E2bSandbox> {
    if (idempotencyKey === undefined) return createSandbox(entries, actor, wanted);
    const digest = hash('sha256', JSON.stringify([actor.name, idempotencyKey, wanted]));
    const creation =
      underWay.get(digest) ?? createSandbox(entries, actor, wanted, digest).finally(() => underWay.delete(digest));
    underWay.set(digest, creation);
    return creation;
  }

  async function create(request: FastifyRequest, wanted: NewSandbox, reply: FastifyReply): Promise<void> {
    const { actor, headers } = request;
    const json = bodies.get(request);
    // A sandbox from a snapshot starts only on that snapshot's node.
    const snapshot = router && (await findSnapshot(entries, actor, wanted.templateID, choicesIn(wanted.metadata)));
    if (snapshot && !(await router.toOwner(reply, { actor, id: snapshot.id }, json))) return;
    try {
      const sandbox = await createOnce(actor, wanted, headers['idempotency-key']);
      await reply.code(201).send(await connectionView(deps, actor, sandbox));
    } catch (error) {
      if (!router) throw error;
      const need = { template: wanted.templateID, memoryMiB: wanted.memoryMB };
      await router.forward(
        await router.fleet.scheduleElsewhere(actor, need, { hops: router.hopsOf(request) }, error),
        reply,
        json,
      );
    }
  }

  for (const version of ['', '/v2']) {
    api.post(
      `${version}/sandboxes`,
      { schema: { body: newSandbox }, preValidation: async (request) => void bodies.set(request, request.body) },
      (request, reply) => create(request, request.body, reply),
    );

    api.get(`${version}/sandboxes`, { schema: { querystring: listQuery } }, async ({ actor, query }, reply) =>
      pageOf(matching(await entries.list('sandbox', actor), query), query, reply).map((each) =>
        sandboxView(each, domain),
      ),
    );
  }
}

function sandboxRoutes(api: Api, deps: E2bDeps): void {
  const { entries, router, domain } = deps;
  const metrics = new GuestMetrics(entries.sandboxes);
  const find = ({ actor, params: { id } }: SandboxRequest): Promise<E2bSandbox> => entries.get(actor, id);

  async function whileRunning(request: SandboxRequest, work: (sandbox: LockedSandbox) => Promise<void>): Promise<void> {
    const { id } = await find(request);
    await entries.sandboxes.change(request.actor, id, (sandbox) => {
      if (isPaused(sandbox.record))
        throw new OutkeyError('conflict', `Sandbox ${id} is paused.`, 'Connect to it first.');
      return work(sandbox);
    });
  }

  for (const route of [`${ONE}/connect`, `/v2${ONE}/connect`, `${ONE}/resume`]) {
    api.post(
      route,
      { config: { onOwner: { wakes: true } }, schema: { params, body: connectBody } },
      async (request, reply) => {
        const wasPaused = await connect(entries, request.actor, (await find(request)).id, request.body);
        return reply.code(wasPaused ? 201 : 200).send(await connectionView(deps, request.actor, await find(request)));
      },
    );
  }

  api.get(ONE, { config, schema: { params } }, async (request) => sandboxView(await find(request), domain));

  api.delete(ONE, { schema: { params } }, async (request, reply) => {
    await entries.sandboxes.remove(request.actor, (await find(request)).id, { hops: router?.hopsOf(request) });
    return reply.code(204).send();
  });

  api.post(`${ONE}/timeout`, { config, schema: { params, body: timeoutBody } }, async (request, reply) => {
    const { id } = request.params;
    await whileRunning(request, () =>
      entries.change(id, { deadline: deadlineIn(request.body.timeout, entries.of(id).onTimeout) }),
    );
    return reply.code(204).send();
  });

  api.post(`${ONE}/pause`, { config, schema: { params, body: pauseBody } }, async (request, reply) => {
    await whileRunning(request, (sandbox) => suspend(entries, sandbox, request.body.memory));
    return reply.code(204).send();
  });

  api.post(`${ONE}/fork`, { config, schema: { params, body: forkBody } }, async (request, reply) => {
    const children = await fork(entries, request.actor, await find(request), request.body);
    const views = await Promise.all(children.map((child) => connectionView(deps, request.actor, child)));
    return reply.code(201).send(views.map((sandbox) => ({ sandbox })));
  });

  api.put(`${ONE}/network`, { config, schema: { params, body: networkSchema } }, async (request, reply) => {
    await updateNetwork(entries, request.actor, (await find(request)).id, request.body);
    return reply.code(204).send();
  });

  api.get(`${ONE}/metrics`, { config, schema: { params, querystring: metricsQuery } }, async (request) =>
    metrics.of(request.actor, await find(request), request.query),
  );
}

function snapshotRoutes(api: Api, entries: Entries): void {
  api.post(
    `${ONE}/snapshots`,
    { config, schema: { params, body: snapshotBody } },
    async ({ actor, params: { id }, body }, reply) => {
      const snapshot = await takeSnapshot(entries, actor, await entries.get(actor, id), body.name ?? null);
      return reply.code(201).send(snapshotView(snapshot));
    },
  );

  api.get('/snapshots', { schema: { querystring: snapshotsQuery } }, async ({ actor, query }, reply) => {
    const { sandboxID, name } = query;
    const found = (await entries.list('snapshot', actor))
      .filter(({ record }) => !sandboxID || record.parent === sandboxID)
      .filter(({ id, entry }) => !name || [id, entry.name].includes(name));
    return pageOf(found, query, reply).map(snapshotView);
  });

  api.delete('/templates/:id', { schema: { params } }, async ({ actor, params: { id } }, reply) => {
    const snapshot = await findSnapshot(entries, actor, id);
    if (snapshot) await entries.sandboxes.remove(actor, snapshot.id);
    else if (!(await entries.catalog.remove(actor, id))) {
      const fix = "Remove one of the tenant's templates with `outkey template rm`.";
      throw new OutkeyError('not_found', `This key has no snapshot or template ${id}.`, fix);
    }
    return reply.code(204).send();
  });
}

/** Adds what the SDK needs in order to work in the sandbox. */
async function connectionView({ auth, domain }: E2bDeps, actor: Actor, sandbox: E2bSandbox): Promise<object> {
  return {
    ...sandboxView(sandbox, domain),
    envdAccessToken: await auth.accessToken(actor, sandbox.id),
    // The code interpreter's clients have no other credential for contexts, so every connection gets this.
    trafficAccessToken: await auth.trafficToken(actor, sandbox.id),
  };
}
