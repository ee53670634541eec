import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { fromRawHeaders } from '../../broker/http/message.ts';
import { filterTools } from '../../broker/proxy/reply/filter-tools.ts';
import { rewriteReply } from '../../broker/proxy/reply/rewrite.ts';

const listOf = (...names) => JSON.stringify({ result: { tools: names.map((name) => ({ name })) } });
const [BOTH, ONE] = [listOf('search', 'remove'), listOf('search')];

function filtered(type, reply) {
  const body = Readable.from([...Buffer.from(reply)].map((byte) => Buffer.of(byte)));
  const rewrite = filterTools((name) => name === 'search');
  return text(rewriteReply({ headers: fromRawHeaders(['Content-Type', type]), body }, rewrite).body);
}

test.for(['\n\n', '\r\r', '\r\n\r\n', '\n\r\n', '\r\n\n', '\n\r', '\r\r\n'])(
  'an event that ends in %j is filtered',
  async (ending) => {
    expect(await filtered('text/event-stream', `data: ${BOTH}${ending}`.repeat(2))).toBe(`data: ${ONE}\n\n`.repeat(2));
  },
);

test('a byte order mark hides no list', async () => {
  expect(await filtered('text/event-stream', `\ufeffdata: ${BOTH}\n\n`)).toBe(`data: ${ONE}\n\n`);
  expect(await filtered('application/json', `\ufeff${BOTH}`)).toBe(ONE);
  expect(await filtered('application/json', `\ufeff\ufeff${BOTH}`)).toBe(ONE);
});

test('a tool whose name is not text is left out', async () => {
  expect(await filtered('application/json', listOf({ toString: 0 }, ['search'], 'search'))).toBe(ONE);
});
