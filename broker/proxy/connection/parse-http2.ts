// nghttp2 does the parsing. This stage feeds it connections, and takes each stream as a request.
import {
  constants,
  createServer,
  type Http2Server,
  type Http2Session,
  type IncomingHttpHeaders,
  type ServerHttp2Stream,
} from 'node:http2';
import type { Socket } from 'node:net';
import { ActiveSet } from '../../../core/active-set.ts';
import { codeOf } from '../../../core/errors.ts';
import { regularFields } from '../../http/http2-fields.ts';
import { type Header, valuesOf, withHeader } from '../../http/message.ts';
import { CancelToken } from '../../net/cancel-token.ts';
import { CLOSED } from '../../net/refusal.ts';
import { newFacts, type SandboxContext } from '../context.ts';
import type { Destination } from '../downstream.ts';
import { exchange } from '../exchange.ts';
import {
  HEAD_TIMEOUT_MS,
  MAX_HEAD_BYTES,
  MAX_HEADERS,
  MAX_STREAMS,
  SILENCE_TIMEOUT_MS,
  STREAM_WINDOW_BYTES,
} from '../bounds.ts';
import { serveHttp2 } from '../private-apis.ts';
import { QUIET_MS, untilQuiet } from './drain.ts';
import { Http2Reply } from './http2-reply.ts';

const GIT_PROBE_BYTES = '4';

export class Http2Connections {
  readonly #sandbox: SandboxContext;
  readonly #maxStreams: number;
  #openStreams = 0;
  readonly #exchanges = new ActiveSet<Promise<void>>();
  /** For each session, the function that starts to close it. */
  readonly #sessions = new ActiveSet<() => void>();
  #isDraining = false;
  readonly #server: Http2Server = createServer({
    // These are twice our own limits, so that a request just past those gets a reply and a record.
    maxHeaderListPairs: 2 * MAX_HEADERS,
    settings: {
      maxConcurrentStreams: MAX_STREAMS,
      maxHeaderListSize: 2 * MAX_HEAD_BYTES,
      initialWindowSize: STREAM_WINDOW_BYTES,
    },
    // This is in megabytes, and leaves room for every stream to be waiting on a slow reader.
    maxSessionMemory: 64,
    // nghttp2 refuses some streams silently. Ending the connection instead leaves a record.
    maxSessionInvalidFrames: 0,
    maxSessionRejectedStreams: 1,
  });

  /** `maxStreams` is for all of the sandbox's connections together, and so bounds the uploads that wait in memory. */
  constructor(sandbox: SandboxContext, maxStreams: number) {
    this.#sandbox = sandbox;
    this.#maxStreams = maxStreams;
  }

  serve(socket: Socket, route: Destination): void {
    this.#server.once('session', (session) => {
      session.setLocalWindowSize(MAX_STREAMS * STREAM_WINDOW_BYTES);
      let streams = 0;
      let lastSeen = 0;
      let idleSince: number | undefined;
      const record = (cause: string): void => {
        const reason = `This is not well-formed HTTP/2, or is more than its limits allow (${cause}).`;
        this.#sandbox.auditLogger.refusal(newFacts(this.#sandbox, route), {
          status: null,
          error: 'malformed_request',
          reason,
        });
      };
      // A head that is far too large, stalls or is the connection's first bad one shows only in nghttp2's count.
      const recordUnseen = (): void => {
        const { lastProcStreamID: lastBegun = 0 } = session.state;
        if (lastBegun <= lastSeen) return;
        lastSeen = lastBegun;
        record("a request's head was refused or never finished");
      };
      const idle = setTimeout(() => {
        if (streams > 0) return;
        recordUnseen();
        session.destroy();
      }, HEAD_TIMEOUT_MS);
      // GOAWAY refuses a request that crosses it, and not every client then tries again. So it goes out while the
      // client waits for a reply, or once the client has been quiet.
      const drain = (): void => {
        if (streams > 0) session.close();
        else if (idleSince !== undefined) setTimeout(() => closeIdle(session, socket), untilQuiet(idleSince));
      };
      session.once('close', this.#sessions.add(drain));
      session.on('stream', (stream: ServerHttp2Stream, fields: IncomingHttpHeaders, flags: number, raw: string[]) => {
        streams += 1;
        lastSeen = stream.id ?? lastSeen;
        stream.once('close', () => {
          if ((streams -= 1) > 0 || session.destroyed) return;
          idle.refresh();
          idleSince = performance.now();
        });
        if (startsGitPush(fields)) stream.on('error', () => {}).close(constants.NGHTTP2_HTTP_1_1_REQUIRED);
        else if (this.#openStreams < this.#maxStreams) this.#take(stream, fields, flags, raw, route);
        else this.#turnAway(stream, route);
        if (this.#isDraining) drain();
      });
      socket.prependOnceListener('close', recordUnseen).prependOnceListener('error', recordUnseen);
      session.once('goaway', recordUnseen).once('close', () => clearTimeout(idle));
      session.on('error', (error) => {
        const code = codeOf(error);
        if (code?.startsWith('ERR_HTTP2')) record(code);
      });
    });
    serveHttp2(this.#server, socket);
  }

  /** Closes each session once it has had its replies. One that has had no request yet is about to send one. */
  drain(): void {
    this.#isDraining = true;
    for (const drain of this.#sessions.members) drain();
  }

  /** Resolves once each request has its last record. The caller destroys the sockets. */
  async close(): Promise<void> {
    await Promise.all(this.#exchanges.members);
  }

  /**
   * Resets the stream, since a reply that the guest does not read would keep it open. Clients may safely send the
   * request again.
   */
  #turnAway(stream: ServerHttp2Stream, route: Destination): void {
    const reason = `${this.#maxStreams} HTTP/2 requests are under way. Wait for some, or raise broker.limits.connections.`;
    this.#sandbox.auditLogger.refusal(newFacts(this.#sandbox, route), {
      status: null,
      error: 'too_many_streams',
      reason,
    });
    stream.on('error', () => {}).close(constants.NGHTTP2_REFUSED_STREAM);
  }

  #take(
    stream: ServerHttp2Stream,
    fields: IncomingHttpHeaders,
    flags: number,
    raw: string[],
    route: Destination,
  ): void {
    this.#openStreams += 1;
    stream.once('close', () => (this.#openStreams -= 1));
    const reply = new Http2Reply(stream);
    const ended = new CancelToken();
    const end = (): void => ended.cancel(CLOSED);
    stream
      .on('error', end)
      .once('aborted', end)
      .once('close', end)
      .setTimeout(SILENCE_TIMEOUT_MS, () => reply.abort());
    const request = {
      method: fields[':method'] ?? '',
      url: fields[':path'] ?? '',
      version: '2',
      headers: asHttp1(regularFields(raw), fields[':authority']),
      body: flags & constants.NGHTTP2_FLAG_END_STREAM ? undefined : stream,
    };
    const exchanging = exchange(this.#sandbox, { request, reply, route, cancelToken: ended })
      .catch((error: unknown) => {
        this.#sandbox.report(error);
        reply.abort();
      })
      .finally(() => leave());
    const leave = this.#exchanges.add(exchanging);
  }
}

/** Node leaves a closed session's socket open until the client closes it, which an idle client may never do. */
function closeIdle(session: Http2Session, socket: Socket): void {
  // A request has come meanwhile, and its reply must not be cut.
  if (session.closed) return;
  session.close();
  setTimeout(() => socket.destroy(), QUIET_MS);
}

/**
 * Over HTTP/2, Debian 12's curl can ask git for more of a pack after its end, and git then waits for ever
 * (https://github.com/git/git/pull/1608). So a push is sent back to HTTP/1.1, which curl does unseen. The pack itself has
 * no length and cannot be sent twice, but a probe always goes just before it, and it follows on that connection.
 */
function startsGitPush(fields: IncomingHttpHeaders): boolean {
  return (
    fields['content-type'] === 'application/x-git-receive-pack-request' &&
    fields['content-length'] === GIT_PROBE_BYTES &&
    /^git\/2\.\d+\.\d/.test(fields['user-agent'] ?? '')
  );
}

/** RFC 9113, sections 8.2.3 and 8.3.1. A Host that differs from the authority stays, and so is refused. */
function asHttp1(headers: Header[], authority: string | undefined): Header[] {
  const crumbs = valuesOf(headers, 'cookie');
  const joined = crumbs.length > 1 ? withHeader(headers, 'cookie', crumbs.join('; ')) : headers;
  if (authority === undefined || valuesOf(headers, 'host').includes(authority)) return joined;
  return [{ name: 'host', spelling: 'host', value: authority }, ...joined];
}
