// The reader of a model's usage, on an origin's bytes in any pieces.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import { ModelUsage } from '../../broker/proxy/reply/model-usage.ts';
import { REPLIES, USED } from '../support/model-vendors.ts';
import { chunksOf, chunkSizes, fuzz, mutated } from './fuzz.ts';

const ESTIMATE = { inputTokens: 5000, outputTokens: 4000 };
const asked = { model: 'a', stream_options: { include_usage: true } };
const samples = Object.values(REPLIES).flatMap((reply) => [
  JSON.stringify(reply(asked).whole),
  reply(asked).events.join(''),
]);
const WORDS = ['"usage":{', '"iterations":[', '\n\n', 'data: ', '1e999', '-1', 'null', '"__proto__":'];

function figuresOf(text, chunks) {
  const usage = new ModelUsage(ESTIMATE, undefined);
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
