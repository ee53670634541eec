// The stages of a connection: accept → (tunnel) → sniff → (handshake) → parse. exchange.ts has those of a request.
import type { Server, Socket } from 'node:net';
import { SYNTHETIC_ADDRESS } from '../dns/answer.ts';
import { canonicalHost } from '../policy/host.ts';
import { refuseConnection, type SandboxContext, toRefusal } from './context.ts';
import { type Dialled, handshake } from './handshake.ts';
import { HttpFront } from './parse.ts';
import { Refusal } from './refusal.ts';
import { sniff } from './sniff.ts';

export interface ListenerOptions {
  readonly maxConnections: number;
  /** Makes the listener an HTTP proxy that asks for this token. Without one it is transparent. */
  readonly proxyToken: string | undefined;
}

/** Serves one sandbox's listener. */
export class Acceptor {
  readonly #sandbox: SandboxContext;
  readonly #listener: Server;
  readonly #options: ListenerOptions;
  readonly #front: HttpFront;
  readonly #sockets = new Set<Socket>();

  constructor(sandbox: SandboxContext, listener: Server, options: ListenerOptions) {
    this.#sandbox = sandbox;
    this.#listener = listener;
    this.#options = options;
    this.#front = new HttpFront(sandbox, (socket, dialled) => void this.#admit(socket, dialled));
    listener.on('connection', (socket) => this.#accept(socket)).on('error', sandbox.report);
  }

  /** Resolves when every request that was under way has its last record. */
  async close(): Promise<void> {
    this.#listener.close();
    const closed = [...this.#sockets].map((socket) => new Promise((resolve) => socket.once('close', resolve)));
    for (const socket of this.#sockets) socket.destroy();
    await Promise.all([...closed, this.#front.close()]);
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
      this.#front.serve(socket, { proxyToken });
      return;
    }
    const address = localAddress === SYNTHETIC_ADDRESS ? undefined : canonicalHost(localAddress);
    void this.#admit(socket, { host: undefined, address, port });
  }

  async #admit(socket: Socket, dialled: Dialled): Promise<void> {
    try {
      const protocol = await sniff(socket);
      if (protocol === 'http') this.#front.serve(socket, { scheme: 'http', host: dialled.host, port: dialled.port });
      if (protocol === 'tls')
        await handshake(this.#sandbox, socket, dialled, (...ready) => this.#front.serve(...ready));
    } catch (error) {
      const known = { host: dialled.host ?? dialled.address, port: dialled.port };
      refuseConnection(this.#sandbox, socket, toRefusal(this.#sandbox, error), known);
    }
  }
}
