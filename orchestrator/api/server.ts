import Fastify, { type FastifyBaseLogger } from 'fastify';
import { serializerCompiler, validatorCompiler, type ZodTypeProvider } from 'fastify-type-provider-zod';
import { OutkeyError } from '../../core/errors.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { consoleActor } from '../console/listener.ts';
import type { Metrics } from '../metrics.ts';
import type { Ports } from '../ports/ports.ts';
import type { Sandboxes } from '../sandbox/sandboxes.ts';
import type { Actor } from '../sandbox/services.ts';
import { auditRoutes } from './audit.ts';
import { catalogueRoutes } from './catalogue.ts';
import { checkpointRoutes } from './checkpoints.ts';
import { consoleRoutes } from './console.ts';
import { fileRoutes } from './files.ts';
import { governanceRoutes } from './governance.ts';
import { BYTES, errorBody, MAX_BODY_BYTES, toOutkeyError, type Api } from './http.ts';
import { portRoutes } from './ports.ts';
import { processRoutes } from './processes.ts';
import { sandboxRoutes } from './sandboxes.ts';

export interface ApiDependencies {
  log: FastifyBaseLogger;
  sandboxes: Sandboxes;
  ports: Ports;
  metrics: Metrics;
  shutDown: () => void;
}

export function createApi({ log, sandboxes, ports, metrics, shutDown }: ApiDependencies): Api {
  const api = Fastify({
    loggerInstance: log,
    disableRequestLogging: true,
    bodyLimit: MAX_BODY_BYTES,
    forceCloseConnections: true,
  }).withTypeProvider<ZodTypeProvider>();
  api.setValidatorCompiler(validatorCompiler);
  api.setSerializerCompiler(serializerCompiler);
  api.decorateRequest('actor', {
    getter() {
      return consoleActor(this.raw) ?? localAdmin(this.headers['x-outkey-actor']);
    },
  });
  api.addHook('onResponse', async ({ method, routeOptions }, { statusCode, elapsedTime }) =>
    metrics.observeCall(routeOptions.url ? `${method} ${routeOptions.url}` : 'none', statusCode, elapsedTime / 1000),
  );

  // A route that takes bytes reads them from the raw request, as they come.
  api.removeContentTypeParser('text/plain');
  api.addContentTypeParser(BYTES, (_request, _payload, done) => done(null));
  api.addHook('preValidation', async (request) => void (request.body ??= {}));

  api.setErrorHandler((thrown, request, reply) => {
    const error = toOutkeyError(thrown, request.log);
    return reply.code(error.status).send(errorBody(error));
  });
  api.setNotFoundHandler(({ method, url }) => {
    throw new OutkeyError('not_found', `There is no route ${method} ${url}.`, 'See docs/api.md.');
  });

  api.get('/healthz', () => ({ status: 'ok', pid: process.pid, warm: sandboxes.services.pool.ready }));
  api.get('/metrics', async (_request, reply) => {
    const { type, text } = await metrics.render();
    return reply.type(type).send(text);
  });
  api.post('/v1/shutdown', (_request, reply) => {
    reply.raw.once('close', shutDown);
    return reply.code(202).send({ pid: process.pid });
  });
  auditRoutes(api, sandboxes.services);
  governanceRoutes(api, sandboxes);
  sandboxRoutes(api, sandboxes);
  checkpointRoutes(api, sandboxes);
  processRoutes(api, sandboxes);
  fileRoutes(api, sandboxes);
  portRoutes(api, sandboxes, ports);
  catalogueRoutes(api, sandboxes);
  consoleRoutes(api, sandboxes.services.authority.journal);
  return api;
}

/** Whoever can open the socket owns the home, so their word on who they are is as good as any. */
function localAdmin(claimed: unknown): Actor {
  return { tenant: DEFAULT_TENANT, name: /^local:[\w.@:-]{1,64}$/.test(String(claimed)) ? String(claimed) : 'local' };
}
