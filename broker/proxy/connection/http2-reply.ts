import { once } from 'node:events';
import type { ServerHttp2Stream } from 'node:http2';
import { toHttp2Fields } from '../../http/http2-fields.ts';
import { type Header, without } from '../../http/message.ts';
import type { GuestReply } from '../downstream.ts';

/** A guest can reset its stream at any time, and Node throws on whatever is sent after that. */
export class Http2Reply implements GuestReply {
  status: number | undefined;
  readonly #stream: ServerHttp2Stream;

  constructor(stream: ServerHttp2Stream) {
    this.#stream = stream;
  }

  get #isOpen(): boolean {
    return !this.#stream.closed && !this.#stream.destroyed;
  }

  sendContinue(): void {
    if (this.#isOpen) this.#stream.additionalHeaders({ ':status': 100 });
  }

  send(status: number, headers: readonly Header[], body?: string | Buffer): void {
    if (!this.#isOpen) return;
    // HTTP/1.1 clients ignore the length of a 204, and nghttp2 takes it for a fault.
    const fields = toHttp2Fields(status === 204 ? without(headers, 'content-length') : headers);
    // gRPC's status-only reply is a head that also ends the stream.
    this.#stream.respond({ ...fields, ':status': status }, { endStream: body === undefined });
    this.status = status;
    if (this.#stream.writable) this.#stream.end(body);
  }

  begin(status: number, headers: readonly Header[]): void {
    if (!this.#isOpen) return;
    this.#stream.respond({ ...toHttp2Fields(headers), ':status': status }, { waitForTrailers: true });
    this.status = status;
  }

  write(chunk: Buffer): Promise<unknown> | undefined {
    return !this.#isOpen || chunk.length === 0 || this.#stream.write(chunk) ? undefined : once(this.#stream, 'drain');
  }

  end(tail: Buffer | undefined, trailers: readonly Header[]): void {
    if (!this.#isOpen) return;
    this.#stream.once('wantTrailers', () => {
      try {
        this.#stream.sendTrailers(toHttp2Fields(trailers));
      } catch {
        this.abort();
      }
    });
    this.#stream.end(tail?.length ? tail : undefined);
  }

  abort(): void {
    // Destroying the stream with an error resets it. Closing it would first end the reply as if it were whole.
    this.#stream.destroy(new Error('The reply was broken off.'));
  }
}
