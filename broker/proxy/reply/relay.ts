import type { Duplex } from 'node:stream';
import { codeOf } from '../../../core/errors.ts';
import { endToEnd, type Header, tokensOf, valuesOf, without } from '../../http/message.ts';
import type { CancelToken } from '../../net/cancel-token.ts';
import { Refusal } from '../../net/refusal.ts';
import type { GuestReply } from '../downstream.ts';
import type { Meter } from '../meter.ts';
import { splice } from '../splice.ts';
import type { Reply } from '../upstream/forward.ts';
import { searchCompressed } from './compressed.ts';
import type { ReplyGuard } from './guard.ts';
import type { ModelUsage } from './model-usage.ts';
import { mayBeJson, Redactor } from './redact.ts';
import { type Rewrite, rewriteReply } from './rewrite.ts';
import { requireScannable } from './scannable.ts';
import { MESSAGE_STREAM, MessageScrubber } from './scrub-messages.ts';
import type { BodyScrubber, Scrubber } from './scrub.ts';
import { scrubFrames } from './websocket.ts';

interface Recipient {
  readonly reply: GuestReply;
  readonly method: string;
  readonly guard: ReplyGuard | undefined;
  /** Only a reply with the status 200 is rewritten. */
  readonly rewrite: Rewrite | undefined;
  readonly cancelToken: CancelToken;
  readonly meter: Meter;
  readonly usage: ModelUsage | undefined;
}

/** Streams a reply to the guest. The origin's status text is not passed on. */
export async function relay(received: Reply, to: Recipient): Promise<void> {
  try {
    if (received.socket) await relayWebSocket(received, received.socket, to);
    else if (to.rewrite && received.status === 200) await relayMessage(rewriteReply(received, to.rewrite), to);
    else await relayMessage(received, to);
  } catch (error) {
    received.abandon();
    received.socket?.destroy();
    if (error instanceof Refusal && received.socket) throw error;
    to.cancelToken.throwIfCancelled();
    if (error instanceof Refusal) throw error;
    throw new Refusal('upstream_failed', `The origin's reply is damaged (${codeOf(error) ?? 'no code'}).`);
  }
}

async function relayMessage(received: Reply, to: Recipient): Promise<void> {
  const { reply, method, guard, cancelToken, meter, usage } = to;
  usage?.begin(received.status, received.headers);
  if (tokensOf(received.headers, 'transfer-encoding').some((coding) => coding !== 'chunked')) {
    throw new Refusal('upstream_failed', 'The reply has a Transfer-Encoding other than chunked.');
  }
  if (!carriesBody(received, method)) {
    // An error in the rest is ignored, since undici takes the length in a 304 for a truncated body.
    discard(received.body).catch(() => {});
    const fields = fieldsFor(received.headers, guard);
    meter.replied(fields);
    return reply.send(received.status, fields);
  }
  const { headers, body, scrubber }: Content = guard ? await guarded(received, guard) : received;
  const fields = fieldsFor(headers, guard);
  meter.replied(fields);
  reply.begin(received.status, fields);
  for await (const chunk of body) {
    meter.received(chunk);
    const passed = scrubber ? scrubber.push(chunk) : chunk;
    const drained = reply.write(passed);
    usage?.push(passed);
    if (drained) await cancelToken.race(drained);
  }
  const rest = scrubber?.end();
  reply.end(rest, fieldsFor(without(received.trailers(), 'content-length'), guard));
  if (rest) usage?.push(rest);
  usage?.end();
}

/** A reply's head and body, and what the body must still pass through. */
interface Content extends Pick<Reply, 'headers' | 'body'> {
  readonly scrubber?: BodyScrubber;
}

function guarded(received: Reply, guard: ReplyGuard): Content | Promise<Content> {
  const decoder = guard.isStrict ? requireScannable(received, guard.permits) : undefined;
  const scrubber = bodyScrubber(received, guard);
  if (decoder) {
    // A secret can also stand beside the compressed data, as gzip's file name does.
    return searchCompressed(received, decoder, scrubber).then((searched) =>
      searched.isEncoded ? { ...searched, scrubber: guard.scrubber.copy().keepLengths() } : searched,
    );
  }
  const { headers, body } = received;
  return { headers: guard.scrubber.keepsLength ? headers : without(headers, 'content-length'), body, scrubber };
}

async function relayWebSocket(
  { headers }: Reply,
  origin: Duplex,
  { reply, guard, cancelToken, meter }: Recipient,
): Promise<void> {
  if (!reply.switchProtocols || tokensOf(headers, 'upgrade').join() !== 'websocket') {
    throw new Refusal('upstream_failed', 'The origin switched to a protocol that was not asked for.');
  }
  if (guard && valuesOf(headers, 'sec-websocket-extensions').length > 0) {
    throw new Refusal('unscannable_reply', 'The origin chose a WebSocket extension, which could hide a secret.');
  }
  const fields = fieldsFor(headers, guard);
  meter.replied(fields);
  await splice(reply.switchProtocols(fields), origin, {
    cancelToken,
    meter,
    filter: guard && scrubFrames(guard.scrubber),
  });
}

async function discard(body: AsyncIterable<Buffer>): Promise<void> {
  for await (const _ of body);
}

function carriesBody({ status, headers, isEmpty, isHttp2 }: Reply, method: string): boolean {
  // Over HTTP/2, trailers can follow a length of zero.
  const hasNoLength = !isHttp2 && valuesOf(headers, 'content-length').includes('0');
  return method !== 'HEAD' && status !== 204 && status !== 304 && !isEmpty && !hasNoLength;
}

function bodyScrubber({ headers }: Reply, { scrubber, redacted }: ReplyGuard): BodyScrubber {
  const isMessages = valuesOf(headers, 'content-type').some((type) => MESSAGE_STREAM.test(type));
  if (isMessages) return new MessageScrubber(scrubber.keepLengths());
  return redacted.length > 0 && mayBeJson(headers) ? new Redactor(scrubber, redacted) : scrubber;
}

/** The headers or trailers that the guest gets. */
function fieldsFor(fields: readonly Header[], guard: ReplyGuard | undefined): Header[] {
  if (fields.length === 0) return [];
  const passed = endToEnd(fields).filter(({ name }) => !isWithheld(name, guard));
  return guard ? passed.map((field) => scrubbed(field, guard.scrubber)) : passed;
}

function isWithheld(name: string, guard: ReplyGuard | undefined): boolean {
  // Alt-Svc would send the client to HTTP/3, which has no way out.
  if (name === 'alt-svc') return true;
  if (!guard) return false;
  // A session cookie is as good as the key that earned it.
  if (name === 'set-cookie' || name === 'set-cookie2') return !guard.permits.includes('cookies');
  return name === 'accept-ranges' && guard.isStrict && !guard.permits.includes('ranges');
}

function scrubbed(field: Header, scrubber: Scrubber): Header {
  if (field.name === 'content-length') return field;
  const spelling = scrubber.field(field.spelling);
  const value = scrubber.field(field.value);
  return spelling === field.spelling && value === field.value
    ? field
    : { name: spelling.toLowerCase(), spelling, value };
}
