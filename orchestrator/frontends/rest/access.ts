// What one sandbox may reach: its policy in force, narrowings, taints, held writes, grants and revocation.
import { z } from 'zod';
import type { SandboxAccess } from '../../sandbox/access.ts';
import type { Api } from '../http/api.ts';
import { ADMINS, AUDITORS, OPERATORS, READERS } from '../../auth/roles.ts';
import { digestOfCall } from './idempotency.ts';
import { grantBody, idParams, policyBody, revokeBody, sandboxParams as params } from './schemas.ts';

const ONE = '/v1/sandboxes/:id';

const untaintBody = z.strictObject({
  taint: z.string().max(64),
  reason: z.string().trim().min(1, 'Say why, for the audit log').max(1000),
});

export function accessRoutes(api: Api, access: SandboxAccess): void {
  api.get(
    `${ONE}/policy`,
    { config: { callers: READERS, summary: 'Show the policy in force for a sandbox' }, schema: { params } },
    async ({ actor, params: { id } }, reply) => {
      const json = await access.policy(actor, id);
      return reply.type('application/json').send(json);
    },
  );
  api.get(
    `${ONE}/policy/sources`,
    { config: { callers: AUDITORS, summary: "Show the texts behind a sandbox's policy" }, schema: { params } },
    ({ actor, params: { id } }) => access.policySources(actor, id),
  );

  api.post(
    `${ONE}/narrow`,
    {
      config: { callers: OPERATORS, summary: "Permanently restrict a sandbox's policy", onOwner: {} },
      schema: { params, body: policyBody },
    },
    ({ actor, params: { id }, body }) => access.narrow(actor, id, body).then(() => ({})),
  );

  api.get(
    `${ONE}/taints`,
    { config: { callers: READERS, summary: "List a sandbox's taints", inConsole: true }, schema: { params } },
    async ({ actor, params: { id } }) => ({ taints: await access.taints(actor, id) }),
  );

  api.post(
    `${ONE}/untaint`,
    {
      config: { callers: ADMINS, summary: 'Lift a taint from a sandbox', onOwner: {}, inConsole: true },
      schema: { params, body: untaintBody },
    },
    ({ actor, params: { id }, body }) => access.untaint(actor, id, body).then(() => ({})),
  );

  api.post(
    `${ONE}/promote`,
    {
      config: { callers: OPERATORS, summary: "End the hold on a branch's writes", onOwner: {}, inConsole: true },
      schema: { params },
    },
    async ({ actor, params: { id } }) => ({ approved: await access.promote(actor, id) }),
  );

  api.get(
    `${ONE}/grants`,
    { config: { callers: READERS, summary: "List a sandbox's grants" }, schema: { params } },
    async ({ actor, params: { id } }) => ({ grants: await access.grants(actor, id) }),
  );

  api.post(
    `${ONE}/grants`,
    {
      config: {
        callers: ADMINS,
        summary: 'Allow a sandbox one more thing, for a while',
        idempotent: 'any node',
        inConsole: true,
      },
      schema: { params, body: grantBody },
    },
    async (request, reply) =>
      reply.code(201).send(await access.grant(request.actor, request.params.id, request.body, digestOfCall(request))),
  );

  api.delete(
    '/v1/grants/:id',
    { config: { callers: ADMINS, summary: 'Withdraw a grant', inConsole: true }, schema: { params: idParams } },
    ({ actor, params: { id } }) => access.withdrawGrant(actor, id).then(() => ({})),
  );

  api.post(
    `${ONE}/revoke`,
    {
      config: { callers: ADMINS, summary: 'Cut off a sandbox and its branches' },
      schema: { params, body: revokeBody },
    },
    async ({ actor, params: { id }, body }) => ({ sandboxes: await access.revoke(actor, id, body.reason) }),
  );

  api.delete(
    `${ONE}/revoke`,
    { config: { callers: ADMINS, summary: 'Give a revoked sandbox its access back' }, schema: { params } },
    ({ actor, params: { id } }) => access.undoRevoke(actor, id).then(() => ({})),
  );
}
