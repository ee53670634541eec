import { PassThrough } from 'node:stream';
import { z } from 'zod';
import type { AdminService } from '../../../broker/admin/service.ts';
import { type Actor, inTenant } from '../../../core/actor.ts';
import type { TemplateBuilds } from '../../sandbox/template-build.ts';
import type { Recipe } from '../../sandbox/template-recipe.ts';
import { type Api, bodyBytes, streamLines } from '../http/api.ts';
import { ADMINS, READERS } from '../../auth/roles.ts';
import { receiveDockerfileBuild } from './dockerfile-request.ts';
import {
  buildBody,
  type BuildLine,
  partialListing,
  templateParams,
  templateView,
  tenantQuery as querystring,
} from './schemas.ts';

/** A build passes on this much of its commands' output, so no more than this waits here for a slow caller. */
const MAX_OUTPUT_CHARACTERS = 16 * 1024 * 1024;
const LINE_COST_CHARACTERS = 64;

interface Deps {
  templates: TemplateBuilds;
  admin: AdminService;
  requireUpgraded(novelty: string): Promise<void>;
}

export function templateRoutes(api: Api, { templates, admin, requireUpgraded }: Deps): void {
  api.post(
    '/v1/templates',
    {
      config: {
        callers: ADMINS,
        summary: "Build a template, as JSON Lines. Only the socket's owner may name an image",
      },
      schema: { querystring, body: buildBody },
    },
    ({ actor, query, body }, reply) =>
      streamLines(reply, (left) => buildLines(templates, inTenant(actor, query.tenant), body, left)),
  );

  api.post(
    '/v1/templates/from-dockerfile',
    {
      config: {
        callers: ADMINS,
        summary: 'Build a template from a tar archive of recipe.json and context/, as JSON Lines',
        takesBytes: true,
      },
      schema: { querystring },
    },
    async (request, reply) => {
      const actor = inTenant(request.actor, request.query.tenant);
      const recipe = await receiveDockerfileBuild(bodyBytes(request, reply));
      return streamLines(reply, (left) => buildLines(templates, actor, recipe, left));
    },
  );

  api.get(
    '/v1/templates',
    {
      config: { callers: READERS, summary: 'List templates' },
      schema: { querystring, response: { 200: partialListing.extend({ templates: z.array(templateView) }) } },
    },
    async ({ actor, query }) => ({
      templates: await templates.list(inTenant(actor, query.tenant)),
      ...(await admin.otherTenants(actor, 'templates', query.tenant)),
    }),
  );

  api.delete(
    '/v1/templates/:name',
    { config: { callers: ADMINS, summary: 'Remove a template' }, schema: { params: templateParams, querystring } },
    async ({ actor, params, query }, reply) => {
      await templates.remove(inTenant(actor, query.tenant), params.name);
      return reply.code(204).send();
    },
  );

  api.put(
    '/v1/templates/:name/shared',
    {
      config: { callers: 'host', summary: 'Share a template with every tenant, or stop that' },
      schema: { params: templateParams, body: z.strictObject({ shared: z.boolean() }) },
    },
    async ({ actor, params, body }, reply) => {
      if (body.shared) await requireUpgraded('shared templates');
      await templates.share(actor, params.name, body.shared);
      return reply.code(204).send();
    },
  );
}

/** The build lasts only as long as its caller's connection. */
async function* buildLines(
  templates: TemplateBuilds,
  actor: Actor,
  recipe: Recipe,
  signal: AbortSignal,
): AsyncGenerator<BuildLine> {
  const lines = new PassThrough({ objectMode: true });
  const step = (text: string): void => void lines.write({ type: 'step', text });
  let room = MAX_OUTPUT_CHARACTERS;
  const output = (text: string): void => {
    if (room <= 0) return;
    lines.write({ type: 'output', text });
    if ((room -= text.length + LINE_COST_CHARACTERS) <= 0) step('The rest of the output is left out');
  };
  const built = templates.build(actor, recipe, { step, output, signal });
  void built.catch(() => {}).then(() => ((room = 0), lines.end()));
  yield* lines;
  yield { type: 'built', template: templateView.parse(await built) };
}
