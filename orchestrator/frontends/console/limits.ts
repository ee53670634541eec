// What a caller who has not signed in may use. Each limit counts by address, so that one caller cannot shut out the rest.
import type { Server, Socket } from 'node:net';
import ipaddr from 'ipaddr.js';
import { LRUCache } from 'lru-cache';
import { OutkeyError } from '../../../core/errors.ts';

const MAX_CONNECTIONS = { inAll: 2048, perAddress: 256 };
const FAILURES_PER_MINUTE = 30;
const MAX_ADDRESSES = 10_000;

/** Keeps callers from using up the daemon's descriptors. */
export function limitConnections(server: Server): void {
  const open = new Map<string, number>();
  server.maxConnections = MAX_CONNECTIONS.inAll;
  server.on('connection', (socket: Socket) => {
    const source = sourceOf(socket.remoteAddress ?? '');
    const count = open.get(source) ?? 0;
    if (count >= MAX_CONNECTIONS.perAddress) return void socket.destroy();
    open.set(source, count + 1);
    socket.once('close', () => {
      const left = (open.get(source) ?? 1) - 1;
      if (left > 0) open.set(source, left);
      else open.delete(source);
    });
  });
}

/** A made-up code costs a call to the provider and three audit records. */
export class FailureLimit {
  readonly #minutes = new LRUCache<string, { failures: number; endMs: number }>({ max: MAX_ADDRESSES });

  /** An attempt counts as a failure until it has succeeded, so that many at once get no further. */
  async attempt<Result>(address: string, work: () => Promise<Result>): Promise<Result> {
    const source = sourceOf(address);
    const last = this.#minutes.get(source);
    const minute = last && last.endMs > Date.now() ? last : { failures: 0, endMs: Date.now() + 60_000 };
    this.#minutes.set(source, minute);
    if (minute.failures >= FAILURES_PER_MINUTE) {
      const message = `${FAILURES_PER_MINUTE} sign-ins from your address have failed within a minute.`;
      throw new OutkeyError('over_quota', message, 'Wait a minute, and sign in again.');
    }
    minute.failures++;
    const result = await work();
    minute.failures--;
    return result;
  }
}

/** One caller may hold every loopback address, or a whole IPv6 /64. */
function sourceOf(address: string): string {
  if (!ipaddr.isValid(address)) return 'unknown';
  const parsed = ipaddr.process(address);
  if (parsed.range() === 'loopback') return 'loopback';
  return parsed.toByteArray().slice(0, 8).join('.');
}
