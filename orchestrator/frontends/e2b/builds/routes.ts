// E2B's routes for building templates, and for their names and tags. Its Python SDK accepts only these very statuses.
import type { FastifyRequest } from 'fastify';
import { codeOf, invalidInput, OutkeyError } from '../../../../core/errors.ts';
import { type Api, bodyBytes } from '../../http/api.ts';
import type { E2bAuth } from '../auth.ts';
import { textOf, unsupported } from '../errors.ts';
import { params } from '../schemas.ts';
import { type BuildDeps, type LiveBuilds, noWaitingBuild } from './builds.ts';
import { noSuchTemplate } from './catalog.ts';
import { assignBody, buildParams, filesParams, newBuild, policyHeader, recipeBody } from './schemas.ts';
import { statusQuery, untagBody, uploadQuery } from './schemas.ts';

interface Deps extends Pick<BuildDeps, 'auth' | 'catalog' | 'templates'> {
  builds: LiveBuilds;
  isFleet: boolean;
}

export function buildRoutes(api: Api, { auth, builds, catalog, isFleet }: Deps): void {
  api.post(
    '/v3/templates',
    { schema: { body: newBuild, headers: policyHeader } },
    async ({ actor, body, headers }, reply) => {
      // A build's five calls could each reach another node, and its uploads and its log are on one.
      if (isFleet)
        throw unsupported(
          "building through E2B's API in a fleet",
          'Use `outkey template build`, and give its name to Sandbox.create.',
        );
      const { id, templateId, name, tags } = await builds.request(actor, body, headers['outkey-policy']);
      return reply
        .code(202)
        .send({ templateID: templateId, buildID: id, public: false, names: [name], aliases: [name], tags });
    },
  );

  api.get('/templates/:id/files/:hash', { schema: { params: filesParams } }, async (request, reply) => {
    const { id, hash } = request.params;
    const uploads = builds.of(request.actor, id).find(({ status }) => status === 'waiting')?.uploads;
    if (!uploads) throw noWaitingBuild();
    const path = uploadPath(uploads.id, hash);
    const url = `${originOf(request)}${path}?token=${await auth.accessToken(request.actor, path)}`;
    return reply.code(201).send({ present: uploads.pathOf(hash) !== undefined, url });
  });

  api.post(
    '/v2/templates/:id/builds/:build',
    { schema: { params: buildParams, body: recipeBody }, attachValidation: true },
    async ({ actor, params, body, validationError }, reply) => {
      const build = builds.of(actor, params.id).find(({ id }) => id === params.build);
      if (!build) throw noWaitingBuild();
      try {
        if (validationError) throw validationError;
        await builds.start(build, body);
      } catch (error) {
        // The SDKs start over with a new build, so this one's uploads would only wait.
        await builds.abandon(build);
        throw error;
      }
      return reply.code(202).send();
    },
  );

  api.get(
    '/templates/:id/builds/:build/status',
    { schema: { params: buildParams, querystring: statusQuery } },
    async ({ actor, params, query: { logsOffset, limit } }) => {
      const isAsked = ({ id }: { id: string }): boolean => id === params.build;
      const live = builds.of(actor, params.id).find(isAsked);
      const stored = live ? undefined : (await catalog.builds(actor, params.id)).find(isAsked);
      const found = live ?? stored;
      if (!found) throw new OutkeyError('not_found', `There is no build ${params.build}.`, 'Build the template again.');
      const logEntries = builds.logOf(found.id)?.entries.slice(logsOffset, logsOffset + limit) ?? [];
      const reason = stored?.reason && { ...stored.reason, logEntries: [] };
      return { templateID: found.templateId, buildID: found.id, status: found.status, logs: [], logEntries, reason };
    },
  );
}

export function nameRoutes(api: Api, { catalog, templates }: Deps): void {
  api.get('/templates/aliases/:id', { schema: { params } }, async ({ actor, params: { id: name } }) => {
    const own = (await catalog.builds(actor, name)).find(({ status }) => status !== 'error');
    if (!own && !(await templates.has(actor, name))) throw noSuchTemplate(name);
    return { templateID: own?.templateId ?? name, public: false };
  });

  api.get('/templates/:id/tags', { schema: { params } }, async ({ actor, params: { id } }) => {
    const builds = await catalog.builds(actor, id);
    // Harbor finds another process's build by its tag, so a build that runs is listed in place of the tag's holder.
    const listed = ['ready', 'building'].flatMap((status) => builds.filter((build) => build.status === status));
    const tags = listed.flatMap(({ id: buildID, tags, createdAt }) => tags.map((tag) => ({ tag, buildID, createdAt })));
    if (tags.length === 0) throw noSuchTemplate(id);
    return [...new Map(tags.map((each) => [each.tag, each])).values()];
  });

  api.post('/templates/tags', { schema: { body: assignBody } }, async ({ actor, body: { target, tags } }, reply) =>
    reply.code(201).send({ buildID: await catalog.assign(actor, target, tags), tags }),
  );

  api.delete('/templates/tags', { schema: { body: untagBody } }, async ({ actor, body: { name, tags } }, reply) => {
    await catalog.untag(actor, name, tags);
    return reply.code(204).send();
  });
}

/** The SDKs send no key with an upload, so this route needs a scope of its own. */
export function uploadRoute(api: Api, { auth, builds }: Deps): void {
  api.removeAllContentTypeParsers();
  api.addContentTypeParser('*', (_request, _body, done) => done(null));
  api.put(
    uploadPath(':id', ':hash'),
    { schema: { params: filesParams, querystring: uploadQuery } },
    async (request, reply) => {
      const { id, hash } = request.params;
      try {
        // The URL is for any HTTP client, and those label an archive in many ways.
        delete request.headers['content-type'];
        const body = bodyBytes(request, reply);
        await authorise(auth, uploadPath(id, hash), request.query.token).then((actor) =>
          auth.endWithToken(reply.raw, actor),
        );
        const size = Number(request.headers['content-length']);
        if (Number.isNaN(size)) throw invalidInput('The upload does not state its size.', 'Send a Content-Length.');
        await builds.upload(id, hash, body, size).catch((error: unknown) => {
          throw codeOf(error) === 'ECONNRESET'
            ? invalidInput('The upload broke off.', 'Build the template again.')
            : error;
        });
      } catch (error) {
        // Of a failed upload, the JavaScript SDK shows only the status line.
        if (error instanceof OutkeyError) reply.raw.statusMessage = textOf(error).replace(/[^ -~]/g, '?');
        throw error;
      }
      return reply.code(200).send();
    },
  );
}

function uploadPath(uploads: string, hash: string): string {
  return `/templates/uploads/${uploads}/${hash}`;
}

/** The token is made as a sandbox's access token is, for the upload's path, which no sandbox has as its id. */
function authorise(auth: E2bAuth, path: string, token: string): ReturnType<E2bAuth['accessHolder']> {
  return auth.accessHolder(path, token).catch((error: unknown) => {
    if (codeOf(error) !== 'unauthenticated') throw error;
    const message = "The upload's URL is not valid, or the key that asked for it has ended.";
    throw new OutkeyError('unauthenticated', message, 'Build the template again.');
  });
}

/** Only the caller itself is told this URL, so its own headers can be believed. */
function originOf({ headers, protocol, host }: FastifyRequest): string {
  return `${headers['x-forwarded-proto'] === 'https' ? 'https' : protocol}://${host}`;
}
