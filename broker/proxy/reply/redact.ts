// Empties the fields of a JSON reply in which a service hands out a credential of its own making.
import { type Header, valuesOf } from '../../http/message.ts';
import type { BodyScrubber } from './scrub.ts';

const [QUOTE, BACKSLASH, SPACE] = [0x22, 0x5c, 0x20];
/** This is enough for the longest name, with its quotes, its colon and the space around that. */
const CONTEXT_BYTES = 256;

/** JavaScript counts, since a guest can ask some services to wrap their JSON in a callback. */
export function mayBeJson(headers: readonly Header[]): boolean {
  const types = valuesOf(headers, 'content-type');
  return types.length === 0 || types.some((type) => /json|(java|ecma)script|^text\/event-stream/i.test(type));
}

/** A value becomes "" and spaces, so the reply keeps its length and none of it is held back. */
export class Redactor implements BodyScrubber {
  readonly #inner: BodyScrubber;
  readonly #opening: RegExp;
  /** The bytes since the last value, in which a field's name may have begun. */
  #context = '';
  #place: 'outside' | 'first' | 'inside' = 'outside';
  #isEscaped = false;
  #emptied = 0;

  /**
   * `fields` hold only letters, digits, "_" and "-". The redactor reads what `inner` gives, so that it cannot cut a
   * secret in two.
   */
  constructor(inner: BodyScrubber, fields: readonly string[]) {
    this.#inner = inner;
    this.#opening = new RegExp(String.raw`"(?:${fields.join('|')})"\s{0,64}:\s{0,64}"`, 'g');
  }

  get count(): number {
    return this.#inner.count + this.#emptied;
  }

  push(chunk: Buffer): Buffer {
    return this.#redact(this.#inner.push(chunk));
  }

  end(): Buffer {
    return this.#redact(this.#inner.end());
  }

  #redact(chunk: Buffer): Buffer {
    const offset = this.#context.length;
    const text = this.#context + chunk.toString('latin1');
    let output = chunk;
    let searchFrom = 0;
    for (;;) {
      if (this.#place !== 'outside') {
        if (output === chunk) output = Buffer.from(chunk);
        searchFrom = offset + this.#blank(output, searchFrom - offset);
      }
      this.#opening.lastIndex = searchFrom;
      if (!this.#opening.test(text)) break;
      searchFrom = this.#opening.lastIndex;
      this.#place = 'first';
      this.#emptied += 1;
    }
    this.#context = text.slice(Math.max(searchFrom, text.length - CONTEXT_BYTES));
    return output;
  }

  /** Overwrites a value from `start`, and gives the place after its closing quote, or the end of `bytes`. */
  #blank(bytes: Buffer, start: number): number {
    let at = start;
    for (; at < bytes.length && this.#place !== 'outside'; at++) {
      const isLast = bytes[at] === QUOTE && !this.#isEscaped;
      this.#isEscaped = bytes[at] === BACKSLASH && !this.#isEscaped;
      bytes[at] = this.#place === 'first' ? QUOTE : SPACE;
      this.#place = isLast ? 'outside' : 'inside';
    }
    return at;
  }
}
