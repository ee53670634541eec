import { once } from 'node:events';
import { z } from 'zod';
import type { Sandbox } from '../sandbox/sandbox.ts';
import type { Sandboxes } from '../sandbox/sandboxes.ts';
import { callerLeft, streamLines, type Api } from './http.ts';
import { createBody, sandboxParams, sandboxView, type SandboxView } from './schemas.ts';

export function sandboxRoutes(api: Api, sandboxes: Sandboxes): void {
  api.post(
    '/v1/sandboxes',
    { schema: { body: createBody, response: { 201: sandboxView } } },
    async ({ actor, body }, reply) => {
      const left = callerLeft(reply);
      const sandbox = await sandboxes.create(actor, body);
      // Nobody would ever learn its id.
      if (left.aborted) await sandboxes.remove(sandbox);
      return reply.code(201).send(view(sandbox));
    },
  );

  // A sandbox that lasts as long as this reply, so that a caller who dies leaves nothing behind.
  api.post('/v1/runs', { schema: { body: createBody } }, ({ actor, body }, reply) =>
    streamLines(reply, async function* (left) {
      const sandbox = await sandboxes.create(actor, { ...body, ephemeral: true });
      try {
        yield view(sandbox);
        if (!left.aborted) await once(left, 'abort');
      } finally {
        await sandboxes.remove(sandbox);
      }
    }),
  );

  api.get(
    '/v1/sandboxes',
    { schema: { response: { 200: z.object({ sandboxes: z.array(sandboxView) }) } } },
    ({ actor }) => ({
      sandboxes: sandboxes.list(actor).map(view),
    }),
  );

  api.get(
    '/v1/sandboxes/:id',
    { schema: { params: sandboxParams, response: { 200: sandboxView } } },
    ({ actor, params }) => view(sandboxes.get(actor, params.id)),
  );

  api.delete('/v1/sandboxes/:id', { schema: { params: sandboxParams } }, async ({ actor, params }, reply) => {
    await sandboxes.remove(sandboxes.get(actor, params.id));
    return reply.code(204).send();
  });
}

function view({ record, services }: Sandbox): SandboxView {
  const { name: vmm, isolation } = services.machines.vmm;
  const { id, state, policyName: policy, createdAt, createdBy, machine } = record;
  return { id, state, policy, createdAt, createdBy, machine, vmm, isolation };
}
