// The routes of AdminService: policies, guardrails, approvals, and secrets, whose values go in and never come out.
import { z } from 'zod';
import type { AdminService } from '../../../broker/admin/service.ts';
import { Secret } from '../../../core/secret.ts';
import type { Api } from '../http/api.ts';
import { ADMINS, AUDITORS } from '../../auth/roles.ts';
import { answerBody, flag, idParams, pageQuery, policyBody, subject, tenantQuery as querystring } from './schemas.ts';

const params = z.object({ name: z.string().max(256) });
const secretBody = z.strictObject({
  value: z.string().max(65_536),
  hosts: z.array(z.string().max(256)).max(100).optional(),
});
const secretQuery = pageQuery.extend({ subject: subject.optional(), lapsed: flag.optional() });
/** A caller who guesses at `?subject=` must not change the secret that everybody shares. */
const noSubject = z.object({
  subject: z.never('Put the subject in the path: /v1/subjects/ID/secrets/NAME').optional(),
});
const headerValue = z.string().max(16_384);
const explainBody = z.strictObject({
  method: z
    .string()
    .regex(/^[a-z-]{1,32}$/i, 'Name one method, such as GET')
    .optional(),
  url: z.string().max(16_384),
  headers: z.record(z.string().max(256), headerValue.or(z.array(headerValue).max(256))).optional(),
  body: z.string().optional(),
  git: z.string().max(2048).optional(),
  websocket: z.boolean().optional(),
  whenTainted: z.array(z.string().max(64)).max(256).optional(),
  digest: z.string().max(64).optional(),
});

const answerParams = idParams.extend({ answer: z.enum(['approve', 'deny']) });
const reading = { callers: AUDITORS, inConsole: true };

export function policyRoutes(api: Api, admin: AdminService): void {
  api.post(
    '/v1/policies',
    { config: { callers: ADMINS, summary: 'Apply a policy' }, schema: { body: policyBody } },
    ({ actor, body }) => admin.applyPolicy(actor, body),
  );
  api.get('/v1/policies', { config: { ...reading, summary: 'List applied policies' } }, ({ actor }) =>
    admin.listPolicies(actor),
  );
  api.get(
    '/v1/policies/:name',
    { config: { ...reading, summary: 'Show an applied policy' }, schema: { params } },
    async ({ actor, params: { name } }, reply) => {
      const json = await admin.showPolicy(actor, name);
      return reply.type('application/json').send(json);
    },
  );
  api.get(
    '/v1/policies/:name/in-force',
    { config: { ...reading, summary: 'Show a policy with its presets, guardrails and grants' }, schema: { params } },
    async ({ actor, params: { name } }, reply) => {
      const json = await admin.showPolicyInForce(actor, name);
      return reply.type('application/json').send(json);
    },
  );
  api.get(
    '/v1/policies/:name/limits',
    {
      config: { ...reading, summary: "Show the use of a policy's rates and budgets" },
      schema: { params, querystring: z.strictObject({ subject: subject.optional() }) },
    },
    ({ actor, params: { name }, query }) => admin.showLimits(actor, name, query.subject),
  );
  api.delete(
    '/v1/policies/:name',
    { config: { callers: ADMINS, summary: 'Remove a policy that no sandbox follows' }, schema: { params } },
    async ({ actor, params: { name } }, reply) => {
      await admin.removePolicy(actor, name);
      return reply.code(204).send();
    },
  );
  api.post(
    '/v1/policies/:name/explain',
    { config: { ...reading, summary: 'Say what a policy does with a request' }, schema: { params, body: explainBody } },
    ({ actor, params: { name }, body }) => admin.explainPolicy(actor, name, body),
  );
}

export function guardrailRoutes(api: Api, admin: AdminService): void {
  api.get(
    '/v1/guardrails',
    { config: { callers: AUDITORS, summary: 'Show the guardrails' }, schema: { querystring } },
    ({ actor, query }) => admin.showGuardrails(actor, query.tenant),
  );
  api.put(
    '/v1/guardrails',
    { config: { callers: ADMINS, summary: 'Set the guardrails' }, schema: { querystring, body: policyBody } },
    ({ actor, query, body }) => admin.setGuardrails(actor, body, query.tenant).then(() => ({})),
  );
  api.delete(
    '/v1/guardrails',
    { config: { callers: ADMINS, summary: 'Remove the guardrails' }, schema: { querystring } },
    ({ actor, query }) => admin.setGuardrails(actor, undefined, query.tenant).then(() => ({})),
  );
}

export function approvalRoutes(api: Api, admin: AdminService): void {
  const approving = { callers: ['approver'], inConsole: true } as const;
  api.get(
    '/v1/approvals',
    { config: { ...approving, summary: 'List the requests that wait for a person' } },
    ({ actor }) => admin.listApprovals(actor),
  );
  api.get(
    '/v1/approvals/:id',
    { config: { ...approving, summary: 'Show a question, and what became of it' }, schema: { params: idParams } },
    ({ actor, params: { id } }) => admin.showApproval(actor, id),
  );
  api.post(
    '/v1/approvals/:id/:answer',
    {
      config: { ...approving, summary: 'Approve or deny a request' },
      schema: { params: answerParams, body: answerBody },
    },
    ({ actor, params: { id, answer }, body: { note } }) =>
      admin.answerApproval(actor, { id, state: answer === 'approve' ? 'approved' : 'denied', note }),
  );
}

export function secretRoutes(api: Api, admin: AdminService): void {
  api.get(
    '/v1/secrets',
    { config: { ...reading, summary: 'List secrets, without values' }, schema: { querystring: secretQuery } },
    ({ actor, query }) => admin.listSecrets(actor, query),
  );
  const places = [
    { path: '/v1/secrets/:name', whose: 'a' },
    { path: '/v1/subjects/:subject/secrets/:name', whose: "a subject's" },
  ];
  for (const { path, whose } of places) {
    const named: z.ZodType<{ name: string; subject?: string }> = path.includes(':subject')
      ? params.extend({ subject })
      : params;
    api.put(
      path,
      {
        config: { callers: ADMINS, summary: `Store or rotate ${whose} secret` },
        schema: { params: named, querystring: noSubject, body: secretBody },
      },
      ({ actor, params: id, body }) =>
        admin.setSecret(actor, { ...id, given: new Secret(body.value), hosts: body.hosts }),
    );
    api.delete(
      path,
      {
        config: { callers: ADMINS, summary: `Remove ${whose} secret` },
        schema: { params: named, querystring: noSubject },
      },
      async ({ actor, params: id }, reply) => {
        await admin.removeSecret(actor, id);
        return reply.code(204).send();
      },
    );
  }
}
