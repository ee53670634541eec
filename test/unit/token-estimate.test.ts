import { expect, test } from 'vitest';
import { targetOf } from '../../broker/policy/pattern.ts';
import { estimateTokens } from '../../broker/policy/token-estimate.ts';

const [BODY, WINDOW] = [1074, 1_050_000];
const target = targetOf('POST', 'https://api.openai.com/v1/responses');
const estimate = (call) => estimateTokens(target, 50, call, (id) => (id === 'resp_known' ? 700 : undefined));
const saying = (...content) => ({ messages: [{ role: 'user', content }] });

test.each([
  ['a stated maximum', { max_tokens: 100 }, 100],
  ['each choice and prompt', { max_tokens: 100, n: 3, prompt: ['a', 'b'] }, 600],
  ['no maximum', { max_tokens: null, maxTokens: 1 }, 128_000],
  ['a maximum that is no number', { max_output_tokens: '5' }, 1_000_000],
  ['a body that cannot be read', undefined, 1_000_000],
])("a model call's output is estimated for %s", (_, call, outputTokens) => {
  expect(estimate(call).outputTokens).toBe(outputTokens);
});

test.each([
  [
    "the caller's own tools, whatever their schemas and arguments hold",
    {
      tools: [
        { name: 'fetch', input_schema: { properties: { tools: { type: 'array' } } } },
        { type: 'bash_20250124' },
        { type: 'namespace', tools: [{ type: 'function' }] },
        { type: 'shell', environment: { type: 'local' } },
      ],
      ...saying({ type: 'tool_use', input: { url: 'https://a.test/', file_id: '1' } }),
    },
    0,
  ],
  ['an image in the body', saying({ image_url: { url: 'data:image/png;base64,AA' } }), 0],
  ['reasoning in the body', { input: [{ type: 'reasoning', id: 'rs_1', encrypted_content: 'AA' }] }, 0],
  ['a response that the broker has counted', { previous_response_id: 'resp_known' }, 700],
  ['any other response', { previous_response_id: 'resp_other' }, WINDOW],
  ['a conversation', { conversation: 'conv_1' }, WINDOW],
  ['a stored item', { input: [{ id: 'msg_1' }] }, WINDOW],
  ['a stored prompt', { prompt: { id: 'pmpt_1' } }, WINDOW],
  ['a file', saying({ type: 'tool_result', content: [{ source: { type: 'file', file_id: 'file_1' } }] }), WINDOW],
  ['a URL', { input: [{ role: 'user', content: [{ file_url: 'https://a.test/a.pdf' }] }] }, WINDOW],
  ['a hosted tool', { tools: [{ type: 'web_search_20250305' }] }, WINDOW],
  ['a hosted shell', { tools: [{ type: 'shell', environment: { type: 'container_auto' } }] }, WINDOW],
  ['a tool that is added later', { input: [{ tools: { add: [{ definition: { type: 'mcp' } }] } }] }, WINDOW],
  ['a model that searches', { model: 'gpt-a-search' }, WINDOW],
  ['a body that cannot be read', undefined, WINDOW],
])("a model call's input is estimated for %s", (_, call, outside) => {
  expect(estimate(call).inputTokens).toBe(BODY + outside);
});
