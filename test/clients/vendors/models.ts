// The model and search services.
import { Answer, events, mock, requiring } from './mock.ts';

const KEY = 'made-up-Zx81mQv7Lr0aTt5NcWb3HhYe';
const secrets = { key: KEY };

const response = (status) => ({
  id: 'resp_1',
  object: 'response',
  status,
  output: status === 'completed' ? [{ type: 'message', content: [{ type: 'output_text', text: 'Hello' }] }] : [],
});

/** https://platform.openai.com/docs/api-reference, and the types of the package openai 6. */
const openai = {
  use: { preset: 'openai@2', secret: 'key', background: true },
  secrets,
  handler: mock(
    {
      'GET api.openai.com/v1/models': { object: 'list', data: [{ id: 'gpt-test', object: 'model' }] },
      'POST api.openai.com/v1/chat/completions': (_, { stream }) =>
        stream
          ? events(...['Hel', 'lo'].map((content) => ({ choices: [{ index: 0, delta: { content } }] })))
          : { choices: [{ index: 0, message: { role: 'assistant', content: 'Hello' } }] },
      'POST api.openai.com/v1/responses': (_, { background }) => response(background ? 'queued' : 'completed'),
      'GET api.openai.com/v1/responses/resp_1': response('completed'),
      'POST api.openai.com/v1/embeddings': (_, { encoding_format: format }) => ({
        data: [
          { embedding: format === 'base64' ? Buffer.from(Float32Array.of(0.5).buffer).toString('base64') : [0.5] },
        ],
      }),
    },
    requiring('authorization', `Bearer ${KEY}`, new Answer(401, { error: { code: 'invalid_api_key' } })),
  ),
  output: 'gpt-test Hello Hello Hello 0.5',
};

const message = (content) => ({ id: 'msg_1', type: 'message', role: 'assistant', content, usage: {} });

/** https://docs.anthropic.com/en/api/messages and /messages-streaming, and @anthropic-ai/sdk 1, which sends its key as a bearer. */
const anthropic = {
  use: { preset: 'anthropic@2', secret: 'key' },
  secrets,
  handler: mock(
    {
      'GET api.anthropic.com/v1/models': { data: [{ id: 'claude-test', type: 'model' }], has_more: false },
      'POST api.anthropic.com/v1/messages/count_tokens': { input_tokens: 8 },
      'POST api.anthropic.com/v1/messages': (_, { stream }) =>
        stream
          ? events(
              { type: 'message_start', message: message([]) },
              { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
              { type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text: 'Hello' } },
              { type: 'content_block_stop', index: 0 },
              { type: 'message_stop' },
            )
          : message([{ type: 'text', text: 'Hello' }]),
    },
    ({ headers }) =>
      (headers['x-api-key'] === KEY || headers.authorization === `Bearer ${KEY}`) && headers['anthropic-version']
        ? undefined
        : new Answer(401, { type: 'error', error: { type: 'authentication_error' } }),
  ),
  output: 'claude-test 8 Hello Hello',
};

const GEMINI = 'generativelanguage.googleapis.com/v1beta/models';
const candidate = (text) => ({ candidates: [{ content: { role: 'model', parts: [{ text }] } }] });

/** https://ai.google.dev/api, and the converters of @google/genai 2. */
const gemini = {
  use: { preset: 'gemini', secret: 'key' },
  secrets,
  handler: mock(
    {
      [`GET ${GEMINI}`]: { models: [{ name: 'models/gemini-test' }] },
      [`POST ${GEMINI}/gemini-test:generateContent`]: candidate('Hello'),
      [`POST ${GEMINI}/gemini-test:streamGenerateContent`]: events(candidate('Hel'), candidate('lo')),
      [`POST ${GEMINI}/gemini-test:countTokens`]: { totalTokens: 8 },
      [`POST ${GEMINI}/gemini-test:batchEmbedContents`]: { embeddings: [{ values: [0.5] }] },
    },
    requiring('x-goog-api-key', KEY, new Answer(400, { error: { code: 400, status: 'INVALID_ARGUMENT' } })),
  ),
  output: 'models/gemini-test Hello Hello 8 0.5',
};

/** https://docs.tavily.com/documentation/api-reference/endpoint/search, and the reader in @tavily/core 0.7. */
const tavily = {
  use: { preset: 'tavily', secret: 'key' },
  secrets,
  handler: mock(
    { 'POST api.tavily.com/search': (_, { query }) => ({ query, images: [], results: [{ title: 'Hello' }] }) },
    requiring('authorization', `Bearer ${KEY}`, new Answer(401, { detail: { error: 'Unauthorized' } })),
  ),
  output: 'Hello',
};

export const MODELS = { openai, anthropic, gemini, tavily };
