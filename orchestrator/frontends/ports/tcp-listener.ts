// A raw TCP port. Nothing reads its bytes, so it needs no jail, and it can take no token, so it stays on loopback.
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import ipaddr from 'ipaddr.js';
import { resetUnlessEnded } from '../../../broker/proxy/reset.ts';
import { invalidInput } from '../../../core/errors.ts';
import type { Address } from '../http/address.ts';
import { listenAt, type Target } from './listener.ts';
import { isCut } from './sockets.ts';

const MAX_CONNECTIONS = 256;

export class TcpListener {
  readonly #server: Server;
  readonly #clients = new Set<Socket>();

  static async open(at: Address, target: Target): Promise<TcpListener> {
    if (!ipaddr.isValid(at.host) || ipaddr.process(at.host).range() !== 'loopback') {
      const fix = 'Listen on 127.0.0.1, and reach that from elsewhere through ssh.';
      throw invalidInput(`A raw TCP port has no token, so it cannot listen on ${at.host}.`, fix);
    }
    const listener = new TcpListener(target);
    await listenAt(listener.#server, at);
    return listener;
  }

  private constructor(target: Target) {
    const options = { allowHalfOpen: true, noDelay: true, keepAlive: true };
    this.#server = createServer(options, (client) => void this.#bridge(client, target));
    this.#server.maxConnections = MAX_CONNECTIONS;
    // A failed accept costs one connection, and must not end the daemon.
    this.#server.on('error', () => {});
  }

  get address(): AddressInfo {
    return this.#server.address() as AddressInfo;
  }

  close(): void {
    this.#server.close();
    for (const client of this.#clients) client.destroy();
  }

  async #bridge(client: Socket, target: Target): Promise<void> {
    this.#clients.add(client);
    client.on('error', () => {}).once('close', () => this.#clients.delete(client));
    try {
      resetUnlessEnded(client);
      const { guest, end } = await target.dial(client);
      if (client.destroyed) return end();
      client.once('close', end).pipe(guest).pipe(client);
      guest.once('close', () => (isCut(guest) ? client.destroy() : client.destroySoon()));
    } catch {
      client.destroy();
    }
  }
}
