// Serves E2B's SDKs on one port: their REST API, what they would ask of servers inside a sandbox, and its ports.
import Fastify, { type FastifyBaseLogger, type FastifyReply, LogController } from 'fastify';
import { validatorCompiler, type ZodTypeProvider } from 'fastify-type-provider-zod';
import type { E2bConfig } from '../../../core/config.ts';
import { type Api, MAX_BODY_BYTES, refuseOtherRoutes, toOutkeyError, withCause } from '../http/api.ts';
import { envdRoutes } from './envd/routes.ts';
import { statusOf, textOf, unsupported } from './errors.ts';
import { type E2bDeps, restRoutes } from './routes.ts';
import type { ApiTokens } from '../../auth/tokens.ts';
import type { FleetSandboxes } from '../../fleet/fleet-sandboxes.ts';
import type { SandboxService } from '../../sandbox/service.ts';
import type { E2bEntryStore } from '../../store/e2b-entries.ts';
import { RequestRouter } from '../http/routing.ts';
import { E2bAuth } from './auth.ts';
import { Entries } from './entries.ts';
import { startTimeouts } from './timeouts.ts';
import type { TcpService } from '../http/tcp.ts';
import type { Ports } from '../ports/ports.ts';
import { dispatcher, INTERPRETER_PREFIX } from './dispatch.ts';
import { GuestPorts } from './guest-ports.ts';
import { interpreterRoutes } from './interpreter/routes.ts';

const INSTEAD: Record<string, string> = {
  templates: 'Use `outkey template build`, and give its name to Sandbox.create.',
  secrets: 'Use `outkey secret set`, and name the secret in the policy.',
  volumes: 'Keep files in a snapshot.',
};

interface Deps {
  sandboxes: SandboxService;
  fleet: FleetSandboxes | undefined;
  tokens: ApiTokens;
  signingKey(): Promise<Buffer>;
  store: E2bEntryStore;
  ports: Pick<Ports, 'exchange'>;
  config: E2bConfig;
}

/** `stop` ends the timeouts. The caller makes the API listen. */
export async function openE2b(
  log: FastifyBaseLogger,
  { sandboxes, fleet, tokens, signingKey, store, ports, config }: Deps,
): Promise<{ api: TcpService; stop(): void }> {
  const entries = await Entries.open(sandboxes, store);
  const router = fleet && new RequestRouter(fleet, 'e2b');
  const auth = new E2bAuth(tokens, signingKey);
  const api = await createApi(log, { entries, auth, router, domain: config.domain });
  const guestPorts = new GuestPorts({ entries, auth, store, ports, publicPorts: config.publicPorts, log });
  return { api: dispatcher(api, guestPorts), stop: startTimeouts(entries) };
}

async function createApi(log: FastifyBaseLogger, deps: E2bDeps): Promise<Api> {
  const api: Api = Fastify({
    loggerInstance: log,
    logController: new LogController({ disableRequestLogging: true }),
    bodyLimit: MAX_BODY_BYTES,
    exposeHeadRoutes: false,
    frameworkErrors: (error, _request, reply: FastifyReply) => sendError(reply, error),
  }).withTypeProvider<ZodTypeProvider>();
  api.setValidatorCompiler(validatorCompiler);
  api.decorateRequest('actor');
  api.setErrorHandler(async (error, { actor }, reply) => {
    sendError(reply, await withCause(error, actor, deps.entries.sandboxes));
    return reply;
  });
  // A 404 would be read as a missing sandbox.
  refuseOtherRoutes(api, ({ method, url }) => {
    const [path = ''] = url.replace(INTERPRETER_PREFIX, '').slice(0, 200).split('?', 1);
    const [, fix = 'See docs/e2b.md for what it serves.'] =
      Object.entries(INSTEAD).find(([part]) => path.includes(`/${part}`)) ?? [];
    return unsupported(`E2B's route ${method} ${path}`, fix);
  });
  await api.register(async (scope: Api) => restRoutes(scope, deps));
  await api.register(async (scope: Api) => envdRoutes(scope, deps));
  await api.register(async (scope: Api) => interpreterRoutes(scope, deps), { prefix: INTERPRETER_PREFIX });
  await api.ready();

  deps.router?.fleet.peers.serve('e2b', api.routing);
  return api;
}

function sendError(reply: FastifyReply, thrown: unknown): void {
  const error = toOutkeyError(thrown, reply.log);
  // A stranger must not keep an idle connection, and a bad traffic token is refused with a 403.
  const isStranger = error.code === 'unauthenticated' || (error.code === 'permission_denied' && !reply.request.actor);
  if (isStranger) reply.header('connection', 'close');
  const status = statusOf(error);
  void reply.code(status).send({ code: status, message: textOf(error) });
}
