// The framing of PostgreSQL's protocol, and the few messages that the broker writes as a server.
// pg-protocol's parser takes a message of any length and keeps what follows it, so it cannot hand a socket on.
import type { Duplex } from 'node:stream';
import type { Refusal } from '../../net/refusal.ts';

export const PROTOCOL_3_0 = 0x0003_0000;
/** A message starts with one byte for its type, and four for its length. The length counts itself. */
export const HEADER_BYTES = 5;
export const LENGTH_BYTES = 4;

export const AUTHENTICATION_OK = message('R', int32(0));

export function int32(value: number): Buffer {
  const bytes = Buffer.alloc(LENGTH_BYTES);
  bytes.writeUInt32BE(value);
  return bytes;
}

/** A start-up message has the type ''. */
export function message(type: string, ...parts: readonly Buffer[]): Buffer {
  const body = Buffer.concat(parts);
  return Buffer.concat([Buffer.from(type), int32(LENGTH_BYTES + body.length), body]);
}

/** Ends each text with a zero. The texts hold one byte a character. */
export function cStrings(texts: readonly string[]): Buffer {
  return Buffer.from(texts.map((text) => `${text}\0`).join(''), 'latin1');
}

export function errorResponse(refusal: Refusal, requestId: string): Buffer {
  const fields = [
    'SFATAL',
    'VFATAL',
    `C${sqlStateOf(refusal)}`,
    `MOutkey: ${refusal.message}`,
    `D${refusal.error}, request ${requestId}`,
  ];
  return message('E', Buffer.from(`${fields.map((field) => field.replaceAll('\0', '')).join('\0')}\0\0`));
}

/** The codes are those of the manual's appendix A. */
function sqlStateOf({ status }: Refusal): string {
  const [protocolViolation, insufficientPrivilege, limitExceeded, connectionFailure] = [
    '08P01',
    '42501',
    '53400',
    '08006',
  ];
  if (status === 400) return protocolViolation;
  if (status === 403) return insufficientPrivilege;
  return status === 429 ? limitExceeded : connectionFailure;
}

/** Takes exactly `count` bytes, and leaves the socket paused with the rest unread. Rejects with `ended` if they never come. */
export function readBytes(socket: Duplex, count: number, ended: Refusal): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    if (count === 0) return resolve(Buffer.alloc(0));
    if (socket.destroyed || socket.readableEnded) return reject(ended);
    const chunks: Buffer[] = [];
    let missing = count;
    const stop = (): unknown => socket.off('data', onData).off('end', onEnd).off('close', onEnd).pause();
    const onEnd = (): void => {
      stop();
      reject(ended);
    };
    const onData = (chunk: Buffer): void => {
      chunks.push(chunk);
      if ((missing -= chunk.length) > 0) return;
      stop();
      if (missing < 0) socket.unshift(chunk.subarray(missing));
      resolve(Buffer.concat(chunks, count));
    };
    socket.on('data', onData).on('end', onEnd).on('close', onEnd).resume();
  });
}

/** Follows the lengths in a stream of messages, so that one more can be put between two of them. */
export class MessageBoundary {
  #headerBytes = 0;
  #length = 0;
  #bodyBytesLeft = 0;

  get isReached(): boolean {
    return this.#headerBytes === 0 && this.#bodyBytesLeft === 0;
  }

  readonly follow = (chunk: Buffer): void => {
    let at = this.#bodyBytesLeft;
    while (at < chunk.length) {
      // The fifth shift pushes the type out, and leaves the length.
      this.#length = ((this.#length << 8) | (chunk[at++] ?? 0)) >>> 0;
      if (++this.#headerBytes < HEADER_BYTES) continue;
      this.#headerBytes = 0;
      at += Math.max(0, this.#length - LENGTH_BYTES);
    }
    this.#bodyBytesLeft = at - chunk.length;
  };
}
