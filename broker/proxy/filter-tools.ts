// Takes the tools that a policy would refuse out of an MCP server's list, so that a model does not try them.
import { StringDecoder } from 'node:string_decoder';
import { valuesOf, without } from '../credentials/message.ts';
import type { Reply } from './forward.ts';
import { MAX_MESSAGE_BYTES } from './limits.ts';
import { Refusal } from './refusal.ts';

const EVENT_END = /\r\n\r\n|\n\n|\r\r/g;

type IsListed = (tool: string) => boolean;

/** `reply` is not compressed. */
export function filterTools(reply: Reply, isListed: IsListed): Reply {
  const isStream = valuesOf(reply.headers, 'content-type').some((type) => /^text\/event-stream/i.test(type));
  async function* filtered(): AsyncGenerator<Buffer> {
    const decoder = new StringDecoder();
    let held = '';
    for await (const chunk of reply.body) {
      const text = decoder.write(chunk);
      held += text;
      if (held.length > MAX_MESSAGE_BYTES)
        throw new Refusal('unscannable_reply', `The list of tools exceeds ${MAX_MESSAGE_BYTES} bytes.`);
      if (!isStream || !/[\r\n]/.test(text)) continue;
      let start = 0;
      for (const { index, 0: gap } of held.matchAll(EVENT_END)) {
        yield Buffer.from(filterEvent(held.slice(start, index), isListed) + gap);
        start = index + gap.length;
      }
      held = held.slice(start);
    }
    held += decoder.end();
    yield Buffer.from(isStream ? held : (filterMessages(held, isListed) ?? held));
  }
  return { ...reply, headers: without(reply.headers, 'content-length', 'etag'), body: filtered() };
}

function filterEvent(event: string, isListed: IsListed): string {
  const lines = event.split(/\r\n|\r|\n/);
  const data = lines.filter((line) => line.startsWith('data:'));
  const text = filterMessages(data.map((line) => line.slice('data:'.length)).join('\n'), isListed);
  return text === undefined
    ? event
    : [...lines.filter((line) => !line.startsWith('data:')), `data: ${text}`].join('\n');
}

/** Undefined if it holds no list. */
function filterMessages(text: string, isListed: IsListed): string | undefined {
  let parsed: unknown;
  try {
    parsed = JSON.parse(text);
  } catch {
    return undefined;
  }
  const messages = [parsed].flat() as ({ result?: { tools?: unknown } } | null)[];
  const results = messages.flatMap((message) =>
    Array.isArray(message?.result?.tools) ? (message.result as { tools: ({ name?: unknown } | null)[] }) : [],
  );
  for (const result of results) result.tools = result.tools.filter((tool) => isListed(String(tool?.name)));
  return results.length > 0 ? JSON.stringify(parsed) : undefined;
}
