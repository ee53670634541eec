// Calls to the daemon, with the session's token.
import { TENANT_HEADER } from '../../../core/tenant.ts';
import { parseJson } from '../../../core/text.ts';
import type { ErrorBody } from '../../../orchestrator/frontends/rest/schemas.ts';
import { dropSession, sessionToken } from './session.ts';
import { namedTenant } from './tenant.ts';

const RETRY_DELAYS_MS = [200, 600, 1500];

type Method = 'GET' | 'POST' | 'DELETE';

interface CallOptions extends Pick<RequestInit, 'signal' | 'keepalive'> {
  json?: object;
  bytes?: Uint8Array<ArrayBuffer>;
  /** A token to send instead of the session's. */
  token?: string;
  /** A tenant to name instead of the chosen one. */
  tenant?: string | undefined;
  /** The daemon acts once for each key, and answers a repeat as it answered the first. */
  idempotencyKey?: string;
}

/** The daemon's own word that a call failed, unless it is a `NoReply`. */
export class Failure extends Error {
  readonly code: string;
  readonly fix: string;

  constructor({ error, message, fix }: ErrorBody) {
    super(message);
    this.code = error;
    this.fix = fix;
  }
}

/** No reply came from the daemon, or not all of it. */
export class NoReply extends Failure {
  constructor(message = 'The daemon did not answer.', fix = 'Check the connection, and try again.') {
    super({ error: 'unavailable', message, fix });
  }
}

/** A call that changes something got no reply. It may or may not have happened, so no page may say that it failed. */
export class InDoubt extends NoReply {
  constructor(what = 'this') {
    super(`The reply was lost, so ${what} may have gone through.`, 'Check the outcome before you try again.');
  }
}

export function toFailure(error: unknown): Failure {
  if (error instanceof Failure) return error;
  return new Failure({ error: 'internal', message: `The page failed: ${String(error)}`, fix: 'Reload it.' });
}

export async function call<Result = void>(method: Method, path: string, options?: CallOptions): Promise<Result> {
  const response = await open(method, path, options);
  try {
    const text = await response.text();
    return (text ? JSON.parse(text) : undefined) as Result;
  } catch {
    throw noReplyTo(method);
  }
}

/** Makes a call that is safe to repeat, and repeats it for a few seconds while no reply comes. */
export async function untilAnswered<Result>(send: () => Promise<Result>): Promise<Result> {
  for (const delayMs of RETRY_DELAYS_MS) {
    try {
      return await send();
    } catch (error) {
      if (!(error instanceof NoReply)) throw error;
      await new Promise((resolve) => setTimeout(resolve, delayMs));
    }
  }
  return send();
}

/** Posts to a route that takes an Idempotency-Key, so that a lost reply can be asked for again. */
export function postOnce<Result = void>(path: string, options?: CallOptions): Promise<Result> {
  const idempotencyKey = crypto.randomUUID();
  return untilAnswered(() => call('POST', path, { ...options, idempotencyKey }));
}

/** Streams a JSON Lines reply, reading no faster than the caller consumes it. */
export async function* lines<Line>(path: string, options: CallOptions): AsyncGenerator<Line> {
  const reader = (await open('GET', path, options)).body?.pipeThrough(new TextDecoderStream()).getReader();
  const read = async (): Promise<string | undefined> =>
    (await reader?.read().catch(() => Promise.reject(new NoReply())))?.value;
  let partial = '';
  for (let chunk = await read(); chunk !== undefined; chunk = await read()) {
    const whole = (partial + chunk).split('\n');
    partial = whole.pop() ?? '';
    for (const line of whole) {
      const value = JSON.parse(line) as object;
      if ('error' in value) throw new Failure(value as ErrorBody);
      yield value as Line;
    }
  }
}

/** Builds a path, escaping each value. */
export function route(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

async function open(method: Method, path: string, options: CallOptions = {}): Promise<Response> {
  const { json, bytes, token = sessionToken(), tenant = namedTenant(), idempotencyKey, ...init } = options;
  const type = json ? 'application/json' : bytes && 'application/octet-stream';
  const headers = {
    authorization: `Bearer ${token}`,
    ...(type && { 'content-type': type }),
    ...(tenant && { [TENANT_HEADER]: tenant }),
    ...(idempotencyKey && { 'idempotency-key': idempotencyKey }),
  };
  const body = json ? JSON.stringify(json) : bytes;
  // Cookies here can only be those that guests' pages have set for this host.
  const response = await fetch(path, { ...init, method, headers, body, credentials: 'omit' }).catch(() => undefined);
  if (!response) throw noReplyTo(method);
  if (response.ok) return response;
  if (response.status === 401 && token && token === sessionToken()) dropSession('Your session has ended.');
  const refusal = parseJson(await response.text().catch(() => '')) as Partial<ErrorBody> | undefined;
  // A proxy's own error, such as a 504, says nothing of what the daemon did.
  throw refusal?.fix === undefined ? noReplyTo(method) : new Failure(refusal as ErrorBody);
}

function noReplyTo(method: Method): NoReply {
  return method === 'GET' ? new NoReply() : new InDoubt();
}
