// Bounds a port's connections, so that callers cannot use up the daemon's descriptors, nor one address shut out the rest.
import type { Server, Socket } from 'node:net';
import ipaddr from 'ipaddr.js';

export interface ConnectionLimits {
  readonly inAll: number;
  /** This many of them are kept for addresses that have fewer than `perAddress`. */
  readonly reserved: number;
  readonly perAddress: number;
}

export function limitConnections(server: Server, { inAll, reserved, perAddress }: ConnectionLimits): void {
  const open = new Map<string, number>();
  let total = 0;
  function count(source: string, change: number): void {
    const held = (open.get(source) ?? 0) + change;
    if (held > 0) open.set(source, held);
    else open.delete(source);
    total += change;
  }
  server.maxConnections = inAll;
  server.on('connection', (socket: Socket) => {
    const source = sourceOf(socket.remoteAddress ?? '');
    if (total >= inAll - reserved && (open.get(source) ?? 0) >= perAddress) return void socket.destroy();
    count(source, 1);
    socket.once('close', () => count(source, -1));
  });
}

/** One caller may hold every loopback address, or a whole IPv6 /64. */
export function sourceOf(address: string): string {
  if (!ipaddr.isValid(address)) return 'unknown';
  const parsed = ipaddr.process(address);
  if (parsed.range() === 'loopback') return 'loopback';
  return parsed.toByteArray().slice(0, 8).join('.');
}
