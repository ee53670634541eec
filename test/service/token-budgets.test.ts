// The vendors' own SDKs call mocks of their APIs through the broker, which counts each call's tokens.
import { connect } from 'node:tls';
import { gzipSync } from 'node:zlib';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { Agent, fetch } from 'undici';
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { modelVendor, REPLIES, USED } from '../support/model-vendors.ts';
import { PATIENTLY } from '../support/stage.ts';
import { postJson, useTraffic } from '../support/traffic.ts';

const CALL = USED.inputTokens + USED.outputTokens;
const MESSAGE = { model: 'claude-a', max_tokens: 300, messages: [{ role: 'user', content: 'Hello' }] };
const CHAT = { model: 'gpt-a', messages: MESSAGE.messages };
const MESSAGES = 'https://api.anthropic.com/v1/messages';

const service = useTraffic({ hosts: ['api.anthropic.com', 'api.openai.com'] });
beforeEach(() => void (service.origin.handler = modelVendor()));

let policies = 0;

/** Each policy has counters of its own. */
async function agent(tokens, more = {}) {
  const policy = `models-${++policies}`;
  const use = ['anthropic@2', 'openai@2'].map((preset) => ({ preset, secret: 'api-key', tokens }));
  await service.apply({ name: policy, use, ...more });
  const id = await service.create({ policy });
  const host = await service.addressOf(id);
  const dispatcher = new Agent({
    connect: ({ hostname }, done) => {
      const socket = connect({ host, port: 443, servername: hostname, rejectUnauthorized: false }, () =>
        done(null, socket),
      );
    },
  });
  onTestFinished(() => dispatcher.destroy());
  const { stdout } = await service.exec(id, ['printenv', 'OPENAI_API_KEY']);
  const options = { apiKey: stdout.trim(), fetch, fetchOptions: { dispatcher } };
  return {
    ...{ id, policy },
    anthropic: new Anthropic({ ...options, authToken: null, baseURL: 'https://api.anthropic.com' }),
    openai: new OpenAI({ ...options, baseURL: 'https://api.openai.com/v1' }),
  };
}

async function drain(stream) {
  for await (const _ of await stream);
}

const call = async (id, body = MESSAGE) => {
  const reply = await service.fetchAs(id, MESSAGES, postJson(body));
  return reply.status === 200 ? 'sent' : (JSON.parse(reply.body).error.type ?? reply.status);
};

test('plain and streamed calls of both vendors are counted, cached tokens included', async () => {
  const { id, anthropic, openai } = await agent(undefined);
  await anthropic.messages.create(MESSAGE);
  await anthropic.messages.stream(MESSAGE).finalMessage();
  await openai.chat.completions.create(CHAT);
  await drain(openai.chat.completions.create({ ...CHAT, stream: true, stream_options: { include_usage: true } }));
  await openai.responses.create({ model: 'gpt-a', input: 'Hello', metadata: { usage: { input_tokens: 0 } } });
  await drain(openai.responses.create({ model: 'gpt-a', input: 'Hello', stream: true }));

  const entries = await service.entries(id, 6);
  const models = [...Array(2).fill('claude-a-20260101'), ...Array(4).fill('gpt-a-20260101')];
  expect(entries).toMatchObject(models.map((model) => ({ model, ...USED })));
  expect(entries.filter(({ tokensEstimated }) => tokensEstimated)).toEqual([]);
  const { tokens } = await service.api.call('GET', `/v1/audit/summary?sandbox=${id}`);
  expect(tokens.models).toMatchObject([
    { calls: 4, inputTokens: 4000 },
    { calls: 2, outputTokens: 400 },
  ]);
});

test.each([
  ['no options', '', false],
  ['null for its options', '"stream_options":null,', false],
  ['other options', '"stream_options":{"include_obfuscation":false,"include_usage":false},', false],
  ['a compressed body', '', true],
])('a streamed chat with %s is counted, and gets no event that it did not ask for', async (_, options, isGzip) => {
  const { id } = await agent('1000000/day');
  const rest = '"model":"gpt-a","stream":true,"user":"é","seed":9007199254740993';
  const text = `{${options}${rest}}`;
  const { body } = await service.fetchAs(id, 'https://api.openai.com/v1/chat/completions', {
    method: 'POST',
    headers: { 'content-type': 'application/json', ...(isGzip && { 'content-encoding': 'gzip' }) },
    body: isGzip ? gzipSync(text) : text,
  });
  const { events } = REPLIES['/v1/chat/completions']({ ...CHAT, stream_options: {} });
  expect(body).toBe(events.join(''));
  const [seen] = service.origin.requests;
  expect([String(seen.body).includes(rest), seen.headers['content-encoding']]).toEqual([true, undefined]);
  expect(JSON.parse(seen.body).stream_options).toEqual({ ...JSON.parse(text).stream_options, include_usage: true });
  const [entry] = await service.entries(id, 1);
  expect([entry.inputTokens + entry.outputTokens, entry.tokensEstimated]).toEqual([CALL, undefined]);
});

test('input from outside the body is reserved, so that calls at once cannot overshoot, and a cut stream pays for it', async () => {
  const use = [{ preset: 'anthropic@2', secret: 'api-key', tokens: '500000/day', hostedTools: ['web_search'] }];
  const { id, anthropic } = await agent(undefined, { use: [...use, { preset: 'openai@2', secret: 'api-key' }] });
  service.origin.handler = modelVendor(() => new Promise(() => {}));
  const searching = { ...MESSAGE, tools: [{ type: 'web_search_20250305', name: 'web_search' }] };
  for await (const _ of await anthropic.messages.create({ ...searching, stream: true })) {
    expect((await service.fetchAs(id, MESSAGES, postJson(MESSAGE))).body).toContain('(tokens_reserved,');
    break;
  }
  expect((await service.entries(id, 2))[0].inputTokens).toBeGreaterThan(1_000_000);
});

test('a call that follows a response reserves the tokens of that response', async () => {
  const { id, openai } = await agent('1000000/day');
  const first = await openai.responses.create({ model: 'gpt-a', input: 'Hello' });
  await service.entries(id, 1);
  service.origin.handler = (_, response) => response.end('{}');
  const next = postJson({ model: 'gpt-a', previous_response_id: first.id });
  await service.fetchAs(id, 'https://api.openai.com/v1/responses', next);
  expect((await service.entries(id, 2))[1].inputTokens).toBe(CALL + next.body.length + 1024);
});

test('an event reaches the client before the next one is sent', async () => {
  const { anthropic } = await agent('100000/day');
  let hasFirst;
  const first = new Promise((resolve) => (hasFirst = resolve));
  service.origin.handler = modelVendor(() => first);
  const types = [];
  for await (const { type } of await anthropic.messages.create({ ...MESSAGE, stream: true }))
    hasFirst(types.push(type));
  expect(types.at(-1)).toBe('message_stop');
});

test("past the budget each SDK raises its vendor's own error, and does not try again", async () => {
  const { id, anthropic, openai } = await agent(`${2 * CALL}/day`);
  for (let calls = 0; calls < 2; calls++) {
    await anthropic.messages.create(MESSAGE);
    await openai.chat.completions.create(CHAT);
  }
  const fromAnthropic = await anthropic.messages.create(MESSAGE).catch((error) => error);
  expect(fromAnthropic).toBeInstanceOf(Anthropic.RateLimitError);
  expect(fromAnthropic.error).toMatchObject({ type: 'error', error: { type: 'rate_limit_error' } });
  expect(fromAnthropic.message).toContain(`the token budget of ${2 * CALL}/day`);
  const fromOpenAi = await openai.chat.completions.create(CHAT).catch((error) => error);
  expect(fromOpenAi).toBeInstanceOf(OpenAI.RateLimitError);
  expect(fromOpenAi.code).toBe('insufficient_quota');
  expect((await service.entries(id, 6)).slice(4)).toMatchObject(Array(2).fill({ error: 'token_budget', status: 429 }));
});

test('twenty calls at once, from two sandboxes, overshoot by at most one call', async () => {
  const budget = 5 * CALL + 1;
  const { id, policy } = await agent(`${budget}/day`);
  const ids = [id, await service.create({ policy })];
  const isSpent = async () => {
    const replies = await Promise.all(
      Array.from({ length: 20 }, (_, at) => service.fetchAs(ids[at % 2], MESSAGES, postJson(MESSAGE))),
    );
    return replies.every(({ body }) => body.includes('(token_budget,'));
  };
  await expect.poll(isSpent, PATIENTLY).toBe(true);
  expect(service.origin.requests).toHaveLength(6);
});

test('a budget that is only reserved refuses in a form that is tried again', async () => {
  const { id, anthropic } = await agent(`${CALL + 1}/day`);
  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  service.origin.handler = modelVendor(() => finished);
  const first = call(id);
  await expect.poll(() => service.origin.requests, PATIENTLY).toHaveLength(1);
  const second = anthropic
    .withOptions({ maxRetries: 50 })
    .messages.create(MESSAGE)
    .then(({ usage }) => usage.output_tokens);
  expect(await service.entries(id, 1)).toMatchObject([{ error: 'tokens_reserved' }]);
  finish();
  expect([await first, await second]).toEqual(['sent', 200]);
});

test('the estimate stands for a stream that is cut or reports no usage, and an error costs nothing', async () => {
  const { id, anthropic, openai } = await agent('20000/day');
  service.origin.handler = (_, response) => response.writeHead(529).end('{}');
  await service.fetchAs(id, MESSAGES, postJson({ ...MESSAGE, max_tokens: 50_000 }));
  service.origin.handler = modelVendor(() => new Promise(() => {}));
  for await (const _ of await anthropic.messages.create({ ...MESSAGE, max_tokens: 20_000, stream: true })) break;
  await service.entries(id, 2);
  service.origin.handler = (seen, response) =>
    modelVendor()({ ...seen, body: JSON.stringify({ ...CHAT, stream: true }) }, response);
  await drain(openai.chat.completions.create({ ...CHAT, stream: true }));
  expect(await service.entries(id, 3)).toMatchObject([
    { status: 529, inputTokens: 0, outputTokens: 0 },
    { inputTokens: 1000, outputTokens: 20_000, tokensEstimated: true },
    { model: 'gpt-a-20260101', outputTokens: 128_000, tokensEstimated: true },
  ]);
  expect(await call(id)).toBe('rate_limit_error');
  await expect(openai.chat.completions.create(CHAT)).rejects.toMatchObject({ code: 'insufficient_quota' });
});

test('a maximum that the vendor would not read does not lower the estimate', async () => {
  const { id } = await agent('1000000/day');
  service.origin.handler = (_, response) => response.end('{}');
  const url = 'https://api.openai.com/v1/chat/completions';
  await service.fetchAs(id, `${url}?max_tokens=1`, postJson(CHAT));
  await service.fetchAs(id, url, postJson({ ...CHAT, maxTokens: 1 }));
  await service.fetchAs(id, url, postJson({ ...CHAT, max_tokens: 7, n: 2 }));
  expect((await service.entries(id, 3)).map(({ outputTokens }) => outputTokens)).toEqual([128_000, 128_000, 14]);
});

test('a call that a rate refuses gives its reservation back', async () => {
  const { id } = await agent(`${CALL + 1}/day`, { rules: [{ allow: `POST ${MESSAGES}`, rate: '1/hour' }] });
  for (let calls = 0; calls < 3; calls++) await call(id);
  expect((await service.entries(id, 3)).map(({ error }) => error)).toEqual([undefined, 'rate_limited', 'rate_limited']);
});

test('a restart neither refills a budget nor keeps what was only reserved', async () => {
  const { id, policy } = await agent('1000000/day');
  await Promise.all([call(id), call(id), call(id), call(id)]);
  await service.restart();
  await service.apply({
    name: policy,
    use: [{ preset: 'anthropic@2', secret: 'api-key', tokens: `${4 * CALL + 1}/day` }],
  });
  expect([await call(id), await call(id)]).toEqual(['sent', 'rate_limit_error']);
});

test('under a budget, a request whose tokens no reply reports is refused', async () => {
  const credentials = { model: { secret: 'api-key', inject: 'bearer', tokens: '1/day' } };
  await service.apply({
    name: 'wide',
    credentials,
    rules: [{ allow: 'https://api.anthropic.com/**', credential: 'model' }],
  });
  const id = await service.create({ policy: 'wide' });
  service.origin.handler = (_, response) => response.end('{}');
  const statusAt = (path) => service.statusOf(id, `https://api.anthropic.com/v1/${path}`, postJson(MESSAGE));
  const paths = ['messages/batches', 'messages/', 'Messages', 'messages', 'messages', 'messages/count_tokens'];
  const statuses = [];
  for (const path of paths) statuses.push(await statusAt(path));
  expect(statuses).toEqual([403, 403, 403, 200, 429, 200]);
});
