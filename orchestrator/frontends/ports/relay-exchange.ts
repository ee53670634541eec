// The relay's part of one request that the daemon has admitted. exchange.ts is the daemon's.
import { closeSync } from 'node:fs';
import { createServer, maxHeaderSize } from 'node:http';
import type { Socket } from 'node:net';
import { connect, createSecureContext } from 'node:tls';
import { type Bridge, relayRequest, relayUpgrade } from './relay.ts';
import { socketOf } from './sockets.ts';

/** This is made before the jail closes, after which nothing can be read from disk. */
const secureContext = createSecureContext();

interface Target extends Pick<Bridge, 'port' | 'wasCut'> {
  isTls: boolean;
  /** Hears that the reply to an HTTP/1.0 request has ended, which its bytes may not show. */
  onWhole(): void;
}

export function serveExchange({ port, isTls, wasCut, onWhole }: Target, fds: [number, number]): void {
  const [clientFd, guestFd] = fds;
  const client = socketOf(clientFd);
  let plain: Socket | undefined;
  // The guest's socket is opened only with the request, or a port that is closed could hang up before anyone listens.
  function bridge(): Bridge {
    plain = socketOf(guestFd);
    // A guest's certificate proves nothing, and the socket leads nowhere else.
    const guest = isTls ? connect({ socket: plain, secureContext, rejectUnauthorized: false }) : plain;
    return { guest: guest.on('error', () => {}), port, setCookie: undefined, wasCut };
  }
  client.once('close', () => (plain ? plain.destroy() : closeSync(guestFd)));
  // The daemon may have added to a head that was at the limit.
  createServer({ requestTimeout: 0, maxHeaderSize: 2 * maxHeaderSize, requireHostHeader: false })
    .once('request', (request, response) => {
      if (request.httpVersion === '1.0') response.once('finish', onWhole);
      relayRequest(request, response, bridge());
    })
    .once('upgrade', (request, socket, head) => relayUpgrade(request, socket, head, bridge()))
    .emit('connection', client);
}
