// Puts the REST API together. The hooks run in the order in which they are added here.
import Fastify, { type FastifyBaseLogger, type FastifyReply, LogController } from 'fastify';
import { serializerCompiler, validatorCompiler, type ZodTypeProvider } from 'fastify-type-provider-zod';
import type { AdminService } from '../../../broker/admin/service.ts';
import type { AuditReader } from '../../../broker/audit/query/reader.ts';
import type { AuditService } from '../../../broker/audit/service.ts';
import type { ConsentService } from '../../../broker/consent/service.ts';
import type { Actor } from '../../../core/actor.ts';
import { OutkeyError } from '../../../core/errors.ts';
import type { ConfigChanges } from '../../../core/live-config.ts';
import { VERSION } from '../../../core/version.ts';
import type { ApiTokens } from '../../auth/tokens.ts';
import type { Membership } from '../../fleet/membership.ts';
import type { SandboxService } from '../../sandbox/service.ts';
import type { AccessStore } from '../../store/access.ts';
import type { TenantService } from '../../teams/tenants.ts';
import type { UsageReports } from '../../teams/usage.ts';
import {
  type Api,
  BYTES,
  errorBody,
  MAX_BODY_BYTES,
  refuseOtherRoutes,
  toOutkeyError,
  withCause,
} from '../http/api.ts';
import { RequestRouter } from '../http/routing.ts';
import type { Metrics } from '../metrics.ts';
import type { Ports } from '../ports/ports.ts';
import { accessRoutes } from './access.ts';
import { approvalRoutes, guardrailRoutes, policyRoutes, secretRoutes } from './admin.ts';
import { auditRoutes } from './audit.ts';
import { guardRoutes } from './auth.ts';
import { checkpointRoutes } from './checkpoints.ts';
import { codeRoutes } from './code.ts';
import { type ConsoleDeps, consoleRoutes } from './console.ts';
import { fileRoutes } from './files.ts';
import { type FleetLock, rememberReplies } from './idempotency.ts';
import { nodeRoutes } from './nodes.ts';
import { describeRoutes } from './openapi.ts';
import { portRoutes } from './ports.ts';
import { processRoutes, wakeQuery } from './processes.ts';
import { sandboxRoutes } from './sandboxes.ts';
import { sandboxParams, sandboxReference } from './schemas.ts';
import { consentRoutes, subjectRoutes } from './subjects.ts';
import { suggestionRoutes } from './suggestions.ts';
import { templateRoutes } from './templates.ts';
import { tenantRoutes } from './tenants.ts';
import { tokenRoutes } from './tokens.ts';
import { treeRoutes } from './tree.ts';
import { usageRoutes } from './usage.ts';
import type { ZodObject } from 'zod';
import { repositoryRoutes } from './repositories.ts';

interface DaemonControl {
  metrics: Metrics;
  /** Says how many VMs wait in the pool. */
  warm(): number;
  shutDown(): void;
  compareConfig(): ConfigChanges;
  reload(actor: Actor): Promise<ConfigChanges>;
}

interface ApiDeps {
  sandboxes: SandboxService;
  admin: AdminService;
  consents: ConsentService;
  tokens: ApiTokens;
  tenants: TenantService;
  usage: UsageReports;
  /** Throws while a fleet has a node of an earlier release. */
  requireUpgraded(novelty: string): Promise<void>;
  ports: Ports;
  replies: AccessStore;
  auditReader: AuditReader;
  auditService: AuditService;
  daemon: DaemonControl;
  console: Omit<ConsoleDeps, 'requireUpgraded'>;
  fleet: (Pick<Membership, 'sandboxes' | 'nodes'> & { lock: FleetLock }) | undefined;
}

export async function createApi(log: FastifyBaseLogger, deps: ApiDeps): Promise<Api> {
  const { sandboxes, admin, daemon, fleet } = deps;
  const router = fleet && new RequestRouter(fleet.sandboxes, 'api');
  const api = createServer(log, sandboxes);
  guardRoutes(api, { ...deps, tenantStore: deps.console.authority.tenants }, fleet?.sandboxes.peers);
  resolveSandboxes(api, sandboxes);
  if (router) routeToOwners(api, router);
  rememberReplies(api, deps.replies, fleet?.lock);
  api.addHook('onResponse', async ({ method, routeOptions: { url } }, { statusCode, elapsedTime }) =>
    daemon.metrics.observeCall(url ? `${method} ${url}` : 'none', statusCode, elapsedTime / 1000),
  );

  await describeRoutes(api);
  consoleRoutes(api, { ...deps.console, requireUpgraded: deps.requireUpgraded });
  daemonRoutes(api, daemon);
  nodeRoutes(api, fleet && router && { nodes: fleet.nodes, router });
  tenantRoutes(api, deps.tenants);
  usageRoutes(api, deps.usage);
  tokenRoutes(api, deps);
  auditRoutes(api, deps.auditReader, deps.auditService);
  for (const routes of [policyRoutes, guardrailRoutes, approvalRoutes, secretRoutes]) routes(api, admin);
  suggestionRoutes(api, deps);
  sandboxRoutes(api, sandboxes, admin, router);
  treeRoutes(api, sandboxes, admin);
  checkpointRoutes(api, sandboxes, deps);
  accessRoutes(api, sandboxes.access);
  subjectRoutes(api, deps, sandboxes.access);
  consentRoutes(api, deps.consents);
  templateRoutes(api, { ...deps, templates: sandboxes.templates });
  processRoutes(api, sandboxes.commands);
  codeRoutes(api, sandboxes.commands.code);
  fileRoutes(api, sandboxes.files);
  repositoryRoutes(api, sandboxes);
  portRoutes(api, deps.ports);
  return api;
}

function createServer(log: FastifyBaseLogger, sandboxes: Pick<SandboxService, 'explainAbsence'>): Api {
  const api = Fastify({
    loggerInstance: log,
    logController: new LogController({ disableRequestLogging: true }),
    bodyLimit: MAX_BODY_BYTES,
    forceCloseConnections: true,
    exposeHeadRoutes: false,
    // Each route bounds its own parameters, and a subject takes up to twelve characters for one of its own.
    routerOptions: { maxParamLength: 4096 },
    frameworkErrors: (error, _request, reply: FastifyReply) => sendError(reply, error),
  }).withTypeProvider<ZodTypeProvider>();
  api.setValidatorCompiler(validatorCompiler);
  api.setSerializerCompiler(serializerCompiler);
  api.setErrorHandler(async (error, { actor }, reply) => {
    sendError(reply, await withCause(error, actor, sandboxes));
    return reply;
  });
  refuseOtherRoutes(
    api,
    ({ method, url }) => new OutkeyError('not_found', `There is no route ${method} ${url}.`, 'See docs/api.md.'),
  );

  // A route that takes bytes reads them from the raw request, as they come.
  api.removeContentTypeParser('text/plain');
  api.addContentTypeParser(BYTES, (_request, _payload, done) => done(null));
  api.addHook('preValidation', async (request) => void (request.body ??= {}));
  return api;
}

/** Replaces a sandbox's name or prefix with its id, before anything else reads the parameter. */
function resolveSandboxes(api: Api, sandboxes: Pick<SandboxService, 'resolve'>): void {
  api.addHook('onRequest', async ({ actor, params, routeOptions: { schema } }) => {
    if ((schema?.params as ZodObject | undefined)?.shape.id !== sandboxReference) return;
    // The route itself refuses a reference that is malformed.
    const reference = sandboxParams.safeParse(params).data?.id;
    if (reference) Object.assign(params as object, { id: await sandboxes.resolve(actor, reference) });
  });
}

/** Lets any node answer for any sandbox. */
function routeToOwners(api: Api, router: RequestRouter): void {
  router.fleet.peers.serve('api', api.routing);
  api.addHook('onRequest', async ({ actor, params, query, routeOptions }, reply) => {
    const { onOwner } = routeOptions.config;
    // The route itself refuses an id that is malformed.
    const id = onOwner && sandboxParams.safeParse(params).data?.id;
    if (!id) return;
    // A sandbox that stays paused needs no room on any node.
    const wakes = onOwner.wakes && wakeQuery.safeParse(query).data?.wake;
    await router.toOwner(reply, { ...onOwner, wakes, actor, id });
  });
}

function daemonRoutes(api: Api, { metrics, warm, shutDown, compareConfig, reload }: DaemonControl): void {
  // A caller without a token has no actor, and is told no more than the status.
  api.get('/healthz', { config: { callers: 'anyone', summary: 'Say that the daemon is up' } }, ({ actor }) => ({
    status: 'ok',
    ...(actor && { version: VERSION, pid: process.pid, warm: warm() }),
  }));
  api.get('/metrics', { config: { callers: 'host', summary: 'Give Prometheus metrics' } }, async (_request, reply) => {
    const { type, text } = await metrics.render();
    return reply.type(type).send(text);
  });
  api.get(
    '/v1/config',
    { config: { callers: 'host', summary: 'Compare config.yaml with what is in force' } },
    async () => compareConfig(),
  );
  api.post('/v1/config/reload', { config: { callers: 'host', summary: 'Apply config.yaml' } }, ({ actor }) =>
    reload(actor),
  );
  api.post('/v1/shutdown', { config: { callers: 'host', summary: 'Stop the daemon' } }, (_request, reply) => {
    reply.raw.once('close', shutDown);
    return reply.code(202).send({ pid: process.pid });
  });
}

function sendError(reply: FastifyReply, thrown: unknown): void {
  const error = toOutkeyError(thrown, reply.log);
  if (error.code === 'unauthenticated') reply.headers({ 'www-authenticate': 'Bearer', connection: 'close' });
  void reply.code(error.status).send(errorBody(error));
}
