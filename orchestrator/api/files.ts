import { z } from 'zod';
import { download, fileSchema, listFiles, mostFileBytes, statFile, upload, watchFiles } from '../guest/files.ts';
import { recordLifecycle } from '../sandbox/acts.ts';
import type { Sandboxes } from '../sandbox/sandboxes.ts';
import { visit, visitStreaming, visitUntilDone } from '../sandbox/visit.ts';
import { bodyBytes, callerLeft, streamBytes, streamLines, type Api } from './http.ts';
import { placeQuery, sandboxParams as params, uploadQuery, watchQuery } from './schemas.ts';

const FILES = '/v1/sandboxes/:id/files';

export function fileRoutes(api: Api, sandboxes: Sandboxes): void {
  const schema = { params, querystring: placeQuery };

  api.get(`${FILES}/stat`, { schema: { ...schema, response: { 200: fileSchema } } }, (request) =>
    visitUntilDone(sandboxes.get(request.actor, request.params.id), (agent) => statFile(agent, request.query)),
  );

  api.get(
    `${FILES}/list`,
    { schema: { ...schema, response: { 200: z.object({ files: z.array(fileSchema) }) } } },
    async (request) => ({
      files: await visitUntilDone(sandboxes.get(request.actor, request.params.id), (agent) =>
        listFiles(agent, request.query),
      ),
    }),
  );

  api.get(`${FILES}/watch`, { schema: { params, querystring: watchQuery } }, (request, reply) =>
    streamLines(reply, (left) =>
      visitStreaming(sandboxes.get(request.actor, request.params.id), (agent) =>
        watchFiles(agent, request.query, left),
      ),
    ),
  );

  for (const [route, out, into] of [
    ['content', 'read', 'write'],
    ['archive', 'pack', 'unpack'],
  ] as const) {
    api.get(`${FILES}/${route}`, { schema }, async (request, reply) => {
      const sandbox = sandboxes.get(request.actor, request.params.id);
      await recordLifecycle(sandbox, request.actor, 'files.read', { path: request.query.path });
      const maxBytes = mostFileBytes((await sandbox.template()).shape);
      await streamBytes(reply, (signal) =>
        visitStreaming(sandbox, (agent) => download(agent, { ...request.query, op: out }, { maxBytes, signal })),
      );
    });

    api.put(`${FILES}/${route}`, { schema: { params, querystring: uploadQuery } }, async (request, reply) => {
      const [source, left] = [bodyBytes(request, reply), callerLeft(reply)];
      const sandbox = sandboxes.get(request.actor, request.params.id);
      await recordLifecycle(sandbox, request.actor, 'files.write', { path: request.query.path });
      await visit(sandbox, (agent) => upload(agent, { ...request.query, op: into }, source, left));
      return reply.code(204).send();
    });
  }
}
