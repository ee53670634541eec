// Serves envd's RPCs as Fastify routes. @connectrpc/connect does the framing, the codec, deadlines and errors.
// Its own adapters for Node and Fastify need Node 22, so this file is the adapter.
import {
  type DescMethod,
  type DescMethodStreaming,
  type DescMethodUnary,
  type DescService,
  fromJson,
  type Message,
  toJson,
} from '@bufbuild/protobuf';
import {
  Code,
  ConnectError,
  createConnectRouter,
  createContextKey,
  createContextValues,
  type HandlerContext,
  type Interceptor,
} from '@connectrpc/connect';
import type { UniversalHandler } from '@connectrpc/connect/protocol';
import type { FastifyReply, FastifyRequest } from 'fastify';
import type { z } from 'zod';
import { type ErrorCode, invalidInput, OutkeyError } from '../../../../core/errors.ts';
import { type Api, MAX_BODY_BYTES, stream, toOutkeyError } from '../../http/api.ts';
import type { E2bDeps } from '../routes.ts';
import { textOf, unsupported } from '../errors.ts';
import { type Caller, identify, isGone } from './caller.ts';
import { withKeepalive } from './keepalive.ts';

const KEEPALIVE_MS = 30_000;
/** A timer that is set for longer fires at once. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

const CODES: Partial<Record<ErrorCode, Code>> = {
  invalid_input: Code.InvalidArgument,
  too_large: Code.InvalidArgument,
  not_found: Code.NotFound,
  permission_denied: Code.PermissionDenied,
  conflict: Code.Aborted,
};

/** A conflict that has a code of its own in the Connect protocol. */
export class AlreadyExists extends OutkeyError {
  constructor(message: string) {
    super('conflict', message, '');
  }
}

/** `left` also aborts when the time that the caller allowed is up. */
export type StreamCaller = Caller & { timeoutMs: number | undefined };

interface Call {
  caller: StreamCaller;
  reply: FastifyReply;
  /** The HTTP status of a failure, which says more than its Connect code: 502 means that the guest is unreachable. */
  status?: number;
}

const CALL = createContextKey<Call>(undefined as never);

/** The library reports a badly framed or oversized request with codes that the SDKs would read as our fault. */
const blameCaller: Interceptor = (next) => (request) =>
  next(request).catch((error: unknown) => {
    const { code, rawMessage } = ConnectError.from(error);
    if (code !== Code.ResourceExhausted && !rawMessage.startsWith('protocol error')) throw error;
    throw new ConnectError(textOf(invalid(`${rawMessage}.`)), Code.InvalidArgument);
  });

/** The methods of one service. Handlers take and return messages in their JSON form, and `schema` sets the limits. */
export class Rpc {
  readonly #api: Api;
  readonly #deps: E2bDeps;
  readonly #service: DescService;

  constructor(api: Api, deps: E2bDeps, service: DescService) {
    this.#api = api;
    this.#deps = deps;
    this.#service = service;
  }

  unary<T>(name: string, schema: z.ZodType<T>, handle: (caller: Caller, message: T) => Promise<object | void>): void {
    const method = this.#method(name);
    this.#serve(method, async (request: Message, context: HandlerContext) => {
      const call = context.values.get(CALL);
      try {
        return encode(method, (await handle(call.caller, decode(method, schema, request))) ?? {});
      } catch (error) {
        throw toConnectError(call, error);
      }
    });
  }

  /** `keepalive` is sent whenever the stream has been quiet for a while, once it has begun. */
  serverStream<T>(
    name: string,
    schema: z.ZodType<T>,
    handle: (caller: StreamCaller, message: T) => AsyncGenerator<object>,
    keepalive: object,
  ): void {
    const method = this.#method(name);
    this.#serve(method, async function* (request: Message, context: HandlerContext) {
      try {
        const replies = handle(streamCaller(context), decode(method, schema, request));
        for await (const reply of withKeepalive(replies, keepalive, KEEPALIVE_MS)) yield encode(method, reply);
      } catch (error) {
        throw streamFailure(context, error);
      }
    });
  }

  clientStream<T>(
    name: string,
    schema: z.ZodType<T>,
    handle: (caller: Caller, messages: AsyncGenerator<T>) => Promise<void>,
  ): void {
    const method = this.#method(name);
    this.#serve(method, async (requests: AsyncIterable<Message>, context: HandlerContext) => {
      async function* messages(): AsyncGenerator<T> {
        for await (const request of requests) yield decode(method, schema, request);
      }
      await handle(streamCaller(context), messages()).catch((error: unknown) => {
        throw streamFailure(context, error);
      });
      return {};
    });
  }

  #method(name: string): DescMethod {
    const method = this.#service.methods.find((each) => each.name === name);
    if (!method) throw new Error(`${this.#service.typeName} has no method ${name}. Add it to descriptors.ts.`);
    return method;
  }

  #serve(method: DescMethod, implementation: (request: never, context: HandlerContext) => unknown): void {
    const options = { grpc: false, grpcWeb: false, readMaxBytes: MAX_BODY_BYTES, interceptors: [blameCaller] };
    const router = createConnectRouter(options).rpc(
      method as DescMethodUnary | DescMethodStreaming,
      implementation as never,
    );
    for (const handler of router.handlers)
      this.#api.post(handler.requestPath, async (request, reply) =>
        answer(handler, await identify(this.#deps, request, reply), reply),
      );
  }
}

async function answer(handler: UniversalHandler, caller: Caller, reply: FastifyReply): Promise<void> {
  const { request } = reply;
  const isUnary = handler.method.methodKind === 'unary';
  const header = new Headers({ 'content-type': isUnary ? 'application/json' : 'application/connect+json' });
  // The SDKs mean "no limit" by 0, which the library would take as a deadline that has passed.
  const allowedMs = Math.min(Math.trunc(Number(request.headers['connect-timeout-ms'])), MAX_TIMEOUT_MS);
  const timeoutMs = allowedMs > 0 ? allowedMs : undefined;
  if (timeoutMs) header.set('connect-timeout-ms', String(timeoutMs));

  const call: Call = { caller: { ...caller, timeoutMs }, reply };
  const response = await handler({
    httpVersion: request.raw.httpVersion,
    method: request.method,
    url: `http://envd${handler.requestPath}`,
    header,
    body: readBody(call, request, isUnary ? MAX_BODY_BYTES : Infinity),
    signal: caller.left,
    contextValues: createContextValues().set(CALL, call),
  });
  const headers = Object.fromEntries(response.header ?? []);
  const body = response.body as AsyncIterable<Uint8Array>;
  if (isUnary) {
    for await (const bytes of body)
      await reply
        .code(call.status ?? response.status)
        .headers(headers)
        .send(asBuffer(bytes));
    return;
  }
  await stream(reply, headers, () => body, asBuffer);
  reply.raw.end();
}

async function* readBody(call: Call, { raw, headers }: FastifyRequest, maxBytes: number): AsyncGenerator<Buffer> {
  const encoding = headers['content-encoding'] ?? headers['connect-content-encoding'] ?? 'identity';
  if (encoding !== 'identity' || !/^application\/(connect\+)?json\b/.test(headers['content-type'] ?? ''))
    throw toConnectError(call, unsupported('binary or compressed messages', 'Send JSON, as the SDKs do.'));
  let bytes = 0;
  for await (const chunk of raw.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
    bytes += chunk.length;
    if (bytes > maxBytes)
      throw toConnectError(
        call,
        new OutkeyError('too_large', `A message holds at most ${maxBytes} bytes.`, 'Send it in parts.'),
      );
    yield chunk;
  }
}

function streamCaller({ values, signal }: HandlerContext): StreamCaller {
  return { ...values.get(CALL).caller, left: signal };
}

function streamFailure({ values, signal }: HandlerContext, error: unknown): ConnectError {
  const call = values.get(CALL);
  // The SDKs tell a killed sandbox from other failures by a broken connection.
  if (isGone(call.caller.sandboxes, call.caller.id, error)) call.reply.raw.destroy();
  if (signal.aborted) return new ConnectError('The time for this call is up.', Code.DeadlineExceeded);
  return toConnectError(call, error);
}

function toConnectError(call: Call, thrown: unknown): ConnectError {
  if (thrown instanceof ConnectError) return thrown;
  const error = toOutkeyError(thrown, call.reply.log);
  call.status = error.status;
  const code = error instanceof AlreadyExists ? Code.AlreadyExists : (CODES[error.code] ?? Code.Internal);
  return new ConnectError(textOf(error), code);
}

function decode<T>(method: DescMethod, schema: z.ZodType<T>, request: Message): T {
  const { success, data, error } = schema.safeParse(toJson(method.input, request));
  if (success) return data;
  throw invalid(`${error.issues[0]?.path.join('.').slice(0, 200)}: ${error.issues[0]?.message}.`);
}

/** The trip through text drops undefined fields, which `fromJson` refuses. */
function encode(method: DescMethod, reply: object): Message {
  return fromJson(method.output, JSON.parse(JSON.stringify(reply)));
}

function asBuffer({ buffer, byteOffset, byteLength }: Uint8Array): Buffer {
  return Buffer.from(buffer, byteOffset, byteLength);
}

function invalid(message: string): OutkeyError {
  return invalidInput(message, 'See docs/e2b.md for the SDK versions that are served.');
}
