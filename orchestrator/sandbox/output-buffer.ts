/** Keeps the start of what a guest prints. */
export class OutputBuffer {
  truncated = false;
  readonly #maxBytes: number;
  #bytes = Buffer.alloc(0);
  #length = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** Copies into one buffer, since a guest could otherwise make us keep millions of one-byte ones. */
  add(data: Buffer): void {
    const wanted = Math.min(this.#maxBytes, this.#length + data.length);
    if (wanted > this.#bytes.length) this.#bytes = Buffer.concat([this.#bytes], Math.min(this.#maxBytes, wanted * 2));
    const copied = data.copy(this.#bytes, this.#length);
    this.#length += copied;
    this.truncated ||= copied < data.length;
  }

  text(): string {
    return this.#bytes.toString('utf8', 0, this.#length);
  }
}
