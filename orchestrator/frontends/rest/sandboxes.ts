// Making, listing, pausing and removing sandboxes.
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import type { AdminService } from '../../../broker/admin/service.ts';
import { type Actor, holderOf } from '../../../core/actor.ts';
import type { LockedSandbox } from '../../sandbox/locked.ts';
import type { SandboxInfo } from '../../sandbox/lookup.ts';
import { cursorOf } from '../../sandbox/registry.ts';
import { DIGEST_HEADER } from '../../sandbox/repeats.ts';
import type { CallContext, SandboxService } from '../../sandbox/service.ts';
import { taintNamesOf } from '../../sandbox/taints.ts';
import { type Api, callerLeft, streamLines } from '../http/api.ts';
import { OPERATORS, READERS } from '../../auth/roles.ts';
import type { RequestRouter } from '../http/routing.ts';
import { digestOfCall } from './idempotency.ts';
import {
  branchBody,
  createBody,
  extendBody,
  listQuery,
  partialListing,
  removeQuery,
  resumeBody,
  sandboxParams,
  sandboxView,
  type SandboxView,
} from './schemas.ts';
import { repositoryOf } from '../../sandbox/repository-state.ts';

const many = z.object({ sandboxes: z.array(sandboxView) });
const page = many.extend({ next: z.string().nullable(), ...partialListing.shape });
const one = { params: sandboxParams, response: { 200: sandboxView } };

export function sandboxRoutes(
  api: Api,
  sandboxes: SandboxService,
  admin: AdminService,
  router: RequestRouter | undefined,
): void {
  /** A caller with an Idempotency-Key can ask again for what it missed, so what is made for it stays. */
  function contextOf(reply: FastifyReply): CallContext {
    const { request } = reply;
    const hops = router?.hopsOf(request);
    const digest =
      digestOfCall(request) ?? (hops ? request.headers[DIGEST_HEADER]?.toString().slice(0, 64) : undefined);
    return { hops, digest, callerLeft: digest === undefined ? callerLeft(reply) : undefined };
  }

  api.post(
    '/v1/sandboxes',
    {
      config: { callers: OPERATORS, summary: 'Create a sandbox', idempotent: 'any node' },
      schema: { body: createBody, response: { 201: sandboxView } },
    },
    async ({ actor, body }, reply) => {
      const call = contextOf(reply);
      const [earlier] = await sandboxes.madeBy(actor, call.digest);
      return reply.code(201).send(viewOf(earlier ?? (await sandboxes.create(actor, body, call))));
    },
  );

  api.post(
    '/v1/runs',
    {
      config: { callers: OPERATORS, summary: 'Create a sandbox that lasts as long as this reply' },
      schema: { body: createBody },
    },
    ({ actor, body }, reply) =>
      streamLines(reply, async function* (left) {
        for await (const info of sandboxes.run(actor, body, { ...contextOf(reply), callerLeft: left }))
          yield viewOf(info);
      }),
  );

  api.get(
    '/v1/sandboxes',
    {
      config: { callers: READERS, summary: 'List sandboxes', inConsole: true },
      schema: { querystring: listQuery, response: { 200: page } },
    },
    async ({ actor, query: { after, limit = Infinity, label: labels, ...selection } }) => {
      const found = await sandboxes.list(actor, { ...selection, labels, after, limit: limit + 1 });
      const next = found.length > limit ? cursorOf((found[limit - 1] as SandboxInfo).record) : null;
      const others = after === '' && !selection.allTenants && (await admin.otherTenants(actor, 'sandboxes'));
      return { sandboxes: found.slice(0, limit).map(viewOf), next, ...others };
    },
  );

  api.get(
    '/v1/sandboxes/:id',
    { config: { callers: READERS, summary: 'Show a sandbox', inConsole: true }, schema: one },
    async ({ actor, params }) => viewOf(await sandboxes.get(actor, params.id)),
  );

  api.delete(
    '/v1/sandboxes/:id',
    {
      config: { callers: OPERATORS, summary: 'Remove a sandbox', inConsole: true },
      schema: { params: sandboxParams, querystring: removeQuery },
    },
    async ({ actor, params, query }, reply) => {
      await sandboxes.remove(actor, params.id, { ...contextOf(reply), ...query });
      return reply.code(204).send();
    },
  );

  const changing = { callers: OPERATORS, idempotent: 'one node', inConsole: true } as const;

  api.post(
    '/v1/sandboxes/:id/pause',
    { config: { ...changing, summary: 'Pause a sandbox', onOwner: {} }, schema: one },
    ({ actor, params }) => changeAndShow(sandboxes, actor, params.id, (sandbox) => sandbox.pause()),
  );

  api.post(
    '/v1/sandboxes/:id/resume',
    {
      config: { ...changing, summary: 'Resume a sandbox', onOwner: { wakes: true } },
      schema: { ...one, body: resumeBody },
    },
    ({ actor, params, body }) => changeAndShow(sandboxes, actor, params.id, (sandbox) => sandbox.resume(body)),
  );

  api.post(
    '/v1/sandboxes/:id/extend',
    {
      config: { callers: OPERATORS, summary: "Set the end of a sandbox's lifetime", onOwner: {} },
      schema: { ...one, body: extendBody },
    },
    ({ actor, params, body }) =>
      changeAndShow(sandboxes, actor, params.id, (sandbox) => sandbox.extend(body.lifetimeSeconds)),
  );

  api.post(
    '/v1/sandboxes/:id/branch',
    {
      config: { ...changing, summary: 'Branch a sandbox', onOwner: {} },
      schema: { params: sandboxParams, body: branchBody, response: { 201: many } },
    },
    async ({ actor, params, body }, reply) => {
      const call = contextOf(reply);
      const earlier = await sandboxes.madeBy(actor, call.digest);
      const children = earlier.length > 0 ? earlier : await sandboxes.branch(actor, params.id, body, call);
      return reply.code(201).send({ sandboxes: children.map(viewOf) });
    },
  );
}

/** Shows the sandbox as the change left it, before any later change. */
function changeAndShow(
  sandboxes: SandboxService,
  actor: Actor,
  id: string,
  change: (sandbox: LockedSandbox) => Promise<void>,
): Promise<SandboxView> {
  return sandboxes.change(actor, id, async (sandbox) => {
    await change(sandbox);
    return viewOf(await sandboxes.get(actor, id));
  });
}

export function viewOf({
  record,
  resources,
  templateName,
  notice,
  lastUsedAt,
  revoked,
  isDurable,
  nodeName,
  runtime,
  isolation,
}: SandboxInfo): SandboxView {
  const derived = {
    labels: JSON.parse(record.labels) as unknown,
    taints: taintNamesOf(record),
    holdsWrites: record.holdsWrites === 1,
    repository: repositoryOf({ record }),
    template: templateName,
    policy: record.policyName,
    owner: holderOf(record.createdBy),
    notice,
    lastUsedAt,
    ancestors: JSON.parse(record.ancestors) as unknown,
    revoked,
    durable: isDurable,
    node: nodeName,
    vmm: runtime,
    isolation,
  };
  // Parsing keeps only the fields that the view has.
  return sandboxView.parse({ ...record, ...resources, ...derived });
}
