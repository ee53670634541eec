import { z } from 'zod';
import { execute, feedInput, followOutput, signalCommand, startCommand } from '../sandbox/commands.ts';
import type { Sandboxes } from '../sandbox/sandboxes.ts';
import { callerLeft, streamLines, type Api } from './http.ts';
import { execBody, execResult, inputQuery, outputQuery, processParams, sandboxParams } from './schemas.ts';
import { signalBody, startBody, type OutputLine } from './schemas.ts';

const PROCESSES = '/v1/sandboxes/:id/processes';

export function processRoutes(api: Api, sandboxes: Sandboxes): void {
  api.post(
    '/v1/sandboxes/:id/exec',
    { schema: { params: sandboxParams, body: execBody, response: { 200: execResult } } },
    ({ actor, params, body }, reply) => execute(sandboxes.get(actor, params.id), body, callerLeft(reply)),
  );

  api.post(
    PROCESSES,
    {
      schema: { params: sandboxParams, body: startBody, response: { 201: z.object({ id: z.string(), pid: z.int() }) } },
    },
    async ({ actor, params, body }, reply) =>
      reply.code(201).send(await startCommand(sandboxes.get(actor, params.id), body)),
  );

  api.get(
    `${PROCESSES}/:process/output`,
    { schema: { params: processParams, querystring: outputQuery } },
    (request, reply) =>
      streamLines(reply, async function* (left): AsyncGenerator<OutputLine> {
        const { actor, params, query } = request;
        for await (const event of followOutput(sandboxes.get(actor, params.id), params.process, query.offset, left)) {
          yield 'data' in event ? { ...event, data: event.data.toString('base64') } : event;
        }
      }),
  );

  api.post(
    `${PROCESSES}/:process/input`,
    { schema: { params: processParams, querystring: inputQuery } },
    async (request, reply) => {
      const { actor, params, query, raw } = request;
      const source = raw.iterator({ destroyOnReturn: false });
      await feedInput(sandboxes.get(actor, params.id), params.process, source, { ...query, signal: callerLeft(reply) });
      // The command may have stopped reading, so the rest of the body is of no use.
      return reply.code(204).header('connection', 'close').send();
    },
  );

  api.post(
    `${PROCESSES}/:process/signal`,
    { schema: { params: processParams, body: signalBody } },
    async (request, reply) => {
      const { actor, params, body } = request;
      await signalCommand(sandboxes.get(actor, params.id), params.process, body.signal);
      return reply.code(204).send();
    },
  );
}
