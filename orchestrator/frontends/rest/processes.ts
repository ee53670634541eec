import { z } from 'zod';
import { processSchema } from '../../runtime/guest/agent.ts';
import type { SandboxCommands } from '../../sandbox/commands.ts';
import { type Api, bodyBytes, callerLeft, streamLines } from '../http/api.ts';
import { OPERATORS } from '../../auth/roles.ts';
import { digestOfCall } from './idempotency.ts';
import { execBody, execResult, flag, inputQuery, outputQuery, processParams, sandboxParams } from './schemas.ts';
import { signalBody, startBody, startResult, terminalSize, type OutputLine } from './schemas.ts';

const PROCESSES = '/v1/sandboxes/:id/processes';

const inGuest = { callers: OPERATORS, onOwner: { wakes: true } };
const followUp = { callers: OPERATORS, onOwner: { wakes: true, isFollowUp: true }, inConsole: true };

export const wakeQuery = z.object({ wake: flag.default(true) });
const numberedInputQuery = inputQuery
  .extend({
    writer: z
      .string()
      .regex(/^[\w-]{1,64}$/, 'Use up to 64 letters, digits, hyphens and underscores')
      .optional(),
    sequence: z.coerce
      .number()
      .int()
      .min(1)
      .max(2 ** 31)
      .optional(),
  })
  .refine(({ writer, sequence }) => !writer === !sequence, 'Give both a writer and a sequence, or neither');

export function processRoutes(api: Api, commands: SandboxCommands): void {
  api.post(
    '/v1/sandboxes/:id/exec',
    {
      config: { ...inGuest, summary: 'Run a command to its end' },
      schema: { params: sandboxParams, body: execBody, response: { 200: execResult } },
    },
    ({ actor, params, body }, reply) => commands.exec(actor, params.id, body, callerLeft(reply)),
  );

  api.post(
    PROCESSES,
    {
      config: { ...inGuest, summary: 'Start a command', idempotent: 'one node', inConsole: true },
      schema: { params: sandboxParams, body: startBody, response: { 201: startResult } },
    },
    async (request, reply) => {
      const { actor, params, body } = request;
      const digest = digestOfCall(request);
      const started = await commands.start(actor, params.id, body, { processId: digest && `p-${digest.slice(0, 16)}` });
      return reply.code(201).send({ ...started, notice: commands.takeNotice(actor, params.id) });
    },
  );

  api.get(
    PROCESSES,
    {
      config: { ...inGuest, summary: 'List commands', inConsole: true },
      schema: {
        params: sandboxParams,
        querystring: wakeQuery,
        response: { 200: z.object({ processes: z.array(processSchema) }) },
      },
    },
    async ({ actor, params, query }) => ({ processes: await commands.list(actor, params.id, query) }),
  );

  api.get(
    `${PROCESSES}/:process/output`,
    {
      config: {
        ...followUp,
        summary: "Follow a command's output, as JSON Lines",
        onOwner: { ...followUp.onOwner, isStream: true },
      },
      schema: { params: processParams, querystring: outputQuery.extend(wakeQuery.shape) },
    },
    ({ actor, params: { id, process }, query }, reply) =>
      streamLines(reply, async function* (signal): AsyncGenerator<OutputLine> {
        for await (const event of commands.output(actor, id, { process, ...query, signal }))
          yield 'data' in event ? { ...event, data: event.data.toString('base64') } : event;
      }),
  );

  api.post(
    `${PROCESSES}/:process/input`,
    {
      config: { ...followUp, summary: "Send bytes to a command's input", takesBytes: true },
      schema: { params: processParams, querystring: numberedInputQuery },
    },
    async (request, reply) => {
      const {
        actor,
        params: { id, process },
        query: { close, writer, sequence },
      } = request;
      const write = writer && sequence ? { writer, sequence } : undefined;
      await commands.input(actor, id, { process, close, write, signal: callerLeft(reply) }, bodyBytes(request, reply));
      return reply.code(204).send();
    },
  );

  api.post(
    `${PROCESSES}/:process/signal`,
    {
      config: { ...followUp, summary: 'Signal a command' },
      schema: { params: processParams, querystring: wakeQuery, body: signalBody },
    },
    async ({ actor, params, query, body }, reply) => {
      await commands.signal(actor, params.id, params.process, body.signal, query);
      return reply.code(204).send();
    },
  );

  api.post(
    `${PROCESSES}/:process/resize`,
    {
      config: { ...followUp, summary: "Resize a command's terminal", onOwner: { isFollowUp: true } },
      schema: { params: processParams, body: terminalSize },
    },
    async ({ actor, params, body }, reply) => {
      await commands.resize(actor, params.id, params.process, body);
      return reply.code(204).send();
    },
  );
}
