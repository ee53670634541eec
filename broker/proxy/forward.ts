import { type Duplex, PassThrough, Readable } from 'node:stream';
import type { Dispatcher } from 'undici';
import { codeOf } from '../../core/errors.ts';
import type { Secret } from '../../core/secret.ts';
import { fromRawHeaders, type Header, type RequestHead, toRawHeaders } from '../credentials/message.ts';
import type { Target } from '../policy/model.ts';
import type { Meter } from './meter.ts';
import { Refusal } from './refusal.ts';

const REPLY_BUFFER_BYTES = 64 * 1024;

export interface Outgoing {
  readonly target: Target;
  readonly head: RequestHead;
  readonly body: Readable | undefined;
  readonly wantsHttp2: boolean;
  readonly isWebSocket: boolean;
  /** A client certificate with its key. */
  readonly identity?: Secret | undefined;
  readonly signal: AbortSignal;
  readonly meter?: Meter;
}

export interface Reply {
  readonly status: number;
  readonly headers: readonly Header[];
  /** Fails with a `Refusal`. Destroying it drops the connection to the origin. */
  readonly body: Readable;
  /** Once the body has ended. */
  trailers(): readonly Header[];
  readonly isHttp2?: boolean;
  /** Its head ended the stream. */
  readonly isEmpty?: boolean;
  /** The bare connection, after a 101. */
  readonly socket?: Duplex;
}

/** Sends the request once, and resolves at the head of the final reply. Redirects are not followed. */
export function forward(upstream: Dispatcher, outgoing: Outgoing): Promise<Reply> {
  const { target, head, body, isWebSocket, signal } = outgoing;
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    let trailers: Header[] = [];
    let controller: Dispatcher.DispatchController | undefined;
    let failure: Error | undefined;
    const replyBody = new Readable({
      highWaterMark: REPLY_BUFFER_BYTES,
      read: () => controller?.resume(),
      destroy(error, done) {
        signal.removeEventListener('abort', onAbort);
        if (!replyBody.readableEnded) {
          failure = error ?? new Error('The reply was abandoned.');
          controller?.abort(failure);
        }
        done(error);
      },
    }).on('error', reject);
    const onAbort = (): void => void replyBody.destroy(signal.reason as Refusal);
    signal.addEventListener('abort', onAbort);

    const options = {
      origin: `${target.scheme}://${target.host}:${target.port}`,
      method: target.method,
      path: pathOf(outgoing),
      headers: toRawHeaders(head.headers),
      upgrade: isWebSocket ? 'websocket' : undefined,
      // undici destroys a body that it is done with. The guest's connection must outlive that, to carry the reply.
      body: body && new PassThrough().on('error', () => {}),
    };
    upstream.dispatch(options, {
      onRequestStart(started) {
        controller = started;
        if (failure) return started.abort(failure);
        // Only now, so that a failed dial leaves the body whole for another protocol.
        const copy = options.body;
        if (body && copy) body.pipe(copy).once('close', () => body.unpipe(copy).resume());
        if (outgoing.meter) body?.on('data', outgoing.meter.sent);
      },
      onRequestUpgrade({ rawHeaders }, status, _, socket) {
        controller = undefined;
        socket.on('error', () => {});
        if (failure) socket.destroy();
        resolve({ status, headers: decode(rawHeaders), body: replyBody, trailers: () => [], socket });
        replyBody.destroy();
      },
      onResponseStart({ rawHeaders }, status) {
        if (status < 200) return;
        resolve({ status, headers: decode(rawHeaders), body: replyBody, trailers: () => trailers });
      },
      onResponseData(flow, chunk) {
        if (!replyBody.push(chunk)) flow.pause();
      },
      onResponseEnd({ rawTrailers }) {
        trailers = decode(rawTrailers);
        controller = undefined;
        replyBody.push(null);
      },
      onResponseError(_, error) {
        controller = undefined;
        replyBody.destroy(error instanceof Refusal ? error : upstreamFailure(target.host, error));
      },
    });
  });
}

export function pathOf({ head }: Outgoing): string {
  return head.query === undefined ? head.path : `${head.path}?${head.query}`;
}

function decode(raw: unknown): Header[] {
  return fromRawHeaders(((raw ?? []) as Buffer[]).map((field) => field.toString('latin1')));
}

export function upstreamFailure(host: string, error: Error): Refusal {
  const cause = `${host} broke off, or did not answer in valid HTTP (${codeOf(error) ?? error.name}).`;
  return new Refusal('upstream_failed', `${cause} It may have acted on the request, which was not sent again.`);
}
