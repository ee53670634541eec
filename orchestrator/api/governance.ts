// Policies, what is laid over them, and approvals.
import { z } from 'zod';
import { describePolicy } from '../../broker/policy/tools/describe.ts';
import { grant, narrow, revoke } from '../sandbox/access.ts';
import type { Sandboxes } from '../sandbox/sandboxes.ts';
import type { Api } from './http.ts';
import { answerBody, grantBody, policyBody, revokeBody, sandboxParams as params } from './schemas.ts';

export function governanceRoutes(api: Api, sandboxes: Sandboxes): void {
  const { authority, broker } = sandboxes.services;
  const { overlays, approvals } = authority;
  /** A change is in force, on open connections too, before it is acknowledged. */
  const enforced = async (change: Promise<void>): Promise<object> => {
    await change;
    await broker.refresh();
    return {};
  };

  api.post('/v1/policies', { schema: { body: policyBody } }, async ({ actor, body }) => {
    const { name, hash } = await sandboxes.applyPolicy(actor, body);
    return { name, hash };
  });
  api.put('/v1/guardrails', { schema: { body: policyBody } }, ({ actor, body }) =>
    enforced(overlays.setGuardrails(actor.tenant, body)),
  );
  api.delete('/v1/guardrails', ({ actor }) => enforced(overlays.setGuardrails(actor.tenant, undefined)));

  api.get('/v1/sandboxes/:id/policy', { schema: { params } }, async ({ actor, params: { id } }) =>
    describePolicy(await sandboxes.get(actor, id).effectivePolicy()),
  );
  api.post('/v1/sandboxes/:id/narrow', { schema: { params, body: policyBody } }, ({ actor, params: { id }, body }) =>
    enforced(narrow(sandboxes.get(actor, id), body)),
  );
  api.get('/v1/sandboxes/:id/grants', { schema: { params } }, async ({ actor, params: { id } }) => ({
    grants: (await sandboxes.get(actor, id).overlay()).grants,
  }));
  api.post(
    '/v1/sandboxes/:id/grants',
    { schema: { params, body: grantBody } },
    async ({ actor, params: { id }, body }, reply) =>
      reply.code(201).send(await grant(sandboxes.get(actor, id), actor, body)),
  );
  api.delete('/v1/grants/:id', { schema: { params } }, ({ actor, params: { id } }) =>
    enforced(overlays.withdraw(actor.tenant, id)),
  );
  api.post(
    '/v1/sandboxes/:id/revoke',
    { schema: { params, body: revokeBody } },
    async ({ actor, params: { id }, body }) => ({
      sandboxes: await revoke(sandboxes, actor, id, body.reason),
    }),
  );
  api.delete('/v1/sandboxes/:id/revoke', { schema: { params } }, ({ actor, params: { id } }) =>
    enforced(overlays.restore(actor.tenant, id)),
  );

  api.get('/v1/approvals', async ({ actor }) => ({ approvals: await approvals.pending(actor.tenant) }));
  const answerParams = params.extend({ answer: z.enum(['approve', 'deny']) });
  api.post(
    '/v1/approvals/:id/:answer',
    { schema: { params: answerParams, body: answerBody } },
    ({ actor, params: { id, answer }, body }) =>
      approvals.answer(actor.tenant, id, {
        state: answer === 'approve' ? 'approved' : 'denied',
        actor: actor.name,
        note: body.note,
      }),
  );
}
