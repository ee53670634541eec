import { randomUUID } from 'node:crypto';
import type { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { invalidConfig } from '../../core/errors.ts';
import { type Home, locateHome } from '../../core/home.ts';
import { ensureDaemon } from './daemon.ts';
import { paginate } from './pages.ts';
import {
  type CallOptions,
  ConnectionLost,
  DaemonAbsent,
  type Method,
  queryOf,
  remoteUrl,
  Transport,
} from './transport.ts';

const LONGEST_DELAY_MS = 2000;
const PAGE = 200;

export interface ConnectOptions {
  /** A daemon's TCP port. The default is `OUTKEY_URL`, else the local daemon, which is started when it is needed. */
  url?: string | undefined;
  /** The default is `OUTKEY_TOKEN`. */
  token?: string | undefined;
  /** Roots for the daemon's certificate, as PEM, in place of Node's own. */
  ca?: string | undefined;
  /** The local daemon's data directory. The default is `OUTKEY_HOME`. */
  home?: string | undefined;
  /** The host's owner works in this tenant. The default is `OUTKEY_TENANT`, else `default`. */
  tenant?: string | undefined;
  /** How long to retry a lost connection. The default is 60,000. */
  reconnectMs?: number | undefined;
}

export interface Cancellable {
  signal?: AbortSignal | undefined;
}

/** Retries calls across a daemon restart or a network interruption. */
export class Connection {
  readonly transport: Transport;
  readonly #home: Home | undefined;
  readonly #reconnectMs: number;

  constructor({
    home,
    url = home ? undefined : process.env.OUTKEY_URL,
    token = process.env.OUTKEY_TOKEN,
    ca,
    tenant,
    reconnectMs = 60_000,
  }: ConnectOptions) {
    this.#reconnectMs = reconnectMs;
    if (url) this.transport = new Transport({ url: remoteUrl(url), token, ca }, tenant);
    else if (token && !home) {
      // The local daemon would take this caller for the host's owner, whatever the token may do.
      const fix = 'Give `url` or set OUTKEY_URL. For the local daemon, leave the token out.';
      throw invalidConfig('There is a token, but no URL to send it to.', fix);
    } else {
      this.#home = locateHome({ ...process.env, ...(home && { OUTKEY_HOME: home }) });
      this.transport = new Transport(this.#home.apiSocket, tenant);
    }
  }

  get<Result>(path: string, { signal }: Cancellable = {}): Promise<Result> {
    return this.persist(() => this.transport.call<Result>('GET', path, { signal }), signal);
  }

  pages<Page extends { next: string | null }>(
    path: string,
    selection: object,
    options: Cancellable,
  ): AsyncGenerator<Page, void> {
    return paginate((after) => this.get<Page>(`${path}?${queryOf({ ...selection, limit: PAGE, after })}`, options));
  }

  /** Every attempt has the same Idempotency-Key, so the call takes effect once. */
  post<Result>(path: string, json: object, { signal }: Cancellable = {}): Promise<Result> {
    const headers = { 'idempotency-key': randomUUID() };
    return this.persist(() => this.transport.call<Result>('POST', path, { json, headers, signal }), signal);
  }

  /** Makes a call that is not idempotent, retrying only if it was never sent. */
  once<Result>(method: Method, path: string, options: CallOptions = {}): Promise<Result> {
    return this.persist(() => this.transport.call<Result>(method, path, options), options.signal, DaemonAbsent);
  }

  /** Sends JSON in a call that takes no Idempotency-Key. */
  send<Result = void>(method: Method, path: string, json?: object, { signal }: Cancellable = {}): Promise<Result> {
    return this.once(method, path, { json, signal });
  }

  /** Resolves with a reply's body as it arrives. This is retried only if it was never sent. */
  stream(method: Method, path: string, options: CallOptions = {}): Promise<Readable> {
    return this.persist(() => this.transport.open(method, path, options), options.signal, DaemonAbsent);
  }

  /** Yields a reply's JSON Lines, once the daemon answers. A lost connection is not retried. */
  async *lines<Line>(method: Method, path: string, options: CallOptions = {}): AsyncGenerator<Line, void> {
    await this.get('/healthz', options);
    yield* this.transport.lines<Line>(method, path, options);
  }

  async persist<Result>(
    attempt: () => Promise<Result>,
    signal: AbortSignal | undefined,
    retryable: abstract new (...args: never[]) => Error = ConnectionLost,
  ): Promise<Result> {
    let deadline: number | undefined;
    for (let delayMs = 50; ; delayMs = Math.min(2 * delayMs, LONGEST_DELAY_MS)) {
      try {
        return await attempt();
      } catch (error) {
        signal?.throwIfAborted();
        // The first failure is always retried, so that the daemon is started even if `reconnectMs` is 0.
        const isFirst = deadline === undefined;
        deadline ??= Date.now() + this.#reconnectMs;
        if (!(error instanceof retryable) || (!isFirst && Date.now() > deadline)) throw error;
        if (error instanceof DaemonAbsent && this.#home) await ensureDaemon(this.#home);
        else await sleep(delayMs, undefined, { signal }).catch(() => signal?.throwIfAborted());
      }
    }
  }
}

/** A group of the API's calls. */
export abstract class Resource {
  protected readonly connection: Connection;

  constructor(connection: Connection) {
    this.connection = connection;
  }
}
