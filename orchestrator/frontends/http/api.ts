// What the routes share: their declarations, the caller, errors and streamed replies.
import { once } from 'node:events';
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import type {
  FastifyBaseLogger,
  RawReplyDefaultExpression,
  RawRequestDefaultExpression,
  RawServerDefault,
} from 'fastify';
import { hasZodFastifySchemaValidationErrors, type ZodTypeProvider } from 'fastify-type-provider-zod';
import { invalidInput, isDiskFull, messageOf, OutkeyError } from '../../../core/errors.ts';
import type { Actor } from '../../../core/actor.ts';
import type { Callers } from '../../auth/roles.ts';
import type { Routing } from '../../fleet/routing.ts';
import type { SandboxService } from '../../sandbox/service.ts';
import { NoSuchSandbox } from '../../store/states.ts';

export type Api = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  ZodTypeProvider
>;

/** A route declares these about itself, in its `config`. The hooks that authorise, route and describe calls read them. */
interface RouteFacts {
  readonly callers: Callers;
  /** This is the route's line in the OpenAPI description. */
  readonly summary: string;
  /** In a fleet, the call is passed to the node that owns the sandbox `:id`. */
  readonly onOwner?: Routing;
  /** The route takes an Idempotency-Key. With `any node`, a repeat is not passed to one owner, so nodes take a lock. */
  readonly idempotent?: 'one node' | 'any node';
  /** A console session may call the route. */
  readonly inConsole?: boolean;
  /** The host's owner may name a tenant that does not exist yet. */
  readonly createsTenant?: boolean;
  /** The body is bytes, and not JSON. */
  readonly takesBytes?: boolean;
}

declare module 'fastify' {
  // oxlint-disable-next-line typescript/no-empty-object-type
  interface FastifyContextConfig extends Partial<RouteFacts> {}
  interface FastifyRequest {
    readonly actor: Actor;
  }
}

const LINGER_MS = 2000;

export const BYTES = 'application/octet-stream';
export const MAX_BODY_BYTES = 8 * 1024 * 1024;

export function toOutkeyError(error: unknown, log: FastifyBaseLogger): OutkeyError {
  if (error instanceof OutkeyError) return error;
  if (hasZodFastifySchemaValidationErrors(error)) {
    const problems = error.validation
      .slice(0, 3)
      .map((issue) => `${issue.instancePath.slice(1) || 'request'}: ${issue.message}`);
    return invalidInput(`${problems.join('; ').slice(0, 1000)}.`, 'See docs/api.md for what the route takes.');
  }
  const status = error instanceof Error && 'statusCode' in error ? Number(error.statusCode) : 500;
  if (status === 413)
    return new OutkeyError('too_large', `A body holds at most ${MAX_BODY_BYTES} bytes.`, 'Stream large input.');
  if (status < 500) return invalidInput(messageOf(error), 'Send JSON, with `Content-Type: application/json`.');
  log.error({ err: error }, 'a call failed');
  if (isDiskFull(error))
    return new OutkeyError('unavailable', "The host's disk is full.", 'Free some space and try again.');
  return new OutkeyError('internal', `Outkey failed: ${messageOf(error)}.`, 'See daemon.log in the data directory.');
}

/** Replaces "There is no sandbox" with the reason, if that is known. */
export async function withCause(
  error: unknown,
  actor: Actor | undefined,
  sandboxes: Pick<SandboxService, 'explainAbsence'>,
): Promise<unknown> {
  if (!actor || !(error instanceof NoSuchSandbox)) return error;
  return (await sandboxes.explainAbsence(actor, error.reference).catch(() => undefined)) ?? error;
}

export function errorBody({ code, message, fix }: OutkeyError): { error: string; message: string; fix: string } {
  return { error: code, message, fix };
}

/** Refuses a call to no route at once. A not-found handler would first take in its body, from anyone. */
export function refuseOtherRoutes(api: Api, refusal: (request: FastifyRequest) => OutkeyError): void {
  api.addHook('onRequest', async (request, reply) => {
    if (!request.is404) return;
    reply.header('connection', 'close');
    throw refusal(request);
  });
}

const departures = new WeakMap<FastifyReply, AbortSignal>();

/** Aborts when the reply is over, which before its end means that the caller went away. Retries share one signal. */
export function callerLeft(reply: FastifyReply): AbortSignal {
  const known = departures.get(reply);
  if (known) return known;
  const controller = new AbortController();
  if (reply.raw.destroyed) controller.abort();
  reply.raw.once('close', () => controller.abort());
  departures.set(reply, controller.signal);
  return controller.signal;
}

/** A request's body, as it arrives. */
export function bodyBytes({ raw, headers }: FastifyRequest, reply: FastifyReply): AsyncIterable<Buffer> {
  if (headers['content-type'] !== undefined && headers['content-type'] !== BYTES) {
    throw invalidInput('This route takes bytes.', `Send them with \`Content-Type: ${BYTES}\`.`);
  }
  // The reply may come before the body has ended, and the rest is then of no use.
  reply.header('connection', 'close');
  // Node would close at once, and a caller that is still sending would get a broken pipe in place of that reply.
  raw.socket.destroySoon = () => {
    raw.resume().socket.end();
    setTimeout(() => raw.socket.destroy(), LINGER_MS).unref();
  };
  return raw.iterator({ destroyOnReturn: false });
}

/** Replies with JSON Lines. A failure after the first line is the last line. */
export async function streamLines(
  reply: FastifyReply,
  lines: (left: AbortSignal) => AsyncIterable<object>,
): Promise<void> {
  const encode = (line: object): string => `${JSON.stringify(line)}\n`;
  const failure = await stream(reply, { 'content-type': 'application/x-ndjson' }, lines, encode);
  reply.raw.end(failure && encode(errorBody(failure)));
}

/** Replies with bytes. A failure after the first of them breaks the connection, so that no client takes a part for the whole. */
export async function streamBytes(
  reply: FastifyReply,
  chunks: (left: AbortSignal) => AsyncIterable<Buffer>,
): Promise<void> {
  const failure = await stream(reply, { 'content-type': BYTES }, chunks, (chunk) => chunk);
  if (!failure) return void reply.raw.end();
  reply.log.warn({ failure: errorBody(failure) }, 'a download broke off');
  reply.raw.destroy();
}

/** Sends items as fast as the caller reads them. It throws a failure that comes first, and returns a later one. */
export async function stream<Item>(
  reply: FastifyReply,
  headers: Record<string, string>,
  items: (left: AbortSignal) => AsyncIterable<Item>,
  encode: (item: Item) => string | Buffer,
): Promise<OutkeyError | undefined> {
  const signal = callerLeft(reply);
  const { raw } = reply;
  const begin = (): unknown => raw.headersSent || reply.hijack().raw.writeHead(200, headers);
  try {
    for await (const item of items(signal)) {
      begin();
      if (!raw.write(encode(item))) await once(raw, 'drain', { signal });
    }
  } catch (error) {
    if (!signal.aborted && !raw.headersSent) throw error;
    if (!signal.aborted) return toOutkeyError(error, reply.log);
  }
  begin();
  return undefined;
}
