import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { codeOf } from '../../core/errors.ts';
import { endToEnd, type Header, tokensOf, toRawHeaders, valuesOf, without } from '../credentials/message.ts';
import type { Permit } from '../policy/model.ts';
import type { Reply } from './forward.ts';
import { Refusal } from './refusal.ts';
import { makeScannable } from './scannable.ts';
import type { Scrubber } from './scrub.ts';

const NOTHING = Buffer.alloc(0);

/** Applies to replies from a host that has a credential. */
export interface ReplyGuard {
  readonly scrubber: Scrubber;
  readonly permits: readonly Permit[];
}

/** Streams a reply to the guest. The origin's status text and trailers are not passed on. */
export async function relay(
  received: Reply,
  response: ServerResponse,
  guard: ReplyGuard | undefined,
  signal: AbortSignal,
): Promise<void> {
  try {
    if (tokensOf(received.headers, 'transfer-encoding').some((coding) => coding !== 'chunked')) {
      throw new Refusal('upstream_failed', 'The reply has a Transfer-Encoding other than chunked.');
    }
    const hasBody = carriesBody(received, response);
    const { status, headers, body } = guard && hasBody ? makeScannable(received, guard.permits) : received;
    // Alt-Svc would send the client to HTTP/3, which has no way out.
    const passed = without(endToEnd(headers), 'alt-svc');
    response.writeHead(status, toRawHeaders(lengthLast(guard ? guardHeaders(passed, guard, hasBody) : passed)));
    if (!hasBody) {
      // Whatever undici makes of the rest is of no account: it takes the length in a 304 for a cut body.
      body.resume();
      response.end();
      return;
    }
    // Sends the head now, as an event stream needs. Node 20's flushHeaders would garble bytes above 127.
    response.write(NOTHING);
    for await (const chunk of body as AsyncIterable<Buffer>) {
      if (!response.write(guard ? guard.scrubber.push(chunk) : chunk)) await once(response, 'drain', { signal });
    }
    response.end(guard?.scrubber.end());
  } catch (error) {
    received.body.destroy();
    signal.throwIfAborted();
    if (error instanceof Refusal) throw error;
    throw new Refusal('upstream_failed', `The origin's reply is damaged (${codeOf(error) ?? 'no code'}).`);
  }
}

function carriesBody({ status, headers }: Reply, response: ServerResponse): boolean {
  const isEmpty = valuesOf(headers, 'content-length').includes('0');
  return response.req.method !== 'HEAD' && status !== 204 && status !== 304 && !isEmpty;
}

/** Once Node has seen a length, it reads Content-Disposition as UTF-8, and then garbles or rejects a file's name. */
function lengthLast(headers: readonly Header[]): Header[] {
  return [...without(headers, 'content-length'), ...headers.filter(({ name }) => name === 'content-length')];
}

function guardHeaders(headers: readonly Header[], { scrubber, permits }: ReplyGuard, hasBody: boolean): Header[] {
  const dropped = [
    // A session cookie is as good as the key that earned it.
    ...(permits.includes('cookies') ? [] : ['set-cookie', 'set-cookie2']),
    ...(permits.includes('ranges') ? [] : ['accept-ranges']),
    ...(hasBody && !scrubber.keepsLength ? ['content-length'] : []),
  ];
  return without(headers, ...dropped).map((header) => {
    if (header.name === 'content-length') return header;
    return { ...header, spelling: scrubber.field(header.spelling), value: scrubber.field(header.value) };
  });
}
