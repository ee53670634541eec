// What callers who have not signed in may use. One address gets a share of each limit, so it cannot shut out the rest.
import type { Server, Socket } from 'node:net';
import ipaddr from 'ipaddr.js';
import { OutkeyError } from '../../../core/errors.ts';

const MAX_CONNECTIONS = { inAll: 2048, perAddress: 256 };
const FAILURES_PER_MINUTE = { inAll: 240, perAddress: 30 };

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

/** A made-up code costs a call to the provider and three audit records, and a full log stops every sandbox's keys. */
export class FailureLimit {
  #minute = { endMs: 0, inAll: 0, bySource: new Map<string, number>() };

  /** An attempt counts as a failure until it has succeeded, so that many at once get no further. */
  async attempt<Result>(address: string, work: () => Promise<Result>): Promise<Result> {
    if (this.#minute.endMs <= Date.now()) this.#minute = { endMs: Date.now() + 60_000, inAll: 0, bySource: new Map() };
    const [minute, source] = [this.#minute, sourceOf(address)];
    const { inAll, perAddress } = FAILURES_PER_MINUTE;
    if ((minute.bySource.get(source) ?? 0) >= perAddress) throw tooMany(`${perAddress} sign-ins from your address`);
    if (minute.inAll >= inAll) throw tooMany(`${inAll} sign-ins to this console`);
    const count = (change: number): void => {
      minute.inAll += change;
      minute.bySource.set(source, (minute.bySource.get(source) ?? 0) + change);
    };
    count(1);
    const result = await work();
    count(-1);
    return result;
  }
}

function tooMany(what: string): OutkeyError {
  return new OutkeyError('over_quota', `${what} have failed within a minute.`, 'Wait a minute, and sign in again.');
}

/** One caller may hold every loopback address, or a whole IPv6 /64. */
function sourceOf(address: string): string {
  if (!ipaddr.isValid(address)) return 'unknown';
  const parsed = ipaddr.process(address);
  if (parsed.range() === 'loopback') return 'loopback';
  return parsed.toByteArray().slice(0, 8).join('.');
}
