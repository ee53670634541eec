// The daemon's part of one request that came to a listener which it shares with other services.
// The relay reads the guest's reply, and the daemon passes the relay's bytes on unread. So it cannot tell where the reply
// ends, and the caller's connection serves no further request.
import { closeSync } from 'node:fs';
import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { finished, Transform } from 'node:stream';
import { resetUnlessReplyEnds } from '../../../broker/proxy/reset.ts';
import { socketPair } from '../../../broker/workers/descriptors.ts';
import type { GuestConnection } from '../../sandbox/service.ts';
import { type Header, headOf } from '../http/head.ts';
import { socketOf } from './sockets.ts';

/** Node has answered an Expect already. */
const OF_CONNECTION = /^(connection|keep-alive|expect)$/i;
const MAX_LISTENERS = 32;

export interface Exchange {
  request: IncomingMessage;
  /** These stand in for the request's own. */
  headers: readonly Header[];
  isUpgrade: boolean;
  connection: GuestConnection;
  port: number;
  /** The guest's port speaks TLS. */
  isTls: boolean;
}

interface RelaySide {
  /** Gives the relay its ends of the two sockets. If it fails, nothing has been written to the caller. */
  handOver(sockets: [client: number, guest: number]): Promise<void>;
  /** Whether the relay ended its reply to an HTTP/1.0 request. Asking clears the answer. */
  wasWhole(): Promise<boolean>;
}

export async function exchange(
  { request, headers, isUpgrade, connection: { guest, end } }: Exchange,
  { handOver, wasWhole }: RelaySide,
): Promise<void> {
  const { socket: caller } = request;
  const opened: Socket[] = [];
  const far: number[] = [];
  const finish = (): void => {
    for (const socket of opened) socket.destroy();
    end();
  };
  function open(): Socket {
    const [fd, other] = socketPair();
    const near = socketOf(fd);
    far.push(other);
    opened.push(near);
    return near;
  }

  try {
    const [front, back] = [open(), open()];
    // A TLS socket that is piped both ways has more listeners than Node allows without a warning.
    for (const socket of [guest, caller]) socket.setMaxListeners(MAX_LISTENERS);
    back.pipe(guest).pipe(back);
    guest.once('close', () => back.destroySoon());
    await handOver(far as [number, number]);
    if (caller.destroyed) return finish();
    caller.once('close', finish);
    const kept = headers.filter(([name]) => !OF_CONNECTION.test(name));
    front.write(headOf(request, [...kept, ['Connection', isUpgrade ? 'Upgrade' : 'close']]));
    front.pipe(caller, { end: false });
    const isHttp10 = request.httpVersion === '1.0' && !isUpgrade;
    if (isHttp10) resetUnlessReplyEnds(caller, () => caller.writableEnded);
    finished(front, { writable: false }, async () => {
      if (isHttp10 && !(await wasWhole())) caller.destroy();
      else caller.destroySoon();
    });
    if (isUpgrade) caller.pipe(front);
    else (request.headers['transfer-encoding'] ? request.pipe(inChunks()) : request).pipe(front, { end: false });
  } catch (error) {
    finish();
    throw error;
  } finally {
    for (const fd of far) closeSync(fd);
  }
}

/** Frames a body again, since Node has taken its framing off. */
function inChunks(): Transform {
  return new Transform({
    transform: (data: Buffer, _encoding, done) =>
      done(null, Buffer.concat([Buffer.from(`${data.length.toString(16)}\r\n`), data, Buffer.from('\r\n')])),
    flush: (done) => done(null, '0\r\n\r\n'),
  });
}
