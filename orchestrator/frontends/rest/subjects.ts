// End users: listing them, cutting them off, removing them, and asking for their consent.
import { z } from 'zod';
import type { AdminService } from '../../../broker/admin/service.ts';
import type { ConsentService } from '../../../broker/consent/service.ts';
import { NAME, NAME_FIX } from '../../../core/names.ts';
import { ADMINS, AUDITORS, OPERATORS, READERS } from '../../auth/roles.ts';
import type { SandboxAccess } from '../../sandbox/access.ts';
import type { Api } from '../http/api.ts';
import { pageQuery, policyBody, revokeBody, subject } from './schemas.ts';

const ONE = '/v1/subjects/:subject';

const name = z.string().regex(NAME, NAME_FIX);
const params = z.object({ subject });
const deviceBody = z.strictObject({
  policy: z.union([name, policyBody]),
  credential: z.string().max(256),
  subject: subject.optional(),
  replace: z.boolean().optional(),
});
const startBody = deviceBody.extend({ redirectUrl: z.string().max(2048) });
const callbackBody = z.strictObject({ url: z.string().max(16_384), subject: subject.optional() });
const pollBody = z.strictObject({ id: z.string().max(64) });

export function subjectRoutes(
  api: Api,
  { admin, consents }: { admin: AdminService; consents: ConsentService },
  access: SandboxAccess,
): void {
  api.get(
    '/v1/subjects',
    {
      config: { callers: AUDITORS, summary: 'List the subjects that have secrets' },
      schema: { querystring: pageQuery },
    },
    ({ actor, query }) => admin.listSubjects(actor, query),
  );
  api.get(
    `${ONE}/credentials`,
    {
      config: { callers: READERS, summary: "Say which of a policy's keys a subject has" },
      schema: { params, querystring: z.object({ policy: name }) },
    },
    async ({ actor, params: whose, query }) => ({
      credentials: await consents.credentials(actor, { ...whose, ...query }),
    }),
  );
  api.delete(
    ONE,
    {
      config: { callers: ADMINS, summary: "Destroy a subject's secrets, and cut off its sandboxes" },
      schema: { params },
    },
    (request) => access.removeSubject(request.actor, request.params.subject),
  );
  api.post(
    `${ONE}/revoke`,
    {
      config: { callers: ADMINS, summary: 'Cut off all that works for a subject' },
      schema: { params, body: revokeBody },
    },
    async (request) => ({
      sandboxes: await access.revokeSubject(request.actor, request.params.subject, request.body.reason),
    }),
  );
  api.delete(
    `${ONE}/revoke`,
    { config: { callers: ADMINS, summary: 'Give a revoked subject its access back' }, schema: { params } },
    (request) => access.undoRevokeSubject(request.actor, request.params.subject).then(() => ({})),
  );
}

export function consentRoutes(api: Api, consents: ConsentService): void {
  api.post(
    '/v1/consents',
    {
      config: { callers: OPERATORS, summary: "Make the URL that asks for a user's consent" },
      schema: { body: startBody },
    },
    async ({ actor, body }, reply) => reply.code(201).send(await consents.start(actor, body)),
  );
  api.post(
    '/v1/consents/callback',
    {
      config: { callers: OPERATORS, summary: 'Finish a consent with the URL that the user came back to' },
      schema: { body: callbackBody },
    },
    ({ actor, body }) => consents.finish(actor, body),
  );
  api.post(
    '/v1/consents/device',
    { config: { callers: OPERATORS, summary: 'Start a consent on another device' }, schema: { body: deviceBody } },
    async ({ actor, body }, reply) => reply.code(201).send(await consents.startDevice(actor, body)),
  );
  api.post(
    '/v1/consents/device/poll',
    {
      config: { callers: OPERATORS, summary: 'Finish a consent on another device, if it has been given' },
      schema: { body: pollBody },
    },
    ({ actor, body }) => consents.poll(actor, body.id),
  );
}
