// What the daemon and the relay both do with the sockets between them.
import { Socket } from 'node:net';
import type { Duplex } from 'node:stream';

/** A failure shows as the socket's close. */
export function socketOf(fd: number): Socket {
  return new Socket({ fd, readable: true, writable: true, allowHalfOpen: true }).on('error', () => {});
}

/** Whether a pause, a crash or a reset has ended a connection to a guest, and not the guest's own close. */
export function isCut(guest: Duplex | undefined): boolean {
  return !guest || (guest.destroyed && !guest.readableEnded);
}
