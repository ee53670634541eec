// HTTP to a daemon's socket or port, with the API's errors turned back into `OutkeyError`.
import { type IncomingMessage, request as requestPlain } from 'node:http';
import type { request as requestSecure } from 'node:https';
import type { Readable } from 'node:stream';
import { StringDecoder } from 'node:string_decoder';
import { isLoopback } from '../../core/endpoint.ts';
import { codeOf, type ErrorCode, invalidInput, messageOf, OutkeyError } from '../../core/errors.ts';
import { checkTenantName, TENANT_HEADER } from '../../core/tenant.ts';
import type { ErrorBody } from '../../orchestrator/frontends/rest/schemas.ts';
import { localActor, namedTenant } from './actor.ts';

const KEEPALIVE_MS = 30_000;

const BROKEN = ['ECONNRESET', 'EPIPE', 'ETIMEDOUT', 'EAI_AGAIN'];

export type Method = 'GET' | 'POST' | 'PUT' | 'DELETE';

export interface CallOptions {
  json?: object;
  bytes?: Readable | (() => Readable);
  headers?: Record<string, string>;
  signal?: AbortSignal | undefined;
}

export interface Remote {
  url: URL;
  token: string | undefined;
  ca: string | undefined;
}

/** The daemon may or may not have acted on the call. */
export class ConnectionLost extends OutkeyError {
  constructor(message: string, fix: string) {
    super('unavailable', message, fix);
  }
}

/** Nothing listens, so the call was never sent. */
export class DaemonAbsent extends ConnectionLost {}

export class Transport {
  readonly #where: string;
  readonly #request: typeof requestSecure;
  readonly #options: object;
  readonly #headers: Record<string, string>;

  /** `daemon` is a socket's path or a remote address. Only the host's owner may name a tenant. */
  constructor(daemon: string | Remote, tenant = namedTenant()) {
    if (typeof daemon === 'string') {
      this.#where = daemon;
      this.#request = requestPlain;
      this.#options = { socketPath: daemon };
      this.#headers = { 'x-outkey-actor': localActor() };
    } else {
      const { url, token, ca } = daemon;
      // TLS is loaded only when needed, since it would slow the start of every command.
      this.#request = url.protocol === 'https:' ? process.getBuiltinModule('node:https').request : requestPlain;
      this.#where = url.origin;
      this.#options = { host: url.hostname.replace(/^\[|\]$/g, ''), port: url.port, ca };
      this.#headers = token ? { authorization: `Bearer ${token.trim()}` } : {};
    }
    if (tenant !== undefined) this.#headers[TENANT_HEADER] = checkTenantName(tenant);
  }

  /** A call with one JSON reply, or none. */
  async call<Result = void>(method: Method, path: string, options?: CallOptions): Promise<Result> {
    return this.#readJson(await this.open(method, path, options));
  }

  /** A call whose reply is JSON Lines. */
  async *lines<Line>(method: Method, path: string, options?: CallOptions): AsyncGenerator<Line, void> {
    const decoder = new StringDecoder();
    let partial = '';
    for await (const chunk of this.chunks(method, path, options)) {
      const lines = (partial + decoder.write(chunk)).split('\n');
      partial = lines.pop() ?? '';
      for (const line of lines) {
        const value = JSON.parse(line) as object;
        if ('error' in value) throw fromBody(value as ErrorBody);
        yield value as Line;
      }
    }
  }

  /** A call whose reply is bytes. */
  async *chunks(method: Method, path: string, options?: CallOptions): AsyncGenerator<Buffer, void> {
    yield* this.#read(await this.open(method, path, options));
  }

  /** Resolves with a successful response, whose body the caller must read. */
  async open(
    method: Method,
    path: string,
    { json, bytes, signal, ...more }: CallOptions = {},
  ): Promise<IncomingMessage> {
    const type = json ? 'application/json' : bytes && 'application/octet-stream';
    const headers = { ...this.#headers, ...more.headers, ...(type && { 'content-type': type }) };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const outgoing = this.#request({ ...this.#options, agent: false, method, path, headers, signal }, resolve);
      // Without keep-alive, an idle stream would wait forever on a broken connection.
      outgoing.setSocketKeepAlive(true, KEEPALIVE_MS);
      outgoing.on('error', (error) => reject(this.#explain(error)));
      const source = typeof bytes === 'function' ? bytes() : bytes;
      if (source) source.on('error', (error) => outgoing.destroy(error)).pipe(outgoing);
      else outgoing.end(json && JSON.stringify(json));
    });
    const { statusCode = 500 } = response;
    if (statusCode < 400) return response;
    const body = await this.#readJson<ErrorBody | undefined>(response).catch(() => undefined);
    throw body?.error
      ? fromBody(body)
      : new OutkeyError(
          'unavailable',
          `${this.#where} answered ${statusCode}, and not as Outkey does.`,
          'Check the URL.',
        );
  }

  async #readJson<Result>(response: IncomingMessage): Promise<Result> {
    const chunks: Buffer[] = [];
    for await (const chunk of this.#read(response)) chunks.push(chunk);
    return (chunks.length > 0 ? JSON.parse(Buffer.concat(chunks).toString()) : undefined) as Result;
  }

  async *#read(response: IncomingMessage): AsyncGenerator<Buffer, void> {
    try {
      yield* response;
    } catch (error) {
      throw this.#explain(error);
    }
  }

  #explain(error: unknown): unknown {
    const code = codeOf(error) ?? '';
    const connecting =
      error instanceof AggregateError || (error instanceof Error && 'syscall' in error && error.syscall === 'connect');
    if (connecting && code === 'EACCES')
      return new OutkeyError('permission_denied', `You may not open ${this.#where}.`, 'Run it again with sudo.');
    const start =
      'socketPath' in this.#options
        ? 'Start one with `outkey serve`.'
        : "Check the URL, and api.listen in that host's config.yaml.";
    if (connecting) return new DaemonAbsent(`No daemon listens on ${this.#where}.`, start);
    if (BROKEN.includes(code)) {
      return new ConnectionLost(
        `The daemon went away: ${messageOf(error)}.`,
        'Try again. If it recurs, see daemon.log in the data directory.',
      );
    }
    if (!/CERT|SIGNATURE|ENOTFOUND|EPROTO/.test(code)) return error;
    return new OutkeyError(
      'unavailable',
      `Cannot reach ${this.#where}: ${code}.`,
      "Check the URL, and give the certificate's root in NODE_EXTRA_CA_CERTS, or to the SDK as `ca`.",
    );
  }
}

export function remoteUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const isLocal = url?.protocol === 'http:' && isLoopback(url.hostname);
  if (url && (isLocal || url.protocol === 'https:')) return url;
  throw invalidInput(
    "The daemon's URL is invalid, or would send the token unencrypted.",
    'Use https://, or http:// on loopback.',
  );
}

function fromBody({ error, message, fix }: ErrorBody): OutkeyError {
  return new OutkeyError(error as ErrorCode, message, fix);
}

/** Builds a path, escaping each value. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw({ raw: parts }, ...values.map((value) => encodeURIComponent(value)));
}

/** Leaves out what is undefined. An object gives one `KEY=VALUE` parameter for each of its entries. */
export function queryOf(parameters: object): string {
  const valuesOf = (value: unknown): string[] =>
    value?.constructor === Object ? Object.entries(value).map((pair) => pair.join('=')) : [String(value)];
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined);
  const pairs = given.flatMap(([name, value]) => valuesOf(value).map((each): [string, string] => [name, each]));
  return new URLSearchParams(pairs).toString();
}
