// In raw TCP and HTTP/1.0, the connection's end is the message's. Only a reset tells the peer that it has not got the whole.
import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { codeOf } from '../../core/errors.ts';
import { bind } from '../../core/libc.ts';
import { descriptorOf } from './private-apis.ts';

const SOL_SOCKET = 1;
const SO_ERROR = 4;
const SO_LINGER = 13;

const getsockopt = bind('int getsockopt(int fd, int level, int name, void *value, void *length)');
const setsockopt = bind('int setsockopt(int fd, int level, int name, const void *value, uint32_t length)');

/** Until the socket has been ended, any close of it is a reset. That includes the kernel's, when this process dies. */
export function resetUnlessEnded(socket: Socket): void {
  resetOnClose(socket, true);
  socket.prependOnceListener('finish', () => resetOnClose(socket, false));
}

/** Node's HTTP server ends a connection when its client does, even within a reply. */
export function resetUnlessReplyEnds(socket: Socket, hasEnded: () => boolean): void {
  resetUnlessEnded(socket);
  socket.prependOnceListener('end', () => hasEnded() || socket.destroy());
}

/** HTTP/1.0 has no chunks, so a reply without a length has nothing else to mark its end. */
export function guardUnframedReply(response: ServerResponse, hasLength: boolean): void {
  const { httpVersion, socket } = response.req;
  if (httpVersion === '1.0' && !hasLength) resetUnlessReplyEnds(socket, () => response.writableEnded);
}

/** Destroys `to` if `from` is reset, before a pipe between them can end it. */
export function passOnReset(from: Socket, to: Socket): void {
  from.prependOnceListener('end', () => wasReset(from) && to.destroy());
}

/** Node takes a reset that comes together with data for an end, so the kernel is asked too. That clears its answer. */
export function wasReset(socket: Socket): boolean {
  if (socket.errored) return codeOf(socket.errored) === 'ECONNRESET';
  const fd = descriptorOf(socket);
  if (fd < 0) return false;
  const errno = new Int32Array(1);
  getsockopt(fd, SOL_SOCKET, SO_ERROR, errno, Uint32Array.of(errno.byteLength));
  return errno[0] === constants.errno.ECONNRESET;
}

function resetOnClose(socket: Socket, isOn: boolean): void {
  const fd = descriptorOf(socket);
  const linger = Int32Array.of(Number(isOn), 0);
  if (fd >= 0) setsockopt(fd, SOL_SOCKET, SO_LINGER, linger, linger.byteLength);
}
