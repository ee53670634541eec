// Changes or drops the messages of a reply: each event of a stream, or else the whole body.
import { isEventStream, without } from '../../http/message.ts';
import { Refusal } from '../../net/refusal.ts';
import { MAX_MESSAGE_BYTES } from '../bounds.ts';
import type { Reply } from '../upstream/forward.ts';
import { decodeReply } from './scannable.ts';

/** Gives a message's new text on one line, undefined to leave it as it is, or null to drop it from a stream. */
export type Rewrite = (message: string) => string | null | undefined;

export function rewriteReply(received: Reply, rewrite: Rewrite): Reply {
  const reply = decodeReply(received);
  const body = (isEventStream(reply.headers) ? rewriteEvents : rewriteWhole)(textOf(reply.body), rewrite);
  return { ...reply, headers: without(reply.headers, 'content-length', 'etag'), body };
}

/** Decodes a body, and drops all leading byte order marks. Clients skip one, so a second would become the first. */
async function* textOf(body: AsyncIterable<Buffer>): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  let isStart = true;
  for await (const chunk of body) {
    const decoded = decoder.decode(chunk, { stream: true });
    const text: string = isStart ? decoded.replace(/^\uFEFF+/, '') : decoded;
    isStart &&= text === '';
    yield text;
  }
  yield decoder.decode();
}

async function* rewriteWhole(texts: AsyncIterable<string>, rewrite: Rewrite): AsyncGenerator<Buffer> {
  let held = '';
  for await (const text of texts) held = bounded(held + text);
  yield Buffer.from(rewrite(held) ?? held);
}

/** Each line may end in CR, LF or both, and is passed on with LF. */
async function* rewriteEvents(texts: AsyncIterable<string>, rewrite: Rewrite): AsyncGenerator<Buffer> {
  let held = '';
  let last = '\n';
  for await (const text of texts) {
    const fresh = (last === '\r' ? text.replace(/^\n/, '') : text).replace(/\r\n?/g, '\n');
    // Only what is new is searched, or an event in many pieces would take quadratic time.
    const endsEvent = fresh.includes('\n\n') || (fresh.startsWith('\n') && /[\r\n]/.test(last));
    last = text.at(-1) ?? last;
    held = bounded(held + fresh);
    if (!endsEvent) continue;
    const events = held.split('\n\n');
    held = events.pop() ?? '';
    yield Buffer.from(events.map((event) => rewriteEvent(event, rewrite)).join(''));
  }
  yield Buffer.from(held);
}

function rewriteEvent(event: string, rewrite: Rewrite): string {
  const lines = event.split('\n');
  const data = lines.filter((line) => line.startsWith('data:'));
  const text = rewrite(data.map((line) => line.slice('data:'.length)).join('\n'));
  if (text === undefined) return `${event}\n\n`;
  return text === null ? '' : [...lines.filter((line) => !line.startsWith('data:')), `data: ${text}\n\n`].join('\n');
}

function bounded(text: string): string {
  if (text.length <= MAX_MESSAGE_BYTES) return text;
  throw new Refusal('unscannable_reply', `A message of the reply exceeds ${MAX_MESSAGE_BYTES} bytes.`);
}
