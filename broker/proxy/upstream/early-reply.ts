// An origin may answer an upload at once, with a 413 for example, and close. A write then fails before the reply is
// read, and Node would destroy the socket with that reply still in it.
import type { Socket } from 'node:net';
import { codeOf } from '../../../core/errors.ts';

type Callback = (error?: Error | null) => void;

const PEER_HAS_CLOSED = ['EPIPE', 'ECONNRESET'];

/**
 * A write that finds the peer gone never ends, so the upload stops. Reading finds the reply, and then the end. The
 * result tells whether a write has met a reset, which reading then no longer shows.
 */
export function readPastFailedWrites(socket: Socket): () => boolean {
  let hasMetReset = false;
  const unlessClosed =
    (done: Callback): Callback =>
    (error) => {
      hasMetReset ||= codeOf(error) === 'ECONNRESET';
      if (!error || !PEER_HAS_CLOSED.includes(codeOf(error) ?? '')) done(error);
    };
  const { _write: write, _writev: writev } = socket;
  Object.assign(socket, {
    _write: (chunk: unknown, encoding: BufferEncoding, done: Callback) =>
      write.call(socket, chunk, encoding, unlessClosed(done)),
    _writev: (chunks: Parameters<NonNullable<typeof writev>>[0], done: Callback) =>
      writev?.call(socket, chunks, unlessClosed(done)),
  });
  return () => hasMetReset;
}
