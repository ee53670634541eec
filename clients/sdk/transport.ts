// HTTP to a daemon's socket, with the API's errors turned back into `OutkeyError`.
import { request, type IncomingMessage } from 'node:http';
import type { Readable } from 'node:stream';
import { codeOf, messageOf, OutkeyError, type ErrorCode } from '../../core/errors.ts';
import type { ErrorBody } from '../../orchestrator/api/schemas.ts';
import { localActor } from './actor.ts';

type Method = 'GET' | 'POST' | 'PUT' | 'DELETE';

export interface CallOptions {
  json?: object;
  bytes?: Readable;
  signal?: AbortSignal;
}

/** Nothing listens on the socket, so the request was never sent. */
export class DaemonAbsent extends OutkeyError {
  constructor(socketPath: string) {
    super('unavailable', `No daemon listens on ${socketPath}.`, 'Start one with `outkey serve`.');
  }
}

export class Transport {
  readonly #socketPath: string;
  readonly #actor = localActor();

  constructor(socketPath: string) {
    this.#socketPath = socketPath;
  }

  /** A call with one JSON reply, or none. */
  async call<Result = void>(method: Method, path: string, options?: CallOptions): Promise<Result> {
    return this.#readJson(await this.open(method, path, options));
  }

  /** A call whose reply is JSON Lines. */
  async *lines<Line>(method: Method, path: string, options?: CallOptions): AsyncGenerator<Line, void> {
    let partial = '';
    for await (const text of this.#read(await this.open(method, path, options))) {
      const lines = (partial + text).split('\n');
      partial = lines.pop() ?? '';
      for (const line of lines) {
        const value = JSON.parse(line) as object;
        if ('error' in value) throw fromBody(value as ErrorBody);
        yield value as Line;
      }
    }
  }

  /** Resolves with a successful response, whose body the caller must read. */
  async open(method: Method, path: string, { json, bytes, signal }: CallOptions = {}): Promise<IncomingMessage> {
    const type = json ? 'application/json' : bytes && 'application/octet-stream';
    const headers = { 'x-outkey-actor': this.#actor, ...(type && { 'content-type': type }) };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const outgoing = request({ socketPath: this.#socketPath, agent: false, method, path, headers, signal }, resolve);
      outgoing.on('error', (error) => reject(this.#explain(error)));
      if (bytes) bytes.on('error', (error) => outgoing.destroy(error)).pipe(outgoing);
      else outgoing.end(json && JSON.stringify(json));
    });
    if ((response.statusCode ?? 500) >= 400) throw fromBody(await this.#readJson(response));
    return response;
  }

  async #readJson<Result>(response: IncomingMessage): Promise<Result> {
    let body = '';
    for await (const text of this.#read(response)) body += text;
    return (body ? JSON.parse(body) : undefined) as Result;
  }

  async *#read(response: IncomingMessage): AsyncGenerator<string> {
    try {
      yield* response.setEncoding('utf8');
    } catch (error) {
      throw this.#explain(error);
    }
  }

  #explain(error: unknown): unknown {
    const connecting = error instanceof Error && 'syscall' in error && error.syscall === 'connect';
    if (connecting && codeOf(error) === 'EACCES') {
      return new OutkeyError('permission_denied', `You may not open ${this.#socketPath}.`, 'Run it again with sudo.');
    }
    if (connecting) return new DaemonAbsent(this.#socketPath);
    if (codeOf(error) !== 'ECONNRESET' && codeOf(error) !== 'EPIPE') return error;
    return new OutkeyError(
      'unavailable',
      `The daemon went away: ${messageOf(error)}.`,
      'Try again. If it recurs, see daemon.log in the home folder.',
    );
  }
}

function fromBody({ error, message, fix }: ErrorBody): OutkeyError {
  return new OutkeyError(error as ErrorCode, message, fix);
}

/** Builds a path, escaping each value. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw({ raw: parts }, ...values.map((value) => encodeURIComponent(value)));
}
