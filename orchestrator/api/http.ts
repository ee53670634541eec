// What the routes share: the caller, errors and streamed replies.
import { once } from 'node:events';
import type { FastifyInstance, FastifyReply } from 'fastify';
import type {
  FastifyBaseLogger,
  RawReplyDefaultExpression,
  RawRequestDefaultExpression,
  RawServerDefault,
} from 'fastify';
import { hasZodFastifySchemaValidationErrors, type ZodTypeProvider } from 'fastify-type-provider-zod';
import { codeOf, messageOf, OutkeyError } from '../../core/errors.ts';
import type { Actor } from '../sandbox/services.ts';
import type { ErrorBody } from './schemas.ts';

export type Api = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  ZodTypeProvider
>;

declare module 'fastify' {
  interface FastifyRequest {
    readonly actor: Actor;
  }
}

export const MAX_BODY_BYTES = 8 * 1024 * 1024;

export function toOutkeyError(error: unknown, log: FastifyBaseLogger): OutkeyError {
  if (error instanceof OutkeyError) return error;
  if (hasZodFastifySchemaValidationErrors(error)) {
    const problems = error.validation
      .slice(0, 3)
      .map((issue) => `${issue.instancePath.slice(1) || 'request'}: ${issue.message}`);
    return new OutkeyError(
      'invalid_input',
      `${problems.join('; ').slice(0, 1000)}.`,
      'See docs/api.md for what the route takes.',
    );
  }
  const status = error instanceof Error && 'statusCode' in error ? Number(error.statusCode) : 500;
  if (status === 413)
    return new OutkeyError('too_large', `A body holds at most ${MAX_BODY_BYTES} bytes.`, 'Stream large input.');
  if (status < 500)
    return new OutkeyError('invalid_input', messageOf(error), 'Send JSON, with `Content-Type: application/json`.');
  log.error({ err: error }, 'a call failed');
  if (codeOf(error) === 'ENOSPC')
    return new OutkeyError('unavailable', "The host's disk is full.", 'Free some space and try again.');
  return new OutkeyError('internal', `Outkey failed: ${messageOf(error)}.`, 'See daemon.log in the home folder.');
}

export function errorBody({ code, message, fix }: OutkeyError): ErrorBody {
  return { error: code, message, fix };
}

/** Aborts when the reply is over, which before its end means that the caller went away. */
export function callerLeft(reply: FastifyReply): AbortSignal {
  const controller = new AbortController();
  if (reply.raw.destroyed) controller.abort();
  reply.raw.once('close', () => controller.abort());
  return controller.signal;
}

/** Replies with JSON Lines, as fast as the caller reads them. A failure is the status if it comes first, else the last line. */
export async function streamLines(
  reply: FastifyReply,
  lines: (left: AbortSignal) => AsyncIterable<object>,
): Promise<void> {
  const signal = callerLeft(reply);
  const { raw } = reply;
  try {
    for await (const line of lines(signal)) {
      if (!raw.headersSent) reply.hijack().raw.writeHead(200, { 'content-type': 'application/x-ndjson' });
      if (!raw.write(`${JSON.stringify(line)}\n`)) await once(raw, 'drain', { signal });
    }
  } catch (error) {
    if (!signal.aborted && !raw.headersSent) throw error;
    if (!signal.aborted) raw.write(`${JSON.stringify(errorBody(toOutkeyError(error, reply.log)))}\n`);
  }
  reply.hijack().raw.end();
}
