// Plain HTTP through a company's proxy that refuses to tunnel it, as Squid does by default for any port but 443.
import type { Dispatcher } from 'undici';
import { fromRawHeaders, type Header } from '../../http/message.ts';
import { authorityOf } from '../../net/host.ts';
import { Refusal } from '../../net/refusal.ts';
import { proxyFailure, proxyFields } from '../../net/upstream-proxy.ts';
import { patternsFor } from '../reply/redaction-patterns.ts';
import { decodeReply } from '../reply/scannable.ts';
import { Scrubber } from '../reply/scrub.ts';
import { forward, type Outgoing, type Reply } from './forward.ts';

/** `pool` connects to the proxy itself. Its error pages quote the request, so its password is scrubbed from replies. */
export async function forwardProxied(pool: Dispatcher, proxy: URL, outgoing: Outgoing): Promise<Reply> {
  const { target, head } = outgoing;
  const fields = proxyFields(proxy);
  const [, login] = fields['proxy-authorization']?.split(' ') ?? [];
  if (login && target.method === 'TRACE')
    throw new Refusal('unsupported_request', "TRACE could echo the upstream proxy's password. Use another method.");
  const reply = await forward(pool, {
    ...outgoing,
    head: {
      ...head,
      path: `http://${authorityOf(target)}${head.path}`,
      headers: [...head.headers, ...fromRawHeaders(Object.entries(fields).flat())],
    },
  });
  if (reply.status === 407) {
    reply.abandon();
    throw proxyFailure(target.host, 'answered 407');
  }
  if (!login) return reply;
  try {
    // Only the proxy knows its password, and a page of its own is no success.
    return withoutLogin(reply.status < 300 ? reply : decodeReply(reply), login);
  } catch (error) {
    reply.abandon();
    throw error;
  }
}

function withoutLogin(reply: Reply, login: string): Reply {
  const scrubber = new Scrubber([patternsFor([login], '*')]).keepLengths();
  const scrubbed = (field: Header): Header => ({ ...field, value: scrubber.field(field.value) });
  async function* body(): AsyncGenerator<Buffer> {
    for await (const chunk of reply.body) yield scrubber.push(chunk);
    yield scrubber.end();
  }
  return { ...reply, headers: reply.headers.map(scrubbed), body: body() };
}
