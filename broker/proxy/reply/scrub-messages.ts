// gRPC's bodies are messages, each behind a flag and its length. A two-way stream stalls unless each goes on at once.
import { unscannable } from './scannable.ts';
import type { BodyScrubber, Scrubber } from './scrub.ts';

export const MESSAGE_STREAM = /^application\/(grpc(-web)?|connect)(\+|;|$)/i;

const PREFIX_BYTES = 5;
/** A plain message, and the closing ones of Connect and gRPC-Web. Any other flag means compression. */
const PLAIN_FLAGS = [0x00, 0x02, 0x80];

export class MessageScrubber implements BodyScrubber {
  readonly #scrubber: Scrubber;
  #prefix: Buffer = Buffer.alloc(0);
  #remaining = 0;

  /** `scrubber` must keep lengths, which both the prefix and protobuf's fields state. */
  constructor(scrubber: Scrubber) {
    this.#scrubber = scrubber;
  }

  get count(): number {
    return this.#scrubber.count;
  }

  push(chunk: Buffer): Buffer {
    const parts: Buffer[] = [];
    for (let rest = chunk; rest.length > 0;) {
      const taken = rest.subarray(0, this.#remaining || PREFIX_BYTES - this.#prefix.length);
      rest = rest.subarray(taken.length);
      if (this.#remaining > 0) {
        parts.push(this.#scrubber.push(taken));
        this.#remaining -= taken.length;
        if (this.#remaining === 0) parts.push(this.#scrubber.end());
        continue;
      }
      this.#prefix = Buffer.concat([this.#prefix, taken]);
      if (this.#prefix.length < PREFIX_BYTES) continue;
      if (!PLAIN_FLAGS.includes(this.#prefix.readUInt8(0))) throw unscannable('holds a compressed message');
      // A body that only claims to be messages could begin a secret in a prefix.
      parts.push(this.#scrubber.push(this.#prefix));
      this.#remaining = this.#prefix.readUInt32BE(1);
      this.#prefix = Buffer.alloc(0);
    }
    return Buffer.concat(parts);
  }

  end(): Buffer {
    if (this.#remaining > 0 || this.#prefix.length > 0) throw unscannable('ends inside a message');
    return Buffer.alloc(0);
  }
}
