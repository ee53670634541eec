// Posts each request that waits for approval to a Slack channel, with a link to its page in the console.
// Run `npm install standardwebhooks`, and set WEBHOOK_KEY and SLACK_WEBHOOK_URL. docs/approvals.md has the steps.
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { Webhook } from 'standardwebhooks';

const { WEBHOOK_KEY, SLACK_WEBHOOK_URL, PORT = 3001 } = process.env;
if (!WEBHOOK_KEY || !SLACK_WEBHOOK_URL) throw new Error('Set WEBHOOK_KEY and SLACK_WEBHOOK_URL.');

const MAX_EVENT_BYTES = 2 * 1024 * 1024;
const MAX_SHOWN_CHARACTERS = 1000;
const REMEMBERED_MS = 10 * 60_000;

const webhook = new Webhook(WEBHOOK_KEY);
/** Outkey tries again under the same id when it misses a reply. */
const posts = new Map();

/** Spells out the characters that could hide or reorder text. */
function shown(value) {
  const plain = value.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (each) => `\\u{${each.codePointAt(0).toString(16)}}`);
  const characters = [...plain];
  if (characters.length <= MAX_SHOWN_CHARACTERS) return plain;
  return `${characters.slice(0, MAX_SHOWN_CHARACTERS).join('')}… (cut short)`;
}

/** The agent wrote the request. Slack reads no markup in the text of a rich text block, so it can mention nobody. */
function messageOf({ id, sandbox, method, url, operations, rule, reason, secret, link }) {
  const words = (value) => ({ type: 'text', text: value });
  const section = (...elements) => ({ type: 'rich_text_section', elements });
  const facts = [`Rule: ${rule}`, reason && `Why: ${reason}`, secret && `Secret to add: ${secret}`];
  const elements = [
    section(words(shown(`${sandbox} asks for approval:`))),
    { type: 'rich_text_preformatted', elements: [words(shown([method, url, ...operations].join(' ')))] },
    section(words(facts.filter(Boolean).map(shown).join('\n'))),
    section(link ? { type: 'link', url: link, text: `Review ${id}` } : words(`Review it with: outkey approvals ${id}`)),
  ];
  // Slack does read markup in `text`, which notifications show.
  const summary = { text: 'A request waits for approval.', unfurl_links: false, unfurl_media: false };
  return { ...summary, blocks: [{ type: 'rich_text', elements }] };
}

async function post(message) {
  const reply = await fetch(SLACK_WEBHOOK_URL, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(message),
    signal: AbortSignal.timeout(5000),
  });
  const answer = await reply.text();
  if (!reply.ok) throw new Error(`Slack answered ${reply.status}: ${answer}`);
}

/** Gives the status for Outkey, which tries again after a failure. */
async function receive(request) {
  if (!(Number(request.headers['content-length']) <= MAX_EVENT_BYTES)) return 413;
  let event;
  try {
    // This also refuses a call that was signed more than five minutes ago.
    event = webhook.verify(await text(request), request.headers);
  } catch {
    return 401;
  }
  if (event.type !== 'approval.requested') return 204;
  const { id } = event.data;
  if (!posts.has(id)) posts.set(id, post(messageOf(event.data)));
  try {
    await posts.get(id);
    setTimeout(() => posts.delete(id), REMEMBERED_MS);
    return 204;
  } catch (error) {
    posts.delete(id);
    console.error(error.message);
    return 502;
  }
}

createServer(async (request, response) => response.writeHead(await receive(request)).end()).listen(
  PORT,
  '127.0.0.1',
  () => console.log(`Listening on 127.0.0.1:${PORT}`),
);
