// The two low-level parts of ws that the broker uses. It exports them, and its published types leave them out.
declare module 'ws' {
  import type { Writable } from 'node:stream';

  /** Emits `message` (bytes, isBinary), `ping` and `pong` (bytes), and `conclude` (code, reason). */
  export class Receiver extends Writable {
    constructor(options: { isServer: boolean; maxPayload: number; skipUTF8Validation: boolean });
  }

  export class Sender {
    static frame(data: Buffer, options: { fin: boolean; opcode: number; mask: boolean; readOnly: boolean }): Buffer[];
  }
}
