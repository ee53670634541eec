// A mock of Slack's incoming webhooks, from "Sending messages using incoming webhooks", "Formatting message text" and
// the rich text block's reference. It shows a message as a channel would, and notes whom and what it would link.
import { z } from 'zod';
import { parseJson } from '../../core/text.ts';
import { startOrigin } from './origin.ts';

const inline = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('text'), text: z.string().min(1) }),
  z.strictObject({ type: z.literal('link'), url: z.url(), text: z.string().optional() }),
]);
const part = z.strictObject({
  type: z.enum(['rich_text_section', 'rich_text_preformatted']),
  elements: z.array(inline),
});
const blocks = z.array(z.strictObject({ type: z.literal('rich_text'), elements: z.array(part) })).max(50);

export async function startSlack() {
  const slack = { messages: [], failures: 0 };
  const origin = await startOrigin({
    plain: true,
    handler({ body }, response) {
      const payload = parseJson(String(body));
      const parsed = blocks.safeParse(payload?.blocks ?? []);
      if (slack.failures-- > 0) return response.writeHead(500).end('rollup_error');
      if (!payload) return response.writeHead(400).end('invalid_payload');
      if (!parsed.success) return response.writeHead(400).end('invalid_blocks');
      if (!payload.text && parsed.data.length === 0) return response.writeHead(400).end('no_text');
      const elements = parsed.data.flatMap((block) => block.elements.flatMap((each) => each.elements));
      slack.messages.push({
        shown: elements.map(({ text, url }) => text ?? url).join('\n'),
        // In `text`, whatever stands between angle brackets is a mention or a link, and so is a bare URL.
        links: [...(payload.text?.match(/<[^>]*>|https?:\S+/g) ?? []), ...elements.flatMap(({ url }) => url ?? [])],
      });
      response.end('ok');
    },
  });
  return Object.assign(slack, { url: `http://${origin.address}/services/T0/B0/made-up`, close: () => origin.close() });
}
