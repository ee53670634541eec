// Node's HTTP server does the parsing. This stage feeds it connections and takes their requests one at a time.
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { ActiveSet } from '../../../core/active-set.ts';
import { codeOf } from '../../../core/errors.ts';
import { fromRawHeaders } from '../../http/message.ts';
import { CancelToken } from '../../net/cancel-token.ts';
import { CLOSED, Refusal } from '../../net/refusal.ts';
import { newFacts, type SandboxContext, toRefusal } from '../context.ts';
import type { GuestReply, GuestRequest, Route } from '../downstream.ts';
import { exchange } from '../exchange.ts';
import { HEAD_TIMEOUT_MS, MAX_HEAD_BYTES, MAX_PIPELINED, SILENCE_TIMEOUT_MS } from '../bounds.ts';
import { parseAgain, stopAtUpgrades } from '../private-apis.ts';
import { closeWithRefusal } from '../reply/refusal-reply.ts';
import { whenQuiet } from './drain.ts';
import type { Dialled } from './handshake.ts';
import { Http1Reply, LastReply, WebSocketReply } from './http1-reply.ts';
import { maskTarget, type ParseError } from './raw-target.ts';
import { ProxyChallenge } from './proxy-token.ts';
import { openTunnel } from './tunnel.ts';
import { offersOnlyH2c, withdrawOffer } from './upgrade.ts';

interface Connection {
  readonly socket: Socket;
  readonly route: Route;
  /** Is cancelled once nothing more can be read. */
  readonly ended: CancelToken;
  readonly headTimer: NodeJS.Timeout;
  /** `bytesRead` when the last request was done with, to tell a stalled head from an idle connection. */
  idleAtBytes: number;
  /** When that was, as a `performance.now()`. A connection that has had no request yet has none. */
  idleSince: number | undefined;
  unanswered: number;
  /** The next request's own target, if the parser was given a stand-in. */
  maskedTarget?: string | undefined;
  isClosing: boolean;
  lastExchange: Promise<void>;
}

export class Http1Connections {
  readonly #sandbox: SandboxContext;
  readonly #server: Server;
  readonly #onTunnel: (socket: Socket, dialled: Dialled) => void;
  readonly #connections = new Map<unknown, Connection>();
  readonly #exchanges = new ActiveSet<Promise<void>>();
  #isDraining = false;

  constructor(sandbox: SandboxContext, onTunnel: (socket: Socket, dialled: Dialled) => void) {
    this.#sandbox = sandbox;
    this.#onTunnel = onTunnel;
    // Node's own refusals and timeouts are off: they would leave no record.
    this.#server = createServer({
      maxHeaderSize: MAX_HEAD_BYTES,
      requireHostHeader: false,
      keepAliveTimeout: 0,
    })
      .on('request', (request, response) => this.#enqueue(request, this.#replyTo(request, response)))
      .on('checkContinue', (request, response) => this.#enqueue(request, this.#replyTo(request, response)))
      .on('checkExpectation', (request, response) => this.#enqueue(request, this.#replyTo(request, response)))
      .on('upgrade', (request, _, head) => this.#upgrade(request, head))
      .on('connect', (request, _, head) => this.#connect(request, head))
      .on(
        'clientError',
        (error, socket) => this.#recover(socket, error) || this.#end(socket, parseFailure(codeOf(error))),
      )
      .setTimeout(SILENCE_TIMEOUT_MS);
  }

  serve(socket: Socket, route: Route): void {
    const connection: Connection = {
      socket,
      route,
      ended: new CancelToken(),
      headTimer: setTimeout(() => this.#expire(connection), HEAD_TIMEOUT_MS),
      idleAtBytes: 0,
      idleSince: undefined,
      unanswered: 0,
      isClosing: false,
      lastExchange: Promise.resolve(),
    };
    this.#connections.set(socket, connection);
    socket.once('close', () => this.#release(connection));
    this.#parse(socket);
  }

  /** Closes each connection once it has had its replies. One that has had no request yet is about to send one. */
  drain(): void {
    this.#isDraining = true;
    for (const connection of this.#connections.values()) this.#closeWhenQuiet(connection);
  }

  async close(): Promise<void> {
    for (const connection of this.#connections.values()) this.#release(connection);
    await Promise.all(this.#exchanges.members);
  }

  #parse(socket: Socket): void {
    if (socket.destroyed) return;
    this.#server.emit('connection', socket);
    stopAtUpgrades(socket);
    socket.resume();
  }

  #replyTo(request: IncomingMessage, response: ServerResponse): Http1Reply {
    // Closing over a pipelined request would lose it, and closing over an upload would reset the reply.
    const isLast = (): boolean =>
      this.#isDraining && request.complete && this.#connections.get(request.socket)?.unanswered === 1;
    return new Http1Reply(response, isLast);
  }

  #closeWhenQuiet(connection: Connection): void {
    const { socket, idleSince, idleAtBytes } = connection;
    const isBusy = (): boolean => connection.unanswered > 0;
    if (idleSince === undefined || isBusy()) return;
    const quietSince = socket.bytesRead === idleAtBytes ? idleSince : performance.now();
    whenQuiet(socket, quietSince, isBusy, () => socket.destroySoon());
  }

  #enqueue(message: IncomingMessage, reply: GuestReply): void {
    const connection = this.#connections.get(message.socket);
    if (!connection || connection.ended.reason) return;
    const { socket, route, ended } = connection;
    if (connection.unanswered >= MAX_PIPELINED) {
      this.#refuse(connection, new Refusal('too_many_pipelined', `More than ${MAX_PIPELINED} requests await replies.`));
      return;
    }
    connection.unanswered += 1;
    unmask(message, connection);
    const exchanging = connection.lastExchange
      .then(() => exchange(this.#sandbox, { request: requestOf(message), reply, route, cancelToken: ended }))
      .catch((error: unknown) => {
        this.#sandbox.report(error);
        socket.destroy();
      })
      .finally(() => {
        leave();
        connection.unanswered -= 1;
        connection.idleAtBytes = socket.bytesRead;
        connection.idleSince = performance.now();
        if (this.#isDraining) this.#closeWhenQuiet(connection);
        if (!ended.reason) connection.headTimer.refresh();
        // Each call adds a listener, and every request that was pipelined comes here.
        else if (!connection.isClosing) socket.destroySoon();
        connection.isClosing = ended.reason !== undefined;
      });
    connection.lastExchange = exchanging;
    const leave = this.#exchanges.add(exchanging);
  }

  #upgrade(request: IncomingMessage, head: Buffer): void {
    const connection = this.#connections.get(request.socket);
    if (!connection || connection.ended.reason) return;
    try {
      request.socket.unshift(head);
      unmask(request, connection);
      // Each branch throws if the connection is still carrying an earlier reply.
      if (offersOnlyH2c(request)) {
        withdrawOffer(request);
        // The old parser is still on the stack, and would be the one reused.
        setImmediate(() => this.#parse(connection.socket));
      } else {
        const isWebSocket = request.headers.upgrade?.toLowerCase() === 'websocket';
        this.#enqueue(request, isWebSocket ? new WebSocketReply(request) : new LastReply(request));
      }
    } catch {
      const refusal = new Refusal('too_many_pipelined', 'An upgrade came before an earlier reply.');
      this.#refuse(connection, refusal, request.method);
    }
  }

  #connect(request: IncomingMessage, head: Buffer): void {
    const connection = this.#connections.get(request.socket);
    if (!connection || connection.ended.reason) return;
    const { socket } = connection;
    try {
      if (connection.unanswered > 0) throw new Refusal('too_many_pipelined', 'CONNECT came before an earlier reply.');
      const dialled = openTunnel(request, connection.route);
      this.#release(connection);
      socket.unshift(head);
      this.#onTunnel(socket, dialled);
    } catch (error) {
      this.#refuse(connection, toRefusal(this.#sandbox, error), 'CONNECT');
    }
  }

  /** Returns true if the parser has been given the request again, with a target that it accepts. */
  #recover(socket: unknown, error: ParseError): boolean {
    const connection = this.#connections.get(socket);
    const masked = connection && !connection.ended.reason ? maskTarget(error) : undefined;
    // A socket that waits for its replies to be read takes no more input.
    if (!connection || !masked || connection.socket.isPaused()) return false;
    connection.maskedTarget = masked.target;
    parseAgain(connection.socket, masked.packet, MAX_HEAD_BYTES);
    return true;
  }

  #expire(connection: Connection): void {
    if (connection.unanswered > 0) return;
    if (connection.socket.bytesRead === connection.idleAtBytes) connection.socket.destroy();
    else this.#refuse(connection, new Refusal('timeout', `No whole request came in ${HEAD_TIMEOUT_MS / 1000} s.`));
  }

  /** A request that is under way takes the fault as its own, so that there is one reply and one entry. */
  #end(socket: unknown, refusal: Refusal): void {
    const connection = this.#connections.get(socket);
    if (!connection || connection.ended.reason) return;
    if (refusal === CLOSED) connection.socket.destroy();
    else if (connection.unanswered > 0) connection.ended.cancel(refusal);
    else this.#refuse(connection, refusal);
  }

  #refuse({ socket, route, ended }: Connection, refusal: Refusal, method: string | null = null): void {
    const facts = { ...newFacts(this.#sandbox, 'port' in route ? route : {}), method };
    if (refusal instanceof ProxyChallenge) facts.quiet = true;
    this.#sandbox.auditLogger.refusal(facts, { status: refusal.status, error: refusal.error, reason: refusal.message });
    ended.cancel(CLOSED);
    closeWithRefusal(socket, refusal, facts);
  }

  #release(connection: Connection): void {
    clearTimeout(connection.headTimer);
    connection.ended.cancel(CLOSED);
    if (this.#connections.get(connection.socket) === connection) this.#connections.delete(connection.socket);
  }
}

function unmask(message: IncomingMessage, connection: Connection): void {
  message.url = connection.maskedTarget ?? message.url;
  connection.maskedTarget = undefined;
}

function requestOf(message: IncomingMessage): GuestRequest {
  const { method = '', url = '', httpVersion, rawHeaders, headers } = message;
  const hasBody = 'transfer-encoding' in headers || Number(headers['content-length']) > 0;
  return {
    method,
    url,
    version: httpVersion,
    headers: fromRawHeaders(rawHeaders),
    body: hasBody ? message : undefined,
  };
}

function parseFailure(code: string | undefined): Refusal {
  if (code === 'HPE_HEADER_OVERFLOW') {
    return new Refusal('request_too_large', `The request line and headers exceed ${MAX_HEAD_BYTES / 1024} KiB.`);
  }
  if (!code?.startsWith('HPE_') || code === 'HPE_INVALID_EOF_STATE') return CLOSED;
  if (code === 'HPE_INVALID_URL')
    return new Refusal('malformed_request', 'The request target has a character that must be percent-encoded.');
  return new Refusal(
    'malformed_request',
    `This is not well-formed HTTP/1.1 (${code}). HTTP/2 is carried only over TLS.`,
  );
}
