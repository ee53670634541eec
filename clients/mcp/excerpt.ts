/** Roughly what a model can use from one reply. */
const MAX_TEXT_CHARACTERS = 32_000;

/** Keeps the start and the end of a stream, where a command's context and errors usually are. */
export class Excerpt {
  readonly #decoder = new TextDecoder();
  #head = '';
  #tail = '';
  #length = 0;

  add(data: Buffer | string): void {
    const text = typeof data === 'string' ? data : this.#decoder.decode(data, { stream: true });
    const room = MAX_TEXT_CHARACTERS / 2 - this.#head.length;
    this.#head += text.slice(0, room);
    this.#tail = (this.#tail + text.slice(room)).slice(-MAX_TEXT_CHARACTERS / 2);
    this.#length += text.length;
  }

  text(): string {
    const left = this.#length - this.#head.length - this.#tail.length;
    return this.#head + (left > 0 ? `\n[${left} characters left out]\n` : '') + this.#tail;
  }
}
