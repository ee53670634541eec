// As much of each vendor's API as its SDK needs for one call. Each says "Hello".
import { service } from './guest.ts';

export const KEYS = {
  openai: 'sk-proj-Zx81mQv7Lr0aTt5NcWb3HhYeZx81mQv7Lr0a',
  anthropic: 'sk-ant-api03-Lr0aTt5NcWb3HhYeZx81mQv7Lr0aTt5N',
  slack: 'xoxb-made-up-Tt5NcWb3HhYeZx81mQv7Lr0a',
  notion: 'ntn_cWb3HhYeZx81mQv7Lr0aTt5NcWb3HhYe',
};

/** The rest of the open stream. It waits until the client has said, by a request, that it has read the first part. */
let release;

function reply(whole, [first, rest]) {
  const render = (events) =>
    events.map((event) => `${event.type ? `event: ${event.type}\n` : ''}data: ${JSON.stringify(event)}\n\n`).join('');
  return ({ body }, response) => {
    if (!JSON.parse(body).stream)
      return response.setHeader('content-type', 'application/json').end(JSON.stringify(whole));
    release = () => response.end(render(rest));
    return response.setHeader('content-type', 'text/event-stream').write(render(first));
  };
}

const chunk = (content) => ({ choices: [{ index: 0, delta: { content } }] });
const delta = (text) => ({ type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text } });
const message = (content) => ({
  id: 'msg_1',
  type: 'message',
  role: 'assistant',
  content,
  usage: { output_tokens: 1 },
});
const models = (_, response) => {
  release();
  response.setHeader('content-type', 'application/json').end('{"data":[]}');
};

export const SERVICES = {
  'api.openai.com': service(
    { authorization: `Bearer ${KEYS.openai}` },
    {
      'GET /v1/models': models,
      'POST /v1/chat/completions': reply({ choices: [{ message: { content: 'Hello' } }] }, [
        [chunk('Hel')],
        [chunk('lo')],
      ]),
    },
  ),
  'api.anthropic.com': service(
    { 'x-api-key': KEYS.anthropic },
    {
      'GET /v1/models': models,
      'POST /v1/messages': reply(message([{ type: 'text', text: 'Hello' }]), [
        [
          { type: 'message_start', message: message([]) },
          { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
          delta('Hel'),
        ],
        [delta('lo'), { type: 'content_block_stop', index: 0 }, { type: 'message_stop' }],
      ]),
    },
  ),
  'slack.com': service(
    { authorization: `Bearer ${KEYS.slack}` },
    { 'POST /api/chat.postMessage': { ok: true, message: { text: 'Hello' } } },
  ),
  'api.notion.com': service(
    { authorization: `Bearer ${KEYS.notion}` },
    { 'POST /v1/search': { results: [{ id: 'Hello' }] } },
  ),
};
