import { longestFirst, type RedactionPatterns, type Spelling } from './redaction-patterns.ts';

const NOTHING = Buffer.alloc(0);

export interface BodyScrubber {
  /** How many replacements have been made. */
  readonly count: number;
  /** Takes the next part of the body, and gives what may be sent now. */
  push(chunk: Buffer): Buffer;
  /** Returns the rest, once the body is known to be whole. A broken body may end in part of a secret. */
  end(): Buffer;
}

/**
 * Replaces secrets with their placeholders in one reply.
 *
 * How much of a stream is held back never depends on a secret's value. If it did, a guest could have a guess
 * echoed, watch whether the last bytes arrive, and so learn the secret byte by byte. No secret holds a control
 * character, so everything through the last one can go; of the rest, a tail of fixed length waits.
 */
export class Scrubber implements BodyScrubber {
  count = 0;
  #spellings: readonly Spelling[];
  readonly #maxPatternBytes: number;
  #held: Buffer = NOTHING;
  /** How much of what is held has been replaced already. It stays, since another secret may start inside it. */
  #replaced = 0;

  constructor(patterns: readonly RedactionPatterns[]) {
    const { spellings, maxPatternBytes } = patterns.length === 1 && patterns[0] ? patterns[0] : merged(patterns);
    this.#spellings = spellings;
    this.#maxPatternBytes = maxPatternBytes;
  }

  get keepsLength(): boolean {
    return this.#spellings.every(({ needle, replacement }) => needle.length === replacement.length);
  }

  /** Returns a scrubber of the same secrets, for another stream. */
  copy(): Scrubber {
    return new Scrubber([{ spellings: this.#spellings, maxPatternBytes: this.#maxPatternBytes }]);
  }

  /** From here on, a placeholder is cut or repeated to the length of what it replaces. */
  keepLengths(): this {
    this.#spellings = this.#spellings.map(({ needle, text, replacement }) => ({
      needle,
      text,
      replacement: Buffer.alloc(needle.length, replacement),
    }));
    return this;
  }

  /** Scrubs something that is complete in itself, such as a WebSocket message. */
  whole(bytes: Buffer): Buffer {
    return this.#replace(bytes, bytes.length).output;
  }

  /** Scrubs a whole field of the reply's head, one byte a character. */
  field(text: string): string {
    if (!this.#spellings.some((form) => text.includes(form.text))) return text;
    return this.whole(Buffer.from(text, 'latin1')).toString('latin1');
  }

  push(chunk: Buffer): Buffer {
    const bytes = this.#held.length > 0 ? Buffer.concat([this.#held, chunk]) : chunk;
    const tailStart = Math.max(0, bytes.length - this.#maxPatternBytes);
    const lastControl = bytes.subarray(tailStart).findLastIndex((byte) => byte < 0x20 || byte === 0x7f);
    const limit = tailStart + lastControl + 1;
    const { output, consumed } = this.#replace(bytes, limit, this.#replaced);
    this.#held = bytes.subarray(limit);
    this.#replaced = consumed - limit;
    return output;
  }

  end(): Buffer {
    const { output } = this.#replace(this.#held, this.#held.length, this.#replaced);
    this.#held = NOTHING;
    this.#replaced = 0;
    return output;
  }

  /** Replaces each needle that starts before `limit` and ends after `from`, and consumes at least that far. */
  #replace(bytes: Buffer, limit: number, from = 0): { output: Buffer; consumed: number } {
    const cursors = this.#spellings.map((form) => ({ form, at: bytes.indexOf(form.needle) }));
    const parts: Buffer[] = [];
    let position = from;
    for (;;) {
      let first: (typeof cursors)[number] | undefined;
      for (const cursor of cursors) {
        const { needle } = cursor.form;
        const earliest = position - needle.length + 1;
        if (cursor.at !== -1 && cursor.at < earliest) cursor.at = bytes.indexOf(needle, earliest);
        if (cursor.at !== -1 && cursor.at < (first?.at ?? limit)) first = cursor;
      }
      if (!first) break;
      // Where two matches overlap, both are replaced, since the rest of the second would be nearly all of a secret.
      const overlap = Math.max(0, position - first.at);
      parts.push(bytes.subarray(position, first.at), first.form.replacement.subarray(overlap));
      position = first.at + first.form.needle.length;
      this.count += 1;
    }
    const consumed = Math.max(position, limit);
    const rest = bytes.subarray(position, consumed);
    return { output: parts.length > 0 ? Buffer.concat([...parts, rest]) : rest, consumed };
  }
}

function merged(patterns: readonly RedactionPatterns[]): RedactionPatterns {
  return {
    spellings: patterns.flatMap(({ spellings }) => spellings).sort(longestFirst),
    maxPatternBytes: Math.max(0, ...patterns.map(({ maxPatternBytes }) => maxPatternBytes)),
  };
}
