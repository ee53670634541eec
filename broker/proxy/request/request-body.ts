import { type RequestHead, valuesOf, withBody } from '../../http/message.ts';
import { contentsOf, type OwnContents } from '../../policy/contents.ts';
import type { Request } from '../../policy/model.ts';
import type { Incoming } from '../downstream.ts';
import type { CanonicalRequest } from './canonicalise.ts';
import { decompress } from './decompress.ts';
import { type BodyBuffers, tooLarge } from './inspect.ts';

/** As much of a request's body as the stages have asked for. */
export class RequestBody {
  /** The whole body, one byte a character. It is then sent from memory. */
  whole: string | undefined;
  /** What a compressed body decodes to, once a rule has needed it. */
  decoded: string | undefined;
  /** The body's first bytes, which the stream will give again. */
  #start: string | undefined;
  #hasContinued = false;
  #parsed: { readonly text: string | undefined; readonly contents: OwnContents } | undefined;
  readonly #bodyBuffers: BodyBuffers;
  readonly #incoming: Incoming;
  readonly #request: CanonicalRequest;

  constructor(bodyBuffers: BodyBuffers, incoming: Incoming, request: CanonicalRequest) {
    this.#bodyBuffers = bodyBuffers;
    this.#incoming = incoming;
    this.#request = request;
  }

  get known(): string | undefined {
    return this.whole ?? this.#start;
  }

  get exists(): boolean {
    return this.#incoming.request.body !== undefined;
  }

  get isKnownWhole(): boolean {
    return this.whole !== undefined || !this.exists;
  }

  /** Returns the request with all that is known of its body. */
  attachTo<Head extends RequestHead>(request: Head): Head {
    const known = withBody(request, this.known);
    return this.decoded === undefined ? known : { ...known, decodedBody: this.decoded };
  }

  /** The body is parsed once, unless more of it has been read since. */
  contentsFor(request: Request): OwnContents {
    const text = this.decoded ?? this.known;
    if (!this.#parsed || this.#parsed.text !== text)
      this.#parsed = { text, contents: contentsOf(this.attachTo(request)) };
    return this.#parsed.contents;
  }

  /** Tells a client that waits for it to send the body. */
  invite(): void {
    if (this.#request.expectsContinue && !this.#hasContinued) this.#incoming.reply.sendContinue();
    this.#hasContinued = true;
  }

  async readWhole(maxBytes: number): Promise<void> {
    if ((this.whole?.length ?? Number(valuesOf(this.#request.head.headers, 'content-length')[0])) > maxBytes)
      throw tooLarge(maxBytes);
    await this.#read(maxBytes, 'refuse');
  }

  /** Reads the whole body, and decodes it if it is compressed. */
  async readPlain(maxBytes: number): Promise<void> {
    await this.readWhole(maxBytes);
    if (this.decoded !== undefined) return;
    const { body } = this.#incoming.request;
    const decoded = this.whole ? await decompress(this.#request.head, this.whole) : undefined;
    if (!body || decoded === undefined) return;
    this.#bodyBuffers.add(body, decoded.length);
    this.decoded = decoded;
  }

  readStart(bytes: number): Promise<void> {
    return this.#read(bytes, 'stop');
  }

  async #read(maxBytes: number, beyond: 'refuse' | 'stop'): Promise<void> {
    const { request, cancelToken } = this.#incoming;
    if (!request.body || this.whole !== undefined) return;
    this.invite();
    const { text, isWhole } = await this.#bodyBuffers.read(request.body, maxBytes, cancelToken);
    if (isWhole) this.whole = text;
    else if (beyond === 'stop') this.#start = text;
    else throw tooLarge(maxBytes);
  }
}
