// A sandbox's copy of a git repository: a bundle goes in, and the guest's work comes back as another.
import { z } from 'zod';
import { guestDiff, guestWork } from '../../sandbox/repositories.ts';
import { objectId } from '../../sandbox/repository-state.ts';
import type { SandboxService } from '../../sandbox/service.ts';
import { type Api, bodyBytes, callerLeft, streamBytes } from '../http/api.ts';
import { OPERATORS } from '../../auth/roles.ts';
import { wakeQuery } from './processes.ts';
import { sandboxParams as params, subject } from './schemas.ts';

const REPOSITORY = '/v1/sandboxes/:id/repository';

const deliveryQuery = z.strictObject({
  base: objectId.optional(),
  start: objectId,
  tree: objectId,
  branch: z.string().regex(/^[^\0-\x20]{1,1024}$/, "Give a branch's name"),
  subfolder: z
    .string()
    .regex(/^(?!\/|(.*\/)?\.\.(\/|$))[^\0]{0,4096}$/s, 'Give a path within the repository')
    .default(''),
});
const bundleQuery = z
  .strictObject({ commit: objectId.optional(), tree: objectId.optional() })
  .refine(({ commit, tree }) => !commit !== !tree, 'Give either a commit or a tree');

const inGuest = { callers: OPERATORS, onOwner: { wakes: true } };

export function repositoryRoutes(
  api: Api,
  { repositories, files }: Pick<SandboxService, 'repositories' | 'files'>,
): void {
  api.put(
    REPOSITORY,
    {
      config: { ...inGuest, summary: 'Give a sandbox a repository, as a git bundle', takesBytes: true },
      schema: { params, querystring: deliveryQuery },
    },
    async (request, reply) => {
      const {
        actor,
        params: { id },
        query,
      } = request;
      await repositories.send(actor, id, query, bodyBytes(request, reply), callerLeft(reply));
      return reply.code(204).send();
    },
  );

  api.post(
    `${REPOSITORY}/commit`,
    {
      config: { ...inGuest, summary: "Commit the guest's work, and leave its branch alone" },
      schema: { params, response: { 200: guestWork } },
    },
    ({ actor, params: { id } }, reply) => repositories.commit(actor, id, callerLeft(reply)),
  );

  api.post(
    `${REPOSITORY}/diff`,
    {
      config: { ...inGuest, summary: 'Have the guest describe its change, as a patch', inConsole: true },
      schema: { params, querystring: wakeQuery, response: { 200: guestDiff } },
    },
    ({ actor, params: { id }, query }, reply) => repositories.diff(actor, id, { ...query, signal: callerLeft(reply) }),
  );

  api.get(
    `${REPOSITORY}/bundle`,
    {
      config: { ...inGuest, summary: "Get the guest's work, as a git bundle" },
      schema: { params, querystring: bundleQuery },
    },
    ({ actor, params: { id }, query: { commit, tree = '' } }, reply) =>
      streamBytes(reply, (left) => repositories.bundle(actor, id, commit ? { commit } : { tree }, left)),
  );

  api.put(
    `${REPOSITORY}/pulled`,
    {
      config: { callers: OPERATORS, onOwner: {}, summary: "Note that the guest's work is safe elsewhere" },
      schema: { params, body: z.strictObject({ commit: objectId }) },
    },
    async ({ actor, params: { id }, body }, reply) => {
      await repositories.markPulled(actor, id, body.commit);
      return reply.code(204).send();
    },
  );

  api.post(
    '/v1/scans',
    {
      config: {
        callers: OPERATORS,
        summary: 'Find stored secrets in bytes that are bound for a guest',
        takesBytes: true,
      },
      schema: {
        querystring: z.strictObject({ guessable: z.stringbool().default(false), subject: subject.optional() }),
        response: { 200: z.object({ offsets: z.array(z.int()) }) },
      },
    },
    async (request, reply) => ({ offsets: await files.scan(request.actor, bodyBytes(request, reply), request.query) }),
  );
}
