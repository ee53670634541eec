// The stages of a connection: accept → (tunnel) → sniff → (handshake) → parse, unless it passes through unread.
// ../exchange.ts has those of a request, and ../postgres/ those of a PostgreSQL session.
import type { Server, Socket } from 'node:net';
import { canonicalHost } from '../../net/host.ts';
import { POSTGRES_ALPN } from '../../net/postgres-tls.ts';
import { Refusal } from '../../net/refusal.ts';
import type { PassthroughRule } from '../../policy/model.ts';
import { passthroughFor, rawHostAt } from '../../policy/passthrough.ts';
import { postgresHostsOf } from '../../policy/postgres.ts';
import { newFacts, refuseConnection, type SandboxContext, toRefusal } from '../context.ts';
import { FORMER_SYNTHETIC_ADDRESS, SYNTHETIC_ADDRESS } from '../dns/answer.ts';
import { MAX_STREAMS } from '../bounds.ts';
import { PostgresConnections } from '../postgres/connections.ts';
import { closeWithRefusal } from '../reply/refusal-reply.ts';
import { type Dialled, handshake, takeHandshake } from './handshake.ts';
import { Http2Connections } from './parse-http2.ts';
import { Http1Connections } from './parse.ts';
import { passThrough, peekServerName } from './passthrough.ts';
import { peekSignedToken, tokenRefusal } from './proxy-token.ts';
import { sniff } from './sniff.ts';

export interface ListenerOptions {
  readonly maxConnections: number;
  /** Makes the listener an HTTP proxy that asks for this token. Without one it is transparent. */
  readonly proxyToken: string | undefined;
  /** Returns the acceptor that serves a client which shows a signed token instead. */
  holderOf(token: string): Promise<Acceptor>;
}

/** Serves one sandbox's listener. */
export class Acceptor {
  readonly #sandbox: SandboxContext;
  readonly #listener: Server | undefined;
  readonly #options: ListenerOptions;
  readonly #http1: Http1Connections;
  readonly #http2: Http2Connections;
  readonly #postgres: PostgresConnections;
  readonly #passing = new Set<Promise<void>>();
  readonly #sockets = new Set<Socket>();

  constructor(sandbox: SandboxContext, listener: Server | undefined, options: ListenerOptions) {
    this.#sandbox = sandbox;
    this.#listener = listener;
    this.#options = options;
    this.#http1 = new Http1Connections(sandbox, (socket, dialled) => void this.#dispatch(socket, dialled));
    this.#http2 = new Http2Connections(sandbox, Math.max(MAX_STREAMS, options.maxConnections));
    this.#postgres = new PostgresConnections(sandbox);
    listener?.on('connection', (socket) => this.#accept(socket)).on('error', sandbox.report);
  }

  get openConnections(): number {
    return this.#sockets.size;
  }

  /** Accepts no more connections, and resolves when the open ones have finished. A stream may never do so. */
  async drain(): Promise<void> {
    const closed = this.#stopAccepting();
    this.#http1.drain();
    this.#http2.drain();
    await Promise.all(closed);
  }

  /** Resolves when every request that was under way has its last record. */
  async close(): Promise<void> {
    const closed = this.#stopAccepting();
    this.hangUp();
    await Promise.all([...closed, this.#http1.close(), this.#http2.close(), this.#postgres.close(), ...this.#passing]);
  }

  /** Ends the connections that are open. */
  hangUp(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Gives a promise for the end of each open connection. */
  #stopAccepting(): Promise<unknown>[] {
    this.#listener?.close();
    return [...this.#sockets].map((socket) => new Promise((resolve) => socket.once('close', resolve)));
  }

  #accept(socket: Socket): void {
    // Each stage learns of a failure from the close that follows it.
    socket.on('error', () => {});
    const { localAddress = '', localPort: port = 0 } = socket;
    const { maxConnections, proxyToken } = this.#options;
    if (this.#sockets.size >= maxConnections) {
      const reason = `${maxConnections} connections are open. Close some, or raise broker.limits.connections.`;
      refuseConnection(this.#sandbox, socket, new Refusal('too_many_connections', reason), { port });
      return;
    }
    this.#sockets.add(socket);
    socket.setNoDelay(true).once('close', () => this.#sockets.delete(socket));
    if (proxyToken !== undefined) {
      if (this.#listener) void this.#route(socket, proxyToken);
      else this.#http1.serve(socket, { proxyToken });
      return;
    }
    const rawHost = rawHostAt(this.#sandbox.inForce.current, localAddress);
    // The guest's DNS gives out made-up addresses, which say nothing about a certificate's name.
    const isMadeUp =
      [SYNTHETIC_ADDRESS, FORMER_SYNTHETIC_ADDRESS].includes(localAddress) ||
      (rawHost !== undefined && rawHost !== localAddress);
    const address = isMadeUp ? undefined : canonicalHost(localAddress);
    void this.#dispatch(socket, { host: undefined, address, port }, rawHost);
  }

  async #route(socket: Socket, proxyToken: string): Promise<void> {
    const signed = await peekSignedToken(socket);
    try {
      const holder = signed === undefined ? undefined : await this.#options.holderOf(signed);
      if (socket.destroyed) return;
      if (!holder) return this.#http1.serve(socket, { proxyToken });
      this.#sockets.delete(socket);
      holder.#accept(socket);
    } catch (error) {
      const refusal = tokenRefusal(error) ?? toRefusal(this.#sandbox, error);
      const facts = newFacts(this.#sandbox, {});
      this.#sandbox.auditLogger.refusal(facts, {
        status: refusal.status,
        error: refusal.error,
        reason: refusal.message,
      });
      closeWithRefusal(socket, refusal, facts);
    }
  }

  async #dispatch(socket: Socket, dialled: Dialled, rawHost = dialled.host): Promise<void> {
    try {
      // Raw TCP is checked before any sniffing, since in many protocols the server speaks first.
      if (await this.#passThrough(socket, 'tcp', rawHost, dialled.port)) return;
      const isPostgresHost = rawHost !== undefined && postgresHostsOf(this.#sandbox.inForce.current).includes(rawHost);
      const protocol = await sniff(socket, isPostgresHost);
      if (protocol === 'postgres') this.#postgres.serve(socket, { ...dialled, host: rawHost });
      if (protocol === 'http') this.#http1.serve(socket, { scheme: 'http', host: dialled.host, port: dialled.port });
      if (protocol === 'tls') await this.#dispatchTls(socket, dialled);
    } catch (error) {
      const known = { host: dialled.host ?? dialled.address, port: dialled.port };
      refuseConnection(this.#sandbox, socket, toRefusal(this.#sandbox, error), known);
    }
  }

  async #dispatchTls(socket: Socket, dialled: Dialled): Promise<void> {
    takeHandshake(this.#sandbox);
    if (
      this.#sandbox.inForce.current.passthroughRules.some(({ kind, port }) => kind === 'tls' && port === dialled.port)
    ) {
      const name = await peekServerName(socket);
      const agreesWithTunnel = dialled.host === undefined || dialled.host === name;
      if (agreesWithTunnel && (await this.#passThrough(socket, 'tls', name, dialled.port))) return;
    }
    await handshake(this.#sandbox, socket, dialled, (secure, destination) => {
      if (secure.alpnProtocol === POSTGRES_ALPN) this.#postgres.serveSecure(secure, destination);
      else (secure.alpnProtocol === 'h2' ? this.#http2 : this.#http1).serve(secure, destination);
    });
  }

  /**
   * Resolves with false at once unless the policy lets this host through. Otherwise it resolves when the connection is
   * over.
   */
  async #passThrough(
    socket: Socket,
    kind: PassthroughRule['kind'],
    host: string | undefined,
    port: number,
  ): Promise<boolean> {
    const rule = host === undefined ? undefined : passthroughFor(this.#sandbox.inForce.current, kind, host, port);
    if (!rule || host === undefined) return false;
    const passing = passThrough(this.#sandbox, socket, rule, host);
    const over = passing.catch(() => {}).finally(() => this.#passing.delete(over));
    this.#passing.add(over);
    await passing;
    return true;
  }
}
