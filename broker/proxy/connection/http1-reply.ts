import { once } from 'node:events';
import { type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import { type Header, toRawHeaders, withHeader, without } from '../../http/message.ts';
import type { GuestReply } from '../downstream.ts';
import { lastResponseTo } from '../private-apis.ts';
import { guardUnframedReply } from '../reset.ts';

const NOTHING = Buffer.alloc(0);

export class Http1Reply implements GuestReply {
  status: number | undefined;
  readonly #response: ServerResponse;
  readonly #isLast: (() => boolean) | undefined;

  /** `isLast` is asked as the head is sent, and has the connection closed after this reply. */
  constructor(response: ServerResponse, isLast?: () => boolean) {
    this.#response = response;
    this.#isLast = isLast;
  }

  sendContinue(): void {
    this.#response.writeContinue();
  }

  send(status: number, headers: readonly Header[], body?: string | Buffer, statusText?: string): void {
    this.#writeHead(status, headers, statusText).end(body);
  }

  begin(status: number, headers: readonly Header[]): void {
    const hasLength = headers.some(({ name }) => name === 'content-length');
    guardUnframedReply(this.#response, hasLength);
    // Node 20's flushHeaders would garble bytes above 127.
    this.#writeHead(status, headers).write(NOTHING);
  }

  write(chunk: Buffer): Promise<unknown> | undefined {
    return this.#response.write(chunk) ? undefined : once(this.#response, 'drain');
  }

  end(tail: Buffer | undefined, trailers: readonly Header[]): void {
    // Node leaves trailers out of a reply that is not chunked.
    if (trailers.length > 0)
      this.#response.addTrailers(trailers.map(({ spelling, value }): [string, string] => [spelling, value]));
    this.#response.end(tail?.length ? tail : undefined);
  }

  abort(): void {
    this.#response.destroy();
  }

  #writeHead(status: number, headers: readonly Header[], text = STATUS_CODES[status] ?? 'Unknown'): ServerResponse {
    // Once Node has seen a length, it reads Content-Disposition as UTF-8, and then garbles or rejects a file's name.
    const lengthLast = without(headers, 'content-length').concat(
      headers.filter(({ name }) => name === 'content-length'),
    );
    const fields = this.#isLast?.() ? withHeader(lengthLast, 'connection', 'close') : lengthLast;
    this.#response.writeHead(status, text, toRawHeaders(fields));
    this.status = status;
    return this.#response;
  }
}

/** The reply on a connection that the HTTP server has let go of. */
export class LastReply extends Http1Reply {
  protected readonly socket: Socket;

  constructor(request: IncomingMessage) {
    const { socket } = request;
    const response = lastResponseTo(request);
    response.once('finish', () => socket.resume().destroySoon());
    socket.on('drain', () => response.emit('drain'));
    super(response);
    this.socket = socket;
  }
}

export class WebSocketReply extends LastReply {
  readonly switchProtocols = (headers: readonly Header[]): Socket => {
    const fields = headers.map(({ spelling, value }) => `${spelling}: ${value}\r\n`).join('');
    this.socket.write(
      `HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n${fields}\r\n`,
      'latin1',
    );
    this.status = 101;
    return this.socket.setTimeout(0);
  };
}
