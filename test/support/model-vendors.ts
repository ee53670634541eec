// Replies in the forms that Anthropic's and OpenAI's API references give. Each call uses 1,000 tokens in and 200 out.
export const USED = { inputTokens: 1000, outputTokens: 200 };

const event = (data, name = data.type) => `${name ? `event: ${name}\n` : ''}data: ${JSON.stringify(data)}\n\n`;

/** The model's own text looks like a report of no usage. */
const TEXT = '"usage":{"input_tokens":0,"output_tokens":0}';

function anthropic({ model }) {
  const input = { input_tokens: 100, cache_creation_input_tokens: 300, cache_read_input_tokens: 600 };
  const message = { id: 'msg_1', type: 'message', role: 'assistant', model: `${model}-20260101`, stop_sequence: null };
  return {
    whole: {
      ...message,
      content: [{ type: 'text', text: TEXT }],
      stop_reason: 'end_turn',
      usage: { ...input, output_tokens: 200 },
    },
    events: [
      {
        type: 'message_start',
        message: { ...message, content: [], stop_reason: null, usage: { ...input, output_tokens: 1 } },
      },
      { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
      { type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text: TEXT } },
      { type: 'content_block_stop', index: 0 },
      { type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: { input_tokens: null, output_tokens: 200 } },
      { type: 'message_stop' },
    ].map((data) => event(data)),
  };
}

function chat({ model, stream_options: options }) {
  const usage = {
    prompt_tokens: 1000,
    completion_tokens: 200,
    total_tokens: 1200,
    prompt_tokens_details: { cached_tokens: 600 },
  };
  const head = { id: 'chatcmpl-1', created: 1, model: `${model}-20260101` };
  const chunk = (rest) => event({ ...head, object: 'chat.completion.chunk', ...(options && { usage: null }), ...rest });
  const message = { role: 'assistant', content: TEXT };
  return {
    whole: { ...head, object: 'chat.completion', choices: [{ index: 0, message, finish_reason: 'stop' }], usage },
    events: [
      chunk({ choices: [{ index: 0, delta: message, finish_reason: null }] }),
      chunk({ choices: [{ index: 0, delta: {}, finish_reason: 'stop' }] }),
      ...(options?.include_usage ? [chunk({ choices: [], usage })] : []),
      'data: [DONE]\n\n',
    ],
  };
}

function responses({ model, metadata }) {
  const usage = {
    input_tokens: 1000,
    input_tokens_details: { cached_tokens: 600 },
    output_tokens: 200,
    total_tokens: 1200,
  };
  const head = { id: 'resp_1', object: 'response', model: `${model}-20260101`, output: [] };
  const whole = { ...head, status: 'completed', usage, metadata };
  return {
    whole,
    events: [
      event({
        type: 'response.created',
        sequence_number: 0,
        response: { ...head, status: 'in_progress', usage: null },
      }),
      event({ type: 'response.completed', sequence_number: 1, response: whole }),
    ],
  };
}

export const REPLIES = { '/v1/messages': anthropic, '/v1/chat/completions': chat, '/v1/responses': responses };

/** An origin's handler. It waits for `beforeUsage` after the first event of a stream, or before a plain reply. */
export function modelVendor(beforeUsage = async () => {}) {
  return async ({ url, body }, response) => {
    const asked = JSON.parse(String(body));
    const { whole, events } = REPLIES[url](asked);
    response.setHeader('content-type', asked.stream ? 'text/event-stream; charset=utf-8' : 'application/json');
    if (asked.stream) response.write(events[0]);
    await beforeUsage(response);
    response.end(asked.stream ? events.slice(1).join('') : JSON.stringify(whole));
  };
}
