// Calls from one node to another. They are the API's own, with the caller that the first node has vouched for.
import { once } from 'node:events';
import { type IncomingMessage, type OutgoingHttpHeaders, request, type RequestListener } from 'node:http';
import { createServer, type Server } from 'node:https';
import { createInterface } from 'node:readline';
import type { Duplex, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { bareHost, type Endpoint } from '../../../core/endpoint.ts';
import { codeOf, type ErrorCode, invalidConfig, messageOf, OutkeyError } from '../../../core/errors.ts';
import type { Actor } from '../../../core/actor.ts';
import type { NodeRecord } from '../../store/schema.ts';
import { dialPeer, serverOptions } from './tls.ts';

const HEADER = 'x-outkey-relay';
const MAX_CONNECTIONS = 16_384;

export type Peer = Pick<NodeRecord, 'id' | 'name' | 'address'>;

/** What comes with a call from another node. */
export interface Relay {
  /** This names the routes that the call is for. */
  readonly to: 'api' | 'e2b' | 'node';
  readonly actor?: Actor | undefined;
  /** This counts the nodes that have passed the call on. */
  readonly hops: number;
}

export interface PeerCall extends Partial<Relay> {
  readonly method: string;
  readonly path: string;
  readonly headers?: OutgoingHttpHeaders;
  readonly body?: Readable | object | undefined;
  readonly signal?: AbortSignal | undefined;
}

/** The node could not be reached, so nothing was sent. */
export class PeerUnreachable extends OutkeyError {
  constructor({ name, address }: Peer, cause: unknown) {
    const reason = codeOf(cause) === 'ABORT_ERR' ? 'no answer' : (codeOf(cause) ?? messageOf(cause));
    const fix = 'Try again, or see `outkey node ls`. If it stays away, others take its sandboxes.';
    super('unavailable', `The node ${name} at ${address} cannot be reached: ${reason}.`, fix, { cause });
  }
}

export class Peers {
  readonly #key: Buffer;
  readonly #relays = new WeakMap<IncomingMessage, Relay>();
  readonly #routes = new Map<Relay['to'], RequestListener>();
  readonly #sockets = new Map<Duplex, Peer>();
  /** The server's `connect` event carries tunnels. */
  readonly server: Server;

  constructor(key: Buffer) {
    this.#key = key;
    this.server = createServer({ ...serverOptions(key), requestTimeout: 0 }, (incoming, response) => {
      const relay = relayIn(incoming);
      const route = relay && this.#routes.get(relay.to);
      if (!route) return void response.destroy();
      this.#relays.set(incoming, relay);
      route(incoming, response);
    });
    this.server.maxConnections = MAX_CONNECTIONS;
  }

  serve(to: Relay['to'], route: RequestListener): void {
    this.#routes.set(to, route);
  }

  /** Gives undefined unless the request came from another node. */
  relayOf(incoming: IncomingMessage): Relay | undefined {
    return this.#relays.get(incoming);
  }

  async listen(at: Endpoint): Promise<void> {
    await once(this.server.listen(at.port, bareHost(at)), 'listening').catch((cause: unknown) => {
      const message = `This node cannot listen on ${at.host}:${at.port}: ${codeOf(cause)}.`;
      throw invalidConfig(message, 'Change fleet.listen in config.yaml.', { cause });
    });
  }

  /** Ends the calls to nodes that are lost, which TCP alone would take minutes to notice. */
  hangUpOn(lost: readonly Peer[]): void {
    for (const [socket, { id }] of this.#sockets) if (lost.some((peer) => peer.id === id)) socket.destroy();
  }

  /** Resolves with the reply, whatever its status. */
  async send(peer: Peer, { method, path, headers, body, signal, ...relay }: PeerCall): Promise<IncomingMessage> {
    const socket = await dialPeer(peer.address, this.#key).catch((cause: unknown) => {
      throw new PeerUnreachable(peer, cause);
    });
    this.#sockets.set(socket, peer);
    socket.on('error', () => {}).once('close', () => this.#sockets.delete(socket));
    const isJson = body !== undefined && !('pipe' in body);
    const stated = Buffer.from(JSON.stringify({ to: 'api', hops: 1, ...relay })).toString('base64');
    const outgoing = request({
      method,
      path,
      signal,
      createConnection: () => socket,
      headers: { ...headers, ...(isJson && { 'content-type': 'application/json' }), [HEADER]: stated },
    });
    if (body && !isJson) (body as Readable).pipe(outgoing);
    else outgoing.end(body && JSON.stringify(body));
    return new Promise((resolve, reject) => {
      outgoing
        .once('response', resolve)
        .once('connect', (reply, tunnel, head) => (tunnel.unshift(head), resolve(reply)));
      outgoing.on('error', (cause) => {
        socket.destroy();
        const message = `The node ${peer.name} went away during the call: ${messageOf(cause)}.`;
        reject(new OutkeyError('unavailable', message, 'See whether it took effect, and try again.', { cause }));
      });
    });
  }

  /** Makes a call with one JSON reply, or none. The other node's error is thrown here. */
  async call<Result = void>(peer: Peer, call: PeerCall): Promise<Result> {
    return JSON.parse((await text(await this.#open(peer, call))) || 'null') as Result;
  }

  /** Makes a call whose reply is JSON Lines, and resolves once the other node has begun to answer. */
  async lines<Line>(peer: Peer, call: PeerCall): Promise<AsyncIterable<Line>> {
    const reply = await this.#open(peer, call);
    return (async function* () {
      for await (const line of createInterface(reply)) {
        const value = JSON.parse(line) as object;
        if ('error' in value) throw errorOf(value);
        yield value as Line;
      }
    })();
  }

  close(): void {
    this.server.close().closeAllConnections();
  }

  async #open(peer: Peer, call: PeerCall): Promise<IncomingMessage> {
    const reply = await this.send(peer, call);
    if ((reply.statusCode ?? 500) < 400) return reply;
    throw errorOf(JSON.parse(await text(reply)) as object);
  }
}

function errorOf(body: object): OutkeyError {
  const { error, message, fix } = body as { error: ErrorCode; message: string; fix: string };
  return new OutkeyError(error, message, fix);
}

/** Only the holders of the fleet's key get this far. */
export function relayIn({ headers }: IncomingMessage): Relay | undefined {
  try {
    return JSON.parse(Buffer.from(String(headers[HEADER]), 'base64').toString()) as Relay;
  } catch {
    return undefined;
  }
}
