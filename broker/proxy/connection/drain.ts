// When a connection that is between requests may be closed for a planned stop.
import type { Socket } from 'node:net';

/**
 * A request that crosses the close is lost, so a connection that was used this recently is left open. Its client is
 * told of the close along with its next reply.
 */
export const QUIET_MS = 1000;

/** The milliseconds that are left of `QUIET_MS`. `quietSince` is a `performance.now()`. */
export function untilQuiet(quietSince: number): number {
  return Math.max(0, quietSince + QUIET_MS - performance.now());
}

/** Calls `close` once the socket has been silent for `QUIET_MS`. It gives up if `isBusy` by then. */
export function whenQuiet(socket: Socket, quietSince: number, isBusy: () => boolean, close: () => void): void {
  const { bytesRead } = socket;
  const check = (): void => {
    if (socket.destroyed || isBusy()) return;
    if (socket.bytesRead === bytesRead) close();
    else whenQuiet(socket, performance.now(), isBusy, close);
  };
  setTimeout(check, untilQuiet(quietSince));
}
