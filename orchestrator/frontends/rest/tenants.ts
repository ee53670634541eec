import { z } from 'zod';
import type { TenantService } from '../../teams/tenants.ts';
import type { Api } from '../http/api.ts';
import { reason, removeQuery, seconds, tenantName } from './schemas.ts';

const ONE = '/v1/tenants/:name';

const params = z.object({ name: tenantName });
const quota = z
  .int()
  .min(0)
  .max(2 ** 31)
  .nullish();
const time = seconds.nullish();
const settings = z.strictObject({
  quotas: z.strictObject({ sandboxes: quota, memoryMiB: quota, storedMiB: quota }).optional(),
  lifetimes: z
    .strictObject({ defaultSeconds: time, maxSeconds: time, defaultIdleSeconds: time, maxIdleSeconds: time })
    .optional(),
});
const suspendBody = z.strictObject({ reason: reason.default("the host's owner gave no reason.") });

export function tenantRoutes(api: Api, tenants: TenantService): void {
  const callers = 'host';
  api.get('/v1/tenants', { config: { callers, summary: 'List tenants', inConsole: true } }, async ({ actor }) => ({
    tenants: await tenants.list(actor),
  }));
  api.post(
    '/v1/tenants',
    { config: { callers, summary: 'Create a tenant' }, schema: { body: settings.extend({ name: tenantName }) } },
    async ({ actor, body }, reply) => reply.code(201).send(await tenants.create(actor, body.name, body)),
  );
  api.get(ONE, { config: { callers, summary: 'Show a tenant' }, schema: { params } }, ({ actor, params: { name } }) =>
    tenants.get(actor, name),
  );
  api.post(
    `${ONE}/settings`,
    { config: { callers, summary: "Change a tenant's quotas and lifetimes" }, schema: { params, body: settings } },
    ({ actor, params: { name }, body }) => tenants.set(actor, name, body),
  );
  api.post(
    `${ONE}/suspend`,
    { config: { callers, summary: 'Suspend a tenant' }, schema: { params, body: suspendBody } },
    ({ actor, params: { name }, body }) => tenants.suspend(actor, name, body.reason),
  );
  api.post(
    `${ONE}/resume`,
    { config: { callers, summary: "End a tenant's suspension" }, schema: { params } },
    ({ actor, params: { name } }) => tenants.resume(actor, name),
  );
  api.delete(
    ONE,
    { config: { callers, summary: 'Remove a tenant with all it holds' }, schema: { params, querystring: removeQuery } },
    async ({ actor, params: { name }, query }, reply) => {
      await tenants.remove(actor, name, query);
      return reply.code(204).send();
    },
  );
}
