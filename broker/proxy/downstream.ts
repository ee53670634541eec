// A guest's request and the reply to it, whichever version of HTTP carries them.
import type { Duplex, Readable } from 'node:stream';
import type { Header, Scheme } from '../http/message.ts';
import type { CancelToken } from '../net/cancel-token.ts';

export interface GuestRequest {
  readonly method: string;
  /** The request target, as it was sent. */
  readonly url: string;
  /** The HTTP version, such as "1.1" or "2". */
  readonly version: string;
  /** HTTP/2's authority is here as `host`. */
  readonly headers: readonly Header[];
  readonly body: Readable | undefined;
}

export interface GuestReply {
  /** Is set once the head has gone out. */
  readonly status: number | undefined;
  sendContinue(): void;
  /** Sends a whole reply at once. */
  send(status: number, headers: readonly Header[], body?: string | Buffer, statusText?: string): void;
  /** Sends the head now, as an event stream needs. */
  begin(status: number, headers: readonly Header[]): void;
  /** Returns a promise if the guest has fallen behind. */
  write(chunk: Buffer): Promise<unknown> | undefined;
  end(tail: Buffer | undefined, trailers: readonly Header[]): void;
  /** Breaks the reply off, so that the guest cannot take a part for the whole. */
  abort(): void;
  /** Is present if the request asks for a WebSocket. Sends the 101, and returns the bare connection. */
  readonly switchProtocols?: (headers: readonly Header[]) => Duplex;
}

/** Where a connection was headed before any request. Every request on it must agree. */
export interface Destination {
  readonly scheme: Scheme;
  /** The host from SNI or CONNECT. Plain HTTP from a guest has only its Host header. */
  readonly host: string | undefined;
  readonly port: number;
}

/** A connection is bound to a destination, or speaks to the broker as a proxy and names one in each request. */
export type Route = Destination | { readonly proxyToken: string };

/** One request, as the parse stage hands it over. */
export interface Incoming {
  readonly request: GuestRequest;
  readonly reply: GuestReply;
  readonly route: Route;
  /** Is cancelled when the request must end. */
  readonly cancelToken: CancelToken;
}
