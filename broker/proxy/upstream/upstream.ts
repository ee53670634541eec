import { hash } from 'node:crypto';
import type { Socket } from 'node:net';
import { LRUCache } from 'lru-cache';
import { Agent } from 'undici';
import { DEFAULT_PORTS } from '../../http/message.ts';
import { type Dialer, ProtocolRefused } from '../../net/dial.ts';
import { POSTGRES_ALPN } from '../../net/postgres-tls.ts';
import { Refusal } from '../../net/refusal.ts';
import { TunnelRefused } from '../../net/upstream-proxy.ts';
import { MAX_HEAD_BYTES, MAX_IDLE_MS, RECHECK_MS, SILENCE_TIMEOUT_MS } from '../bounds.ts';
import { failCutReplies, filterReplies } from '../private-apis.ts';
import { wasReset } from '../reset.ts';
import { readPastFailedWrites } from './early-reply.ts';
import { forwardHttp2, Http2Sessions } from './forward-http2.ts';
import { forwardProxied } from './forward-proxied.ts';
import { forward, type Outgoing, type Reply, upstreamFailure } from './forward.ts';
import { mendingHeads } from './mend-head.ts';

/**
 * One sandbox's connections to origins. They are not shared, since an origin may tie state to a connection.
 * They have a limit of their own, since idle connections and dials outlive the guest's.
 */
export class Upstream {
  readonly #dial: Dialer;
  readonly #anonymous: Connections;
  /** A connection that showed a certificate must carry no request that was not given it. */
  readonly #identified = new Map<string, Connections>();

  constructor(dial: Dialer, maxConnections: number) {
    this.#dial = limited(dial, maxConnections);
    this.#anonymous = new Connections(this.#dial);
  }

  send(outgoing: Outgoing): Promise<Reply> {
    const { identity } = outgoing;
    if (!identity) return this.#anonymous.send(outgoing);
    const key = hash('sha256', identity.reveal());
    const connections =
      this.#identified.get(key) ?? new Connections((origin, protocols) => this.#dial(origin, protocols, identity));
    this.#identified.set(key, connections);
    return connections.send(outgoing);
  }

  dialPlain(host: string, port: number): Promise<Socket> {
    return this.#dial({ scheme: 'http', host, port }, []);
  }

  dialPostgres(host: string, port: number): Promise<Socket> {
    return this.#dial({ scheme: 'postgres', host, port }, [POSTGRES_ALPN]);
  }

  async destroy(): Promise<void> {
    await Promise.all([this.#anonymous, ...this.#identified.values()].map((connections) => connections.destroy()));
  }
}

/** A pool of connections that are interchangeable, since all show the same client certificate or none. */
class Connections {
  readonly #pool: Agent;
  readonly #sessions: Http2Sessions;
  readonly #http2Only = new LRUCache<string, true>({ max: 1000, ttl: RECHECK_MS });
  readonly #proxyPool: Agent;
  /** The origins to which the company's proxy opens no tunnel. */
  readonly #untunnelled = new LRUCache<string, URL>({ max: 1000, ttl: RECHECK_MS });

  constructor(dial: Dialer) {
    this.#sessions = new Http2Sessions(dial);
    this.#pool = createPool(dial);
    this.#proxyPool = createPool((origin, protocols) => dial({ ...origin, endsAtProxy: true }, protocols));
  }

  /** Sends over HTTP/1.1, which is faster here, unless the request or the origin needs HTTP/2. */
  async send(outgoing: Outgoing): Promise<Reply> {
    const { target, wantsHttp2, isWebSocket } = outgoing;
    if (isWebSocket) return forward(this.#pool, outgoing);
    const key = `${target.host}:${target.port}`;
    if (target.scheme === 'http') return this.#sendPlain(key, outgoing);
    const reply = wantsHttp2 || this.#http2Only.has(key) ? await this.#sendHttp2(outgoing) : undefined;
    try {
      return reply ?? (await forward(this.#pool, outgoing));
    } catch (error) {
      // The handshake failed, so the request has not been sent yet.
      const second = error instanceof ProtocolRefused ? await this.#sendHttp2(outgoing) : undefined;
      if (!second) throw error;
      this.#http2Only.set(key, true);
      return second;
    }
  }

  async destroy(): Promise<void> {
    this.#sessions.destroy();
    await Promise.all([this.#pool.destroy(), this.#proxyPool.destroy()]);
  }

  async #sendPlain(key: string, outgoing: Outgoing): Promise<Reply> {
    const proxy = this.#untunnelled.get(key);
    if (proxy) return forwardProxied(this.#proxyPool, proxy, outgoing);
    try {
      return await forward(this.#pool, outgoing);
    } catch (error) {
      if (!(error instanceof TunnelRefused)) throw error;
      this.#untunnelled.set(key, error.proxy);
      return forwardProxied(this.#proxyPool, error.proxy, outgoing);
    }
  }

  async #sendHttp2(outgoing: Outgoing): Promise<Reply | undefined> {
    const session = await outgoing.cancelToken.race(this.#sessions.to(outgoing.target));
    return (
      session &&
      forwardHttp2(session, outgoing).catch((error: Error) => {
        throw error instanceof Refusal ? error : upstreamFailure(outgoing.target.host, error);
      })
    );
  }
}

function createPool(dial: Dialer): Agent {
  return new Agent({
    connect: async ({ protocol, hostname, port }, done) => {
      const scheme = protocol === 'https:' ? 'https' : 'http';
      const host = hostname.includes(':') ? `[${hostname}]` : hostname;
      const origin = { scheme, host, port: Number(port) || DEFAULT_PORTS[scheme] } as const;
      const result = await dial(origin, ['http/1.1']).catch((error: Error) => error);
      if (result instanceof Error) return done(result, null);
      const hasMetReset = readPastFailedWrites(result);
      done(null, result);
      filterReplies(result, mendingHeads);
      failCutReplies(result, () => hasMetReset() || wasReset(result));
    },
    maxHeaderSize: MAX_HEAD_BYTES,
    headersTimeout: SILENCE_TIMEOUT_MS,
    bodyTimeout: SILENCE_TIMEOUT_MS,
    keepAliveMaxTimeout: MAX_IDLE_MS,
  });
}

function limited(dial: Dialer, maxConnections: number): Dialer {
  let open = 0;
  return async (...request) => {
    if (open >= maxConnections) {
      const reason = `${open} connections to origins are open. Wait, or raise broker.limits.connections.`;
      throw new Refusal('upstream_unreachable', reason);
    }
    open += 1;
    try {
      return (await dial(...request)).once('close', () => (open -= 1));
    } catch (error) {
      open -= 1;
      throw error;
    }
  };
}
