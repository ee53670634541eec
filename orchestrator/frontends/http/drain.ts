// Lets the API's calls in flight finish when the daemon stops.
import type { IncomingMessage, Server, ServerResponse } from 'node:http';

export const CALLS_DRAIN_MS = 10_000;

/** These last for as long as their caller likes. Paths are matched, since a call may only be passing to another node. */
const STREAMS = [
  /^\/v1\/runs$/,
  /^\/v1\/sandboxes\/[^/]+\/(processes\/[^/]+\/output|files\/watch)$/,
  // E2B's SDKs follow commands and folders with these.
  /^\/process\.Process\/(Start|Connect|StreamInput)$/,
  /^\/filesystem\.Filesystem\/WatchDir$/,
  // Another node holds memory with this.
  /^\/room\//,
];
const INPUT = /^\/v1\/sandboxes\/[^/]+\/processes\/[^/]+\/input$/;

export class CallDrain {
  readonly #servers: Server[] = [];
  readonly #replies = new Set<ServerResponse>();
  #onReplyEnd = (): void => {};

  /** Call this before the server has taken a call. It returns its argument. */
  add(server: Server | undefined): Server | undefined {
    if (!server) return undefined;
    this.#servers.push(server);
    server.prependListener('request', (_request, reply) => {
      // A kept connection must bring no further calls to a daemon that is stopping.
      if (!server.listening) reply.shouldKeepAlive = false;
      // A reply that waits behind another never closes if the connection ends first, so it counts only from its turn.
      if (reply.socket) this.#replies.add(reply);
      else reply.once('socket', () => this.#replies.add(reply));
      reply.once('close', () => {
        this.#replies.delete(reply);
        this.#onReplyEnd();
      });
    });
    return server;
  }

  /** Refuses new connections, waits for the calls that have an end, and cuts the rest. Returns what it cut. */
  async close(graceMs: number): Promise<{ callsCut: number; streamsCut: number }> {
    for (const server of this.#servers) server.close();
    for (const reply of this.#replies) reply.shouldKeepAlive = false;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      timer = setTimeout(resolve, graceMs);
      this.#onReplyEnd = () => void (this.#countCalls() === 0 && resolve());
      this.#onReplyEnd();
    });
    clearTimeout(timer);
    this.#onReplyEnd = () => {};
    const callsCut = this.#countCalls();
    const streamsCut = this.#replies.size - callsCut;
    for (const server of this.#servers) server.closeAllConnections();
    return { callsCut, streamsCut };
  }

  #countCalls(): number {
    return [...this.#replies].filter(({ req }) => !isStream(req)).length;
  }
}

function isStream({ url = '', complete }: IncomingMessage): boolean {
  const [path = ''] = url.split('?', 1);
  // An attached terminal never ends its input, while a single write has all arrived.
  return INPUT.test(path) ? !complete : STREAMS.some((pattern) => pattern.test(path));
}
