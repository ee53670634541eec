// Calls to the daemon, with the session's token.
import { TENANT_HEADER } from '../../../core/tenant.ts';
import type { ErrorBody } from '../../../orchestrator/frontends/rest/schemas.ts';
import { dropSession, sessionToken } from './session.ts';
import { namedTenant } from './tenant.ts';

type Method = 'GET' | 'POST' | 'DELETE';

interface CallOptions extends Pick<RequestInit, 'signal' | 'keepalive'> {
  json?: object;
  bytes?: Uint8Array<ArrayBuffer>;
  /** A token to send instead of the session's. */
  token?: string;
  /** A tenant to name instead of the chosen one. */
  tenant?: string | undefined;
}

export class Failure extends Error {
  readonly code: string;
  readonly fix: string;

  constructor({ error, message, fix }: ErrorBody) {
    super(message);
    this.code = error;
    this.fix = fix;
  }
}

/** Treats any error that the daemon did not send as a broken connection. */
export function toFailure(error: unknown): Failure {
  if (error instanceof Failure) return error;
  const fix = "If it has stopped or restarted, sign in again. The host's owner gets a new link from `outkey console`.";
  return new Failure({ error: 'unavailable', message: 'The daemon does not answer.', fix });
}

export async function call<Result = void>(method: Method, path: string, options?: CallOptions): Promise<Result> {
  const text = await (await open(method, path, options)).text();
  return (text ? JSON.parse(text) : undefined) as Result;
}

/** Streams a JSON Lines reply, reading no faster than the caller consumes it. */
export async function* lines<Line>(path: string, options: CallOptions): AsyncGenerator<Line> {
  const reader = (await open('GET', path, options)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let partial = '';
  for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
    const whole = (partial + chunk.value).split('\n');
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
  const { json, bytes, token = sessionToken(), tenant = namedTenant(), ...init } = options;
  const type = json ? 'application/json' : bytes && 'application/octet-stream';
  const headers = {
    authorization: `Bearer ${token}`,
    ...(type && { 'content-type': type }),
    ...(tenant && { [TENANT_HEADER]: tenant }),
  };
  const body = json ? JSON.stringify(json) : bytes;
  // Cookies here can only be those that guests' pages have set for this host.
  const response = await fetch(path, { ...init, method, headers, body, credentials: 'omit' });
  if (response.ok) return response;
  if (response.status === 401 && token && token === sessionToken()) dropSession('Your session has ended.');
  throw new Failure((await response.json()) as ErrorBody);
}
