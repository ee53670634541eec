// The daemon's part of a forwarded port. It holds the socket, and moves bytes to and from the guest without reading them.
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import type { Duplex, Writable } from 'node:stream';
import { Descriptor } from '../../../core/ipc-channel.ts';
import { socketPair, takeDescriptor } from '../../../broker/workers/descriptors.ts';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import type { GuestConnection } from '../../sandbox/service.ts';
import type { Address } from '../http/address.ts';
import { isCut, socketOf } from './sockets.ts';
import { isToken } from './token.ts';

/** This bounds the requests in flight. A connection may pipeline several. */
const MAX_BRIDGES = 1024;

export interface Target {
  /** This is the guest's port. */
  readonly port: number;
  dial(client: Writable): Promise<GuestConnection>;
}

export class Listener {
  readonly fd: number;
  readonly address: AddressInfo;
  readonly target: Target;
  tokenHash: string;
  /** This holds the daemon's sockets for each bridge, by the number that the relay gave it, until the relay ends it. */
  readonly #bridges = new Map<number, { near: Socket; guest?: Duplex }>();
  #isClosed = false;

  static async open(at: Address, target: Target, tokenHash: string): Promise<Listener> {
    const server = createServer();
    await listenAt(server, at);
    return new Listener(server.address() as AddressInfo, takeDescriptor(server), target, tokenHash);
  }

  private constructor(address: AddressInfo, fd: number, target: Target, tokenHash: string) {
    this.address = address;
    this.fd = fd;
    this.target = target;
    this.tokenHash = tokenHash;
  }

  /** Gives a socket that leads to the guest's port. The token is checked again, since the relay may be broken into. */
  async bridge(bridge: number, token: string): Promise<Descriptor> {
    if (!isToken(token, this.tokenHash) || this.#bridges.has(bridge)) throw changed();
    if (this.#bridges.size >= MAX_BRIDGES)
      throw new OutkeyError('at_capacity', `${MAX_BRIDGES} requests to this port are under way.`, 'Wait for some.');
    const [fd, far] = socketPair();
    const near = socketOf(fd);
    this.#bridges.set(bridge, { near });
    try {
      const { guest, end } = await this.target.dial(near);
      if (near.destroyed) throw (end(), changed());
      this.#bridges.set(bridge, { near, guest });
      near.once('close', end).pipe(guest).pipe(near);
      guest.once('close', () => near.destroySoon());
      return new Descriptor(far);
    } catch (error) {
      near.destroy();
      closeSync(far);
      throw error;
    }
  }

  isCut(bridge: number): boolean {
    return isCut(this.#bridges.get(bridge)?.guest);
  }

  unbridge(bridge: number): void {
    this.#bridges.get(bridge)?.near.destroy();
    this.#bridges.delete(bridge);
  }

  /** Ends the requests that are under way, WebSockets among them. */
  hangUp(): void {
    for (const { near } of this.#bridges.values()) near.destroy();
    this.#bridges.clear();
  }

  close(): void {
    if (!this.#isClosed) closeSync(this.fd);
    this.#isClosed = true;
    this.hangUp();
  }
}

export async function listenAt(server: Server, { host, port }: Address): Promise<void> {
  await once(server.listen(port, host), 'listening').catch((cause: unknown) => {
    const message = `Cannot listen on ${host}:${port}: ${messageOf(cause)}.`;
    throw new OutkeyError('conflict', message, 'Choose another --listen.', { cause });
  });
}

export function changed(): OutkeyError {
  return new OutkeyError('conflict', 'The port was closed or opened again.', 'Get its URL from `outkey port`.');
}
