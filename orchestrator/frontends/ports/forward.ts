import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import type { GuestConnection } from '../../sandbox/service.ts';
import { type Bridge, refuse, relayRequest, relayUpgrade } from './relay.ts';
import { admit, ownOrigin, TOKEN_PARAMETER } from './token.ts';

const MAX_CONNECTIONS = 256;
const NEEDS_TOKEN = `Add ?${TOKEN_PARAMETER}=TOKEN to the URL, or send X-Outkey-Token. \`outkey port\` prints one.`;

/** Gives a fresh connection to the guest's port, for a caller that has shown `token`. */
export type Dial = (token: string) => Promise<GuestConnection & Pick<Bridge, 'wasCut'>>;

/** One guest port, served on a host port of its own, and so on an origin that it shares with nothing. */
export class Forward {
  readonly #tokenHash: string;
  readonly #dial: Dial;
  readonly #port: number;
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();

  /** `fd` is a socket that listens. */
  constructor(fd: number, { dial, port, tokenHash }: { dial: Dial; port: number; tokenHash: string }) {
    this.#dial = dial;
    this.#port = port;
    this.#tokenHash = tokenHash;
    this.#server = createServer(
      { requestTimeout: 0, headersTimeout: 60_000 },
      (request, response) => void this.#serve(request, response),
    )
      .on('upgrade', (request, socket, head) => void this.#serve(request, socket, head))
      .on('connection', (socket) =>
        this.#sockets.add(socket.on('error', () => {}).once('close', () => this.#sockets.delete(socket))),
      );
    this.#server.maxConnections = MAX_CONNECTIONS;
    this.#server.listen({ fd });
  }

  /** Also ends the connections that are open, WebSockets among them. */
  close(): void {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  /** `head` is given for an upgrade, whose `client` is a bare socket. */
  async #serve(request: IncomingMessage, client: ServerResponse | Duplex, head?: Buffer): Promise<void> {
    const { url } = request;
    const admitted = admit(request, request.socket.localPort ?? 0, this.#tokenHash);
    if (!admitted) return refuse(client, 401, NEEDS_TOKEN);
    const origin = ownOrigin(request, this.#tokenHash);
    if (origin && admitted.setCookie && 'writeHead' in client)
      return void client.writeHead(307, { location: `${origin}${url}`, 'cache-control': 'no-store' }).end();
    const { socket } = request;
    let bridged: Awaited<ReturnType<Dial>> | undefined;
    const finish = (): void => {
      socket.off('close', finish);
      bridged?.end();
      bridged = undefined;
    };
    try {
      bridged = await this.#dial(admitted.token);
      if (socket.destroyed) return finish();
      // A reply that waits behind another on its connection never closes by itself.
      socket.once('close', finish);
      client.once('close', finish);
      const bridge = { ...bridged, port: this.#port, setCookie: admitted.setCookie };
      if (head) relayUpgrade(request, client as Duplex, head, bridge);
      else relayRequest(request, client as ServerResponse, bridge);
    } catch (error) {
      refuse(client, 503, error instanceof OutkeyError ? `${error.message} ${error.fix}` : messageOf(error));
    }
  }
}
