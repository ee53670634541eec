// What E2B runs inside a sandbox on port 49999. Here it is answered on the host, like envd.
import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { codeOf, OutkeyError } from '../../../../core/errors.ts';
import { newId } from '../../../../core/ids.ts';
import { CONTEXT_NAME, NoSuchContext } from '../../../runtime/guest/cells.ts';
import { type Context, DEFAULT_CONTEXT } from '../../../sandbox/code.ts';
import { type Api, callerLeft, stream } from '../../http/api.ts';
import { noNul, variables } from '../../http/schemas.ts';
import { TRAFFIC_TOKEN_HEADER } from '../auth.ts';
import { isGone, requireAwake } from '../envd/caller.ts';
import { withKeepalive } from '../envd/keepalive.ts';
import { NotRunning, textOf } from '../errors.ts';
import type { E2bDeps } from '../routes.ts';
import { encodeLine, KEEPALIVE, toLine } from './events.ts';

const KEEPALIVE_MS = 5000;
const LANGUAGE = 'python';
/** E2B's kernels run as root, in the user's home. */
const USER = 'root';
const HOME = '/home/user';

const language = z
  .string()
  .trim()
  .toLowerCase()
  .pipe(z.literal(LANGUAGE, 'Outkey runs only Python cells. Start a cell with %%bash, or run a command'))
  .nullish();
const contextId = z.string().max(256);
const executeBody = z
  .object({ code: z.string(), context_id: contextId.nullish(), language, env_vars: variables.nullish() })
  .refine((body) => !body.context_id || !body.language, 'Give either context_id or language');
const contextBody = z.object({ language, cwd: noNul(4096).nullish() });
const params = z.object({ context: contextId });

export function interpreterRoutes(api: Api, { entries, auth, router }: E2bDeps): void {
  const { code } = entries.sandboxes.commands;
  // The clients name JSON as the type even where they send no body.
  const parseJson = api.getDefaultJsonParser('error', 'error');
  api.removeAllContentTypeParsers();
  api.addContentTypeParser<string>('application/json', { parseAs: 'string' }, (request, body, done) =>
    body === '' ? done(null, {}) : parseJson(request, body, done),
  );

  api.addHook('onRequest', async (request, reply) => {
    const { headers, routeOptions } = request;
    const id = sandboxOf(request);
    // The clients send the access token only with a cell. The traffic token must not be enough to run one.
    const actor =
      headers['x-access-token'] !== undefined || routeOptions.url?.endsWith('/execute')
        ? await auth.accessHolder(id, String(headers['x-access-token']))
        : await auth.trafficHolder(id, String(headers[TRAFFIC_TOKEN_HEADER]));
    request.setDecorator('actor', actor);
    await requireAwake(entries, actor, id);
    auth.endWithToken(reply.raw, actor);
    await router?.toOwner(reply, { actor, id, wakes: true });
  });

  /** To a client, a 502 means that the sandbox is gone, so a kernel's failure gets another status. */
  function explain(request: FastifyRequest, error: unknown): unknown {
    if (isGone(entries.sandboxes, sandboxOf(request), error)) return new NotRunning(sandboxOf(request));
    if (!(error instanceof OutkeyError) || codeOf(error) !== 'guest_failure') return error;
    return new OutkeyError('internal', error.message, error.fix);
  }

  async function change(op: 'open' | 'restart' | 'close', context: Context, reply: FastifyReply): Promise<void> {
    const { request } = reply;
    await code.change(request.actor, sandboxOf(request), op, context, callerLeft(reply)).catch((error: unknown) => {
      const isUnusedDefault = error instanceof NoSuchContext && context.context === DEFAULT_CONTEXT;
      if (!isUnusedDefault) throw explain(request, error);
    });
  }

  api.post('/execute', { schema: { body: executeBody } }, async (request, reply) => {
    const { actor, body } = request;
    const cell = { ...contextNamed(body.context_id || DEFAULT_CONTEXT), code: body.code, env: body.env_vars ?? {} };
    async function* lines(left: AbortSignal): AsyncGenerator<object> {
      try {
        for await (const event of code.run(actor, sandboxOf(request), cell, left)) yield toLine(event);
      } catch (error) {
        throw explain(request, error);
      }
    }
    const failure = await stream(
      reply,
      { 'content-type': 'application/x-ndjson' },
      (left) => withKeepalive(lines(left), KEEPALIVE, KEEPALIVE_MS),
      encodeLine,
    );
    // The clients tell a killed sandbox by a broken connection, and take a clean end without an error for success.
    if (failure instanceof NotRunning) return void reply.raw.destroy();
    reply.raw.end(
      failure && encodeLine({ type: 'error', name: nameOf(failure), value: textOf(failure), traceback: '' }),
    );
  });

  api.post('/contexts', { schema: { body: contextBody } }, async ({ body }, reply) => {
    const [id, cwd] = [newId('context'), body.cwd || HOME];
    await change('open', { ...contextNamed(id), cwd, creates: true }, reply);
    return { id, language: LANGUAGE, cwd };
  });

  api.get('/contexts', async (request, reply) => {
    const found = await code
      .list(request.actor, sandboxOf(request), USER, callerLeft(reply))
      .catch((error: unknown) => Promise.reject(explain(request, error)));
    const all = [{ name: DEFAULT_CONTEXT, cwd: HOME }, ...found.filter(({ name }) => name !== DEFAULT_CONTEXT)];
    return all.map(({ name, cwd }) => ({ id: name, language: LANGUAGE, cwd }));
  });

  api.post('/contexts/:context/restart', { schema: { params } }, async ({ params: { context } }, reply) => {
    await change('restart', contextNamed(context), reply);
    return {};
  });

  api.delete('/contexts/:context', { schema: { params } }, async ({ params: { context } }, reply) => {
    await change('close', { ...contextNamed(context), creates: false }, reply);
    return {};
  });

  api.get('/health', async () => 'OK');
}

function sandboxOf({ headers }: FastifyRequest): string {
  return String(headers['e2b-sandbox-id']);
}

function contextNamed(context: string): Context {
  if (!CONTEXT_NAME.test(context)) throw new NoSuchContext();
  return { context, user: USER, cwd: HOME, hasE2bFormats: true, creates: context === DEFAULT_CONTEXT };
}

/** These are E2B's names for a cell that did not reach its end. */
function nameOf({ code }: OutkeyError): string {
  return code === 'internal' ? 'UnexpectedEndOfExecution' : 'ExecutionAborted';
}
