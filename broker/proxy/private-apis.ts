// Every use of an undocumented or deprecated API of Node, undici or ws. An upgrade of any of them could change these
// without notice, so a worker runs private-apis-check.ts before it serves anything.
import type { Socket as DatagramSocket } from 'node:dgram';
import { type IncomingMessage, ServerResponse } from 'node:http';
import type { Http2Server, Http2Stream } from 'node:http2';
import { createRequire } from 'node:module';
import type { Server, Socket } from 'node:net';
import type { Duplex, Writable } from 'node:stream';
import type { Client, Dispatcher } from 'undici';

const require = createRequire(import.meta.url);

/** What llhttp takes for "stop at the end of this head". */
const STOP_PARSING = 2;

interface HttpParser {
  readonly constructor: { readonly REQUEST: number };
  initialize(type: number, resource: object, maxHeadBytes: number): void;
  onIncoming(request: { upgrade: boolean }, keepAlive: boolean): number;
}

/**
 * Makes the parser of a socket, which an HTTP server has just been given, stop after a head that asks for an upgrade.
 * Node 26 would read that request's body first.
 */
export function stopAtUpgrades(socket: Duplex): void {
  const { parser } = socket as Duplex & { parser: HttpParser };
  const { onIncoming } = parser;
  parser.onIncoming = (request, keepAlive) => {
    const next = onIncoming(request, keepAlive);
    return request.upgrade ? STOP_PARSING : next;
  };
}

/** Has the parser of an HTTP server's socket forget the error that it has just reported, and read `bytes` afresh. */
export function parseAgain(socket: Duplex, bytes: Buffer, maxHeadBytes: number): void {
  const { parser } = socket as Duplex & { parser: HttpParser };
  parser.initialize(parser.constructor.REQUEST, {}, maxHeadBytes);
  socket.emit('data', bytes);
}

/** Makes the last response on a connection that the HTTP server has let go of. Throws if a reply is still being sent. */
export function lastResponseTo(request: IncomingMessage): ServerResponse {
  const response = new ServerResponse(request);
  response.shouldKeepAlive = false;
  response.assignSocket(request.socket);
  return response;
}

/** Throws if the request's connection is still carrying an earlier reply. */
export function requireNoReplyUnderWay(request: IncomingMessage): void {
  lastResponseTo(request).detachSocket(request.socket);
}

/** Serves HTTP/2 on a socket whose handshake is over. Only Node's own TLS server clears the flag that HTTP/2 waits for. */
export function serveHttp2(server: Http2Server, socket: Duplex): void {
  server.emit('connection', Object.assign(socket, { secureConnecting: false }));
}

/**
 * Returns a function that tells whether the peer ended the stream. Node also emits `end` for a stream that was lost or
 * reset, even with no error code, but only a true end is pushed before the stream is closed.
 */
export function watchForTrueEnd(stream: Http2Stream): () => boolean {
  let hasEnded = false;
  const push = stream.push.bind(stream);
  stream.push = (chunk: unknown) => {
    hasEnded ||= chunk === null && !stream.closed;
    return push(chunk);
  };
  return () => hasEnded;
}

/** Listens for an HTTP/2 head as the peer sent it: names and values in turn, which Node passes after the flags. */
export function onRawFields(
  stream: Http2Stream,
  event: 'response' | 'trailers',
  listener: (raw: string[], flags: number) => void,
): void {
  stream.on(event, (_fields: unknown, flags: number, raw: string[] = []) => listener(raw, flags));
}

/** Returns the number of a socket's descriptor, or -1. A datagram socket keeps its handle under a symbol. */
export function descriptorOf(socket: Socket | Server | DatagramSocket): number {
  const fields = socket as unknown as Record<string | symbol, { fd?: number; handle?: { fd: number } } | undefined>;
  const state = Object.getOwnPropertySymbols(socket).find(({ description }) => description === 'state symbol');
  return (state ? fields[state]?.handle : fields['_handle'])?.fd ?? -1;
}

/** The events of one exchange with an origin. Heads are names and values in turn, one byte a character. */
export interface RawReplyHandler {
  onConnect(abort: (reason: Error) => void): void;
  onUpgrade(status: number, raw: string[], socket: Duplex): void;
  onHeaders(status: number, raw: string[], resume: () => void): void;
  /** False pauses the reply until `resume` is called. */
  onData(chunk: Buffer): boolean;
  onComplete(rawTrailers: string[]): void;
  onError(error: Error): void;
}

/** Uses undici's deprecated form of handler. The other would parse each head again, into an object of no use here. */
export function dispatchRaw(
  dispatcher: Dispatcher,
  options: Dispatcher.DispatchOptions,
  handler: RawReplyHandler,
): void {
  dispatcher.dispatch(options, {
    onConnect: handler.onConnect,
    onUpgrade: (status, raw, socket) => handler.onUpgrade(status, latin1(raw), socket),
    onHeaders(status, raw, resume) {
      handler.onHeaders(status, latin1(raw), resume);
      return true;
    },
    onData: handler.onData,
    onComplete: (raw) => handler.onComplete(latin1(raw)),
    onError: handler.onError,
  });
}

/** undici's parser of the replies on one connection. */
export interface ReplyParser {
  parse(bytes: Buffer): void;
  /** True while the connection is open and no reply's body is being read. */
  isAtHead(): boolean;
  awaitsReply(): boolean;
}

interface UndiciParser {
  readonly statusCode: number;
  readonly client: Client;
  readonly contentLength: string;
  execute(bytes: Buffer): void;
  finish(): Error | null;
}

/** undici makes no parser for a socket that has closed before it is handed over. */
function parserOf(socket: Duplex): UndiciParser | null | undefined {
  const key = Object.getOwnPropertySymbols(socket).find(({ description }) => description === 'parser');
  return key && (socket as unknown as Record<symbol, UndiciParser | null>)[key];
}

/**
 * Fails a reply without a length if `wasCut` as its connection ends, since undici takes even a reset for that reply's
 * end. An error's reply is spared: an origin that refuses an upload unread cannot close without a reset.
 */
export function failCutReplies(socket: Duplex, wasCut: () => boolean): void {
  const parser = parserOf(socket);
  if (!parser) return;
  const finish = parser.finish.bind(parser);
  parser.finish = () => {
    if (parser.contentLength || parser.statusCode >= 400 || !wasCut()) return finish();
    return Object.assign(new Error('reset'), { code: 'ECONNRESET' });
  };
}

/** Puts a filter before the parser of a socket that undici has just been given. */
export function filterReplies(socket: Duplex, createFilter: (parser: ReplyParser) => (bytes: Buffer) => void): void {
  const parser = parserOf(socket);
  if (!parser) return;
  const execute = parser.execute.bind(parser);
  parser.execute = createFilter({
    parse: execute,
    isAtHead: () => parser.statusCode === 0 && !socket.destroyed,
    awaitsReply: () => parser.client.stats.running > 0,
  });
}

function latin1(raw: unknown): string[] {
  return ((raw ?? []) as Buffer[]).map((field) => field.toString('latin1'));
}

interface FrameLimits {
  readonly maxPayload: number;
  readonly maxFragments: number;
  readonly maxBufferedChunks: number;
}

/** ws exports these two, and leaves them out of its documentation and its types. */
interface WsInternals {
  Receiver: new (options: FrameLimits & { isServer: boolean; skipUTF8Validation: boolean }) => Writable;
  Sender: {
    frame(data: Buffer, options: { fin: boolean; opcode: number; mask: boolean; readOnly: boolean }): Buffer[];
  };
}

let loadedWs: WsInternals | undefined;

/** Only a worker needs ws. Its check loads the package before the jail closes. */
function ws(): WsInternals {
  return (loadedWs ??= require('ws') as WsInternals);
}

/** Parses a WebSocket server's frames. Emits `message` (bytes, isBinary), `ping`, `pong` and `conclude` (code, reason). */
export function createFrameParser(limits: FrameLimits): Writable {
  return new (ws().Receiver)({ isServer: false, skipUTF8Validation: true, ...limits });
}

/** Encodes a whole WebSocket message as one frame from a server. */
export function encodeFrame(opcode: number, payload: Buffer): Buffer {
  return Buffer.concat(ws().Sender.frame(payload, { fin: true, opcode, mask: false, readOnly: true }));
}
