// Requests to origins over HTTP/2, for calls that need trailers or two-way streams, and origins that speak nothing else.
import { type ClientHttp2Session, connect, constants } from 'node:http2';
import type { TLSSocket } from 'node:tls';
import { LRUCache } from 'lru-cache';
import { regularFields, toHttp2Fields } from '../../http/http2-fields.ts';
import type { Header, Origin } from '../../http/message.ts';
import type { Dialer } from '../../net/dial.ts';
import { authorityOf } from '../../net/host.ts';
import { MAX_HEAD_BYTES, MAX_IDLE_MS, RECHECK_MS } from '../bounds.ts';
import { onRawFields, watchForTrueEnd } from '../private-apis.ts';
import { type Outgoing, pathOf, type Reply, upstreamFailure } from './forward.ts';
import { ReplyBody } from './reply-body.ts';

/** One sandbox's HTTP/2 connections: one to each origin. */
export class Http2Sessions {
  readonly #dial: Dialer;
  readonly #current = new Map<string, Promise<ClientHttp2Session | undefined>>();
  readonly #all = new Set<ClientHttp2Session>();
  readonly #declined = new LRUCache<string, true>({ max: 1000, ttl: RECHECK_MS });
  #destroyed = false;

  constructor(dial: Dialer) {
    this.#dial = dial;
  }

  /** Returns undefined if the origin prefers HTTP/1.1. */
  async to(origin: Origin): Promise<ClientHttp2Session | undefined> {
    const key = authorityOf(origin);
    if (this.#declined.has(key)) return undefined;
    let pending = this.#current.get(key);
    if (!pending) {
      const forget = (): boolean => this.#current.get(key) === pending && this.#current.delete(key);
      pending = this.#open(origin, forget);
      this.#current.set(key, pending);
      pending.then((session) => session ?? forget(), forget);
    }
    return pending;
  }

  destroy(): void {
    this.#destroyed = true;
    for (const session of this.#all) session.destroy();
  }

  async #open(origin: Origin, forget: () => void): Promise<ClientHttp2Session | undefined> {
    const socket = (await this.#dial(origin, ['h2', 'http/1.1'])) as TLSSocket;
    if (socket.alpnProtocol !== 'h2' || this.#destroyed) {
      this.#declined.set(authorityOf(origin), true);
      socket.destroy();
      return undefined;
    }
    const settings = { enablePush: false, maxHeaderListSize: MAX_HEAD_BYTES };
    const session = connect(`https://${authorityOf(origin)}`, { createConnection: () => socket, settings });
    this.#all.add(session);
    // Each stream gets its own error for a failure. Closing the session lets open streams finish.
    session.on('error', forget).once('goaway', forget);
    session.setTimeout(MAX_IDLE_MS, () => {
      forget();
      session.close();
    });
    return session.once('close', () => {
      forget();
      this.#all.delete(session);
    });
  }
}

/** Sends the request once, and resolves at the head of the final reply. */
export function forwardHttp2(session: ClientHttp2Session, outgoing: Outgoing): Promise<Reply> {
  const { target, head, body, cancelToken } = outgoing;
  return new Promise((resolve, reject) => {
    cancelToken.throwIfCancelled();
    const pseudo = {
      ':method': target.method,
      ':scheme': 'https',
      ':authority': authorityOf(target),
      ':path': pathOf(outgoing),
    };
    const stream = session.request({ ...toHttp2Fields(head.headers), ...pseudo, te: 'trailers' }, { endStream: !body });
    const close = (reason: Error): void => {
      body?.unpipe(stream).resume();
      // An error resets the stream. Without one, an upload that was cut short would end as if it were whole.
      if (!stream.closed) stream.destroy(new Error('The request was abandoned.'));
      reject(reason);
    };
    const replyBody = new ReplyBody({ resume: () => stream.resume(), close }, cancelToken);

    let trailers: Header[] = [];
    let isWhole = false;
    const fail = (error = new Error('reset')): unknown =>
      isWhole || replyBody.destroy(upstreamFailure(target.host, error));
    stream.on('error', fail).once('close', () => fail());
    onRawFields(stream, 'trailers', (raw) => (trailers = regularFields(raw)));
    stream.on('data', (chunk: Buffer) => replyBody.push(chunk) || stream.pause());
    const hasTrueEnd = watchForTrueEnd(stream);
    stream.once('end', () => {
      isWhole = hasTrueEnd();
      if (isWhole) replyBody.end();
      else fail();
    });
    onRawFields(stream, 'response', (raw, flags) => {
      const isEmpty = (flags & constants.NGHTTP2_FLAG_END_STREAM) !== 0;
      resolve({
        status: Number(raw[raw.indexOf(':status') + 1]),
        headers: regularFields(raw),
        body: replyBody,
        abandon: () => replyBody.destroy(),
        trailers: () => trailers,
        isEmpty,
        isHttp2: true,
      });
    });
    body?.pipe(stream);
    if (outgoing.meter) body?.on('data', outgoing.meter.sent);
  });
}
