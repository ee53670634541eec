import { z } from 'zod';
import type { AdminService } from '../../../broker/admin/service.ts';
import { NAME, NAME_FIX } from '../../../core/names.ts';
import { inTenant, ROLES } from '../../../core/actor.ts';
import { type ApiTokens, noSuchToken } from '../../auth/tokens.ts';
import type { Api } from '../http/api.ts';
import { ADMINS, AUDITORS } from '../../auth/roles.ts';
import type { SandboxService } from '../../sandbox/service.ts';
import { revokeToken } from '../../teams/revocation.ts';
import type { Ports } from '../ports/ports.ts';
import { viewOf } from './sandboxes.ts';
import { idParams as params, partialListing, sandboxView, seconds, subject, tenantQuery } from './schemas.ts';

const DEFAULT_SECONDS = 30 * 86_400;
const MAX_SUBJECTS = 100;

const name = z.string().regex(NAME, NAME_FIX);
const issueBody = tenantQuery
  .extend({
    name,
    role: z.enum(ROLES),
    policies: z.array(name).max(100).default([]),
    subjects: z.array(subject).min(1).max(MAX_SUBJECTS).optional(),
    shared: z.boolean().default(false),
    seconds: seconds.default(DEFAULT_SECONDS),
  })
  .refine(
    ({ role, policies }) => (role === 'operator') === policies.length > 0,
    'An operator, and only an operator, names its policies',
  )
  .refine(({ role, shared }) => role === 'operator' || !shared, 'Only an operator needs "shared"')
  .refine(({ role, subjects }) => role === 'operator' || !subjects, 'Only an operator can be held to subjects');
export type TokenRequest = z.input<typeof issueBody>;

const tokenView = z.object({
  id: z.string(),
  tenant: z.string(),
  name: z.string(),
  role: z.enum(ROLES),
  policies: z.array(z.string()),
  subjects: z.array(z.string()),
  createdBy: z.string(),
  expiresAt: z.string(),
  suspended: z.boolean(),
  shared: z.boolean(),
});
export type TokenView = z.output<typeof tokenView>;

const issuedView = tokenView.extend({ token: z.string(), isNewTenant: z.boolean() });
export type IssuedTokenView = z.output<typeof issuedView>;

const leftoversView = z.object({ tokens: z.array(tokenView), sandboxes: z.array(sandboxView) });
export type LeftoversView = z.output<typeof leftoversView>;

export function tokenRoutes(
  api: Api,
  deps: {
    tokens: ApiTokens;
    admin: AdminService;
    sandboxes: SandboxService;
    ports: Ports;
    requireUpgraded(novelty: string): Promise<void>;
  },
): void {
  const { tokens, admin } = deps;
  api.post(
    '/v1/tokens',
    {
      config: { callers: ADMINS, summary: 'Issue a token', createsTenant: true },
      schema: { body: issueBody, response: { 201: issuedView } },
    },
    async ({ actor, body: { subjects = [], ...body } }, reply) => {
      // An older node would let the token act for anyone.
      if (subjects.length > 0) await deps.requireUpgraded("a token's subjects");
      return reply.code(201).send(await tokens.issue(inTenant(actor, body.tenant), { ...body, subjects }));
    },
  );

  api.get(
    '/v1/tokens',
    {
      config: { callers: AUDITORS, summary: 'List tokens' },
      schema: { querystring: tenantQuery, response: { 200: partialListing.extend({ tokens: z.array(tokenView) }) } },
    },
    async ({ actor, query }) => ({
      tokens: await tokens.list(inTenant(actor, query.tenant)),
      ...(await admin.otherTenants(actor, 'tokens', query.tenant)),
    }),
  );

  api.delete(
    '/v1/tokens/:id',
    { config: { callers: ADMINS, summary: 'Revoke a token, and those that it issued' }, schema: { params } },
    async ({ actor, params: { id } }, reply) => {
      const { revoked } = await tokens.revoke(actor, id);
      if (revoked[0]?.id !== id) throw noSuchToken(id);
      return reply.code(204).send();
    },
  );

  api.post(
    '/v1/tokens/:id/revoke',
    {
      config: { callers: ADMINS, summary: 'Revoke a token and those that it issued, and list or stop their sandboxes' },
      schema: { params, body: z.strictObject({ stop: z.boolean().default(false) }), response: { 200: leftoversView } },
    },
    async ({ actor, params: { id }, body }) => {
      const left = await revokeToken(deps, actor, id, body);
      return { ...left, sandboxes: left.sandboxes.map(viewOf) };
    },
  );

  api.post(
    '/v1/tokens/:id/confirm',
    { config: { callers: ADMINS, summary: 'Let a token work again after a restore' }, schema: { params } },
    async ({ actor, params: { id } }, reply) => {
      await tokens.confirm(actor, id);
      return reply.code(204).send();
    },
  );
}
