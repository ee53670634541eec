// A reply that an origin compressed, such as a stored .tar.gz. It is searched in its decoded form, and the guest gets
// the origin's own bytes unless something in it must be replaced.
import { type Header, isEventStream, valuesOf } from '../../http/message.ts';
import { MAX_UNDECIDED_BYTES } from '../bounds.ts';
import type { Reply } from '../upstream/forward.ts';
import { asDecoded, decode, type Decoder, unscannable } from './scannable.ts';
import type { BodyScrubber } from './scrub.ts';

/** A reply of no stated length that lasts this long is taken for a live stream, which must not be held back. */
const STREAM_DELAY_MS = 250;
const LIVE_TYPE = /^text\/|json|^application\/(grpc|connect)/i;

export interface SearchedReply {
  readonly headers: readonly Header[];
  readonly body: AsyncIterable<Buffer>;
  /** The body is the origin's own. Otherwise it is decoded and scrubbed. */
  readonly isEncoded: boolean;
}

/** Resolves once the form of the reply is settled, since its head must say which it is. */
export async function searchCompressed(reply: Reply, decoder: Decoder, scrubber: BodyScrubber): Promise<SearchedReply> {
  const { headers } = reply;
  const type = valuesOf(headers, 'content-type').join();
  const hasLength = valuesOf(headers, 'content-length').length > 0;
  const deadline = performance.now() + STREAM_DELAY_MS;
  const search = new Search(reply.body, decoder, scrubber);
  let isLive = isEventStream(headers);
  while (!search.hasEnded && !search.hasReplaced && !isLive && search.heldBytes < MAX_UNDECIDED_BYTES) {
    if (hasLength) await search.advance();
    else isLive = await isLate(search.advance(), deadline);
  }
  return search.hasReplaced || (isLive && LIVE_TYPE.test(type))
    ? { headers: asDecoded(headers), body: search.scrubbed(), isEncoded: false }
    : { headers, body: search.encoded(), isEncoded: true };
}

/** Holds both forms of a body until one is chosen. */
class Search {
  hasEnded = false;
  hasReplaced = false;
  readonly #steps: ReturnType<typeof decode>;
  readonly #scrubber: BodyScrubber;
  #pending: Promise<void> | undefined;
  #scrubbed: Buffer[] = [];
  /** Each chunk comes with the place in the decoded body up to which it can be read. */
  #encoded: { chunk: Buffer; reaches: number }[] = [];
  #encodedBytes = 0;
  #decodedBytes = 0;
  /** The scrubber has let go of the decoded body up to this place. */
  #searchedUpTo = 0;

  constructor(body: AsyncIterable<Buffer>, decoder: Decoder, scrubber: BodyScrubber) {
    this.#steps = decode(body, decoder);
    this.#scrubber = scrubber;
  }

  /** The size of both forms, for as long as neither is chosen. */
  get heldBytes(): number {
    return this.#encodedBytes + this.#searchedUpTo;
  }

  advance(): Promise<void> {
    return (this.#pending ??= this.#step().then(() => (this.#pending = undefined)));
  }

  async *scrubbed(): AsyncGenerator<Buffer> {
    do {
      yield* this.#scrubbed.splice(0);
      this.#encoded = [];
      if (!this.hasEnded) await this.advance();
    } while (!this.hasEnded || this.#scrubbed.length > 0);
  }

  /** A chunk goes only when the scrubber has let go of all that it decodes to. */
  async *encoded(): AsyncGenerator<Buffer> {
    while (!this.hasReplaced) {
      // A step that is under way may end the body while these chunks are sent.
      const isLast = this.hasEnded;
      this.#scrubbed = [];
      const firstHeld = this.#encoded.findIndex(({ reaches }) => reaches > this.#searchedUpTo);
      for (const { chunk } of this.#encoded.splice(0, firstHeld === -1 ? Infinity : firstHeld)) {
        this.#encodedBytes -= chunk.length;
        yield chunk;
      }
      if (isLast) return;
      if (this.#encodedBytes > MAX_UNDECIDED_BYTES) throw unscannable('is compressed with too much padding');
      if (!this.hasEnded) await this.advance();
    }
    throw unscannable('is compressed and holds a secret after its start was sent');
  }

  async #step(): Promise<void> {
    const { value: step } = await this.#steps.next();
    if (step && 'encoded' in step) {
      this.#encoded.push({ chunk: step.encoded, reaches: this.#decodedBytes });
      this.#encodedBytes += step.encoded.length;
      return;
    }
    const before = this.#scrubber.count;
    const scrubbed = step ? this.#scrubber.push(step.decoded) : this.#scrubber.end();
    this.#scrubbed.push(scrubbed);
    this.#searchedUpTo += scrubbed.length;
    this.#decodedBytes += step?.decoded.length ?? 0;
    this.hasReplaced ||= this.#scrubber.count > before;
    this.hasEnded = !step;
  }
}

function isLate(step: Promise<void>, deadline: number): Promise<boolean> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(resolve, Math.max(0, deadline - performance.now()), true);
    step.then(() => resolve(false), reject).finally(() => clearTimeout(timer));
  });
}
