// The authority's own calls. They leave as a guest's requests do, by the same hosts, roots, proxy and address guard.
import { Readable } from 'node:stream';
import { fromRawHeaders } from '../../http/message.ts';
import { CancelToken } from '../../net/cancel-token.ts';
import type { Dialer, PostReply, PostRequest } from '../../net/dial.ts';
import { Refusal } from '../../net/refusal.ts';
import { Upstream } from './upstream.ts';

const DEADLINE_MS = 20_000;
const MAX_REPLY_BYTES = 64 * 1024;

/** Fails with a `Refusal`. */
export async function post({ target, identity, query, headers, body }: PostRequest, dial: Dialer): Promise<PostReply> {
  const bytes = body === undefined ? undefined : Buffer.from(body);
  // GitHub refuses a request without a user agent.
  const fields = {
    accept: 'application/json',
    'user-agent': 'outkey',
    ...headers,
    ...(bytes && { 'content-length': `${bytes.length}` }),
  };
  const head = { headers: fromRawHeaders(Object.entries(fields).flat()), path: target.path, query };
  const upstream = new Upstream(dial, 2);
  const deadline = new CancelToken();
  const fault = (cause: string): Refusal => new Refusal('upstream_failed', `${target.host} ${cause}.`);
  const timer = setTimeout(() => deadline.cancel(fault(`gave no answer in ${DEADLINE_MS / 1000} s`)), DEADLINE_MS);
  try {
    const outgoing = { target, identity, head, body: bytes && Readable.from([bytes]), cancelToken: deadline };
    const reply = await upstream.send({ ...outgoing, wantsHttp2: false, isWebSocket: false });
    let received = Buffer.alloc(0);
    for await (const chunk of reply.body) {
      received = Buffer.concat([received, chunk]);
      if (received.length > MAX_REPLY_BYTES) throw fault(`answered with more than ${MAX_REPLY_BYTES} bytes`);
    }
    return { status: reply.status, headers: reply.headers, text: received.toString() };
  } finally {
    clearTimeout(timer);
    await upstream.destroy();
  }
}
