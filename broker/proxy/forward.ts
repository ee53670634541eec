import type { IncomingMessage } from 'node:http';
import { PassThrough, Readable } from 'node:stream';
import type { Dispatcher } from 'undici';
import { codeOf } from '../../core/errors.ts';
import { fromRawHeaders, type Header, type RequestHead, toRawHeaders } from '../credentials/message.ts';
import type { Target } from '../policy/model.ts';
import { Refusal } from './refusal.ts';

const REPLY_BUFFER_BYTES = 64 * 1024;

export interface Outgoing {
  readonly target: Target;
  readonly head: RequestHead;
  readonly body: IncomingMessage | undefined;
  readonly signal: AbortSignal;
}

export interface Reply {
  readonly status: number;
  readonly headers: readonly Header[];
  /** Fails with a `Refusal`. Destroying it drops the connection to the origin. */
  readonly body: Readable;
}

/** Sends the request once, and resolves at the head of the final reply. Redirects are not followed. */
export function forward(upstream: Dispatcher, { target, head, body, signal }: Outgoing): Promise<Reply> {
  return new Promise((resolve, reject) => {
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
      path: head.query === undefined ? target.path : `${target.path}?${head.query}`,
      headers: toRawHeaders(head.headers),
      body: body && shielded(body),
    };
    upstream.dispatch(options, {
      onRequestStart(started) {
        controller = started;
        if (failure) started.abort(failure);
      },
      onResponseStart({ rawHeaders }, status) {
        if (status < 200) return;
        const raw = (rawHeaders as Buffer[]).map((field) => field.toString('latin1'));
        resolve({ status, headers: fromRawHeaders(raw), body: replyBody });
      },
      onResponseData(flow, chunk) {
        if (!replyBody.push(chunk)) flow.pause();
      },
      onResponseEnd() {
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

/** undici destroys a body that it is done with. The guest's connection must outlive that, to carry the reply. */
function shielded(body: IncomingMessage): Readable {
  const copy = new PassThrough().on('error', () => {});
  return body.pipe(copy).once('close', () => body.unpipe(copy).resume());
}

function upstreamFailure(host: string, error: Error): Refusal {
  const cause = `${host} broke off, or did not answer in valid HTTP (${codeOf(error) ?? error.name}).`;
  return new Refusal('upstream_failed', `${cause} It may have acted on the request, which was not sent again.`);
}
