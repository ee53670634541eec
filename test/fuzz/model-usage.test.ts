// What reads a model call and its usage, the latter on an origin's bytes in any pieces.
import assert from 'node:assert/strict';
import { Readable } from 'node:stream';
import { text as textOf } from 'node:stream/consumers';
import fc from 'fast-check';
import { targetOf } from '../../broker/policy/pattern.ts';
import { estimateTokens } from '../../broker/policy/token-estimate.ts';
import { ModelUsage } from '../../broker/proxy/reply/model-usage.ts';
import { rewriteReply } from '../../broker/proxy/reply/rewrite.ts';
import { askForUsage } from '../../broker/proxy/request/model-call.ts';
import { REPLIES, USED } from '../support/model-vendors.ts';
import { chunksOf, chunkSizes, fuzz, mutated, reshaped } from './fuzz.ts';

const ESTIMATE = { inputTokens: 5000, outputTokens: 4000 };
const asked = { model: 'a', stream_options: { include_usage: true } };
const samples = Object.values(REPLIES).flatMap((reply) => [
  JSON.stringify(reply(asked).whole),
  reply(asked).events.join(''),
]);
const WORDS = ['"usage":{', '"iterations":[', '\n\n', 'data: ', '1e999', '-1', 'null', '"__proto__":'];

function figuresOf(text, chunks) {
  const usage = new ModelUsage({ estimate: ESTIMATE });
  usage.sending();
  usage.begin(200, [{ name: 'content-type', value: text.startsWith('{') ? 'application/json' : 'text/event-stream' }]);
  for (const chunk of chunks) usage.push(chunk);
  usage.end();
  return usage.figures;
}

fuzz(
  'a reply gives its own counts in any pieces',
  100,
  { text: fc.constantFrom(...samples), sizes: chunkSizes },
  ({ text, sizes }) => {
    assert.deepEqual(figuresOf(text, chunksOf(text, sizes)), { model: 'a-20260101', ...USED });
  },
);

fuzz(
  'a damaged reply gives whole numbers and a plain name',
  500,
  { text: mutated(samples, WORDS), sizes: chunkSizes },
  ({ text, sizes }) => {
    const { model = '', inputTokens, outputTokens } = figuresOf(text, chunksOf(text, sizes));
    for (const count of [inputTokens, outputTokens]) assert.ok(Number.isSafeInteger(count) && count >= 0, `${count}`);
    assert.match(model, /^[\w.:/@-]*$/);
  },
);

const CALL = {
  ...{ model: 'a', max_tokens: 9, n: 2, previous_response_id: 'resp_1', stream_options: { include_usage: false } },
  tools: [{ type: 'namespace', tools: [{ type: 'shell', environment: { type: 'local' } }] }],
  input: [{ id: 'a', role: 'user', content: [{ image_url: 'data:' }] }],
};
const call = reshaped([CALL]).filter((text) => text.startsWith('{'));

fuzz('any call has a whole estimate, and asking for its usage changes nothing else', 300, { call }, ({ call }) => {
  const sent = JSON.parse(call);
  const target = targetOf('POST', 'https://api.openai.com/v1/responses');
  const { inputTokens, outputTokens } = estimateTokens(target, call.length, sent, () => 1);
  assert.ok(Number.isSafeInteger(inputTokens + outputTokens) && inputTokens > call.length && outputTokens >= 0);
  const { stream_options: options, ...rest } = JSON.parse(askForUsage({ headers: [] }, { whole: call }).body);
  delete sent.stream_options;
  assert.deepEqual([options.include_usage, rest], [true, sent]);
});

const chat = (options) => REPLIES['/v1/chat/completions']({ model: 'a', stream_options: options }).events.join('');

fuzz(
  'the event of usage that the broker asked for is counted and dropped',
  100,
  { sizes: chunkSizes },
  async ({ sizes }) => {
    const usage = new ModelUsage({ isAskedByBroker: true });
    usage.sending();
    const headers = [{ name: 'content-type', value: 'text/event-stream' }];
    const reply = { headers, body: Readable.from(chunksOf(chat(asked.stream_options), sizes)) };
    assert.equal(await textOf(rewriteReply(reply, usage.hideUsage).body), chat({}));
    assert.equal(usage.total, USED.inputTokens + USED.outputTokens);
  },
);
