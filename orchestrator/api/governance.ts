// Policies, what is laid over them, and approvals.
import { z } from 'zod';
import { describePolicy } from '../../broker/policy/tools/describe.ts';
import { tellOthers } from '../fleet/peers/broadcast.ts';
import { grant, narrow, revoke } from '../sandbox/access.ts';
import { recordAdmin } from '../sandbox/acts.ts';
import type { Sandboxes } from '../sandbox/sandboxes.ts';
import type { Actor } from '../sandbox/actor.ts';
import type { Api } from './http.ts';
import { answerBody, grantBody, policyBody, revokeBody, sandboxParams as params } from './schemas.ts';

export function governanceRoutes(api: Api, sandboxes: Sandboxes): void {
  const { authority, broker } = sandboxes.services;
  const { overlays, approvals } = authority;
  /** A change is recorded and in force, on open connections too, before it is acknowledged. */
  const enforce = async (actor: Actor, act: Parameters<typeof recordAdmin>[2]): Promise<object> => {
    await recordAdmin(sandboxes.services, actor, act);
    await Promise.all([broker.refresh(), tellOthers(sandboxes.services)]);
    return {};
  };

  api.post('/v1/policies', { schema: { body: policyBody } }, async ({ actor, body }) => {
    const { name, hash } = await sandboxes.applyPolicy(actor, body);
    await enforce(actor, { action: 'policy.apply', target: name, details: { hash } });
    return { name, hash };
  });
  api.put('/v1/guardrails', { schema: { body: policyBody } }, async ({ actor, body }) => {
    const hash = await overlays.setGuardrails(actor.tenant, body);
    return enforce(actor, { action: 'guardrails.set', details: { hash } });
  });
  api.delete('/v1/guardrails', async ({ actor }) => {
    await overlays.setGuardrails(actor.tenant, undefined);
    return enforce(actor, { action: 'guardrails.remove' });
  });

  api.get('/v1/sandboxes/:id/policy', { schema: { params } }, async ({ actor, params: { id } }) =>
    describePolicy(await (await sandboxes.getAnywhere(actor, id)).effectivePolicy()),
  );
  api.post(
    '/v1/sandboxes/:id/narrow',
    { schema: { params, body: policyBody } },
    async ({ actor, params: { id }, body }) => {
      await narrow(sandboxes.get(actor, id), body);
      return enforce(actor, { action: 'access.narrow', sandbox: id });
    },
  );
  api.get('/v1/sandboxes/:id/grants', { schema: { params } }, async ({ actor, params: { id } }) => ({
    grants: (await (await sandboxes.getAnywhere(actor, id)).overlay()).grants,
  }));
  api.post(
    '/v1/sandboxes/:id/grants',
    { schema: { params, body: grantBody } },
    async ({ actor, params: { id }, body }, reply) => {
      const granted = await grant(await sandboxes.getAnywhere(actor, id), actor, body);
      const details = { rule: JSON.stringify(granted.rule), until: granted.expiresAt, reason: granted.reason };
      await enforce(actor, { action: 'grant.add', sandbox: id, target: granted.id, details });
      return reply.code(201).send(granted);
    },
  );
  api.delete('/v1/grants/:id', { schema: { params } }, async ({ actor, params: { id } }) => {
    await overlays.withdraw(actor.tenant, id);
    return enforce(actor, { action: 'grant.withdraw', target: id });
  });
  api.post(
    '/v1/sandboxes/:id/revoke',
    { schema: { params, body: revokeBody } },
    async ({ actor, params: { id }, body }) => {
      const ids = await revoke(sandboxes, actor, id, body.reason);
      await enforce(actor, { action: 'access.revoke', sandbox: id, details: body });
      return { sandboxes: ids };
    },
  );
  api.delete('/v1/sandboxes/:id/revoke', { schema: { params } }, async ({ actor, params: { id } }) => {
    await overlays.restore(actor.tenant, id);
    return enforce(actor, { action: 'access.restore', sandbox: id });
  });

  api.get('/v1/approvals', async ({ actor }) => ({ approvals: await approvals.pending(actor.tenant) }));
  const answerParams = params.extend({ answer: z.enum(['approve', 'deny']) });
  api.post(
    '/v1/approvals/:id/:answer',
    { schema: { params: answerParams, body: answerBody } },
    async ({ actor, params: { id, answer }, body }) => {
      const state = answer === 'approve' ? 'approved' : 'denied';
      const approval = await approvals.answer(actor.tenant, id, { state, actor: actor.name, note: body.note });
      await recordAdmin(sandboxes.services, actor, {
        action: `approval.${state}`,
        sandbox: approval.sandbox,
        target: id,
        details: body,
      });
      return approval;
    },
  );
}
