// The messages of a worker, which may have been broken into.
import assert from 'node:assert/strict';
import { openSync } from 'node:fs';
import { once } from 'node:events';
import { PassThrough } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import { WORKER_SCHEMAS } from '../../broker/workers/checks.ts';
import { Link } from '../../broker/workers/link.ts';
import { bytesOf, chunkSizes, chunksOf, fuzz, mutated, reshaped } from './fuzz.ts';

const limits = [{ key: 'k', count: 1, cost: 1 }];
const CALLS = [
  { method: 'dial', value: { sandbox: 's', host: 'a.test', port: 443 } },
  { method: 'reserve', value: { sandbox: 's', limits, wanted: 1 } },
  { method: 'reserveTokens', value: { sandbox: 's', limits, needed: 1, wanted: 1 } },
  { method: 'giveBack', value: { id: 1, unused: 1 } },
  { method: 'settleTokens', value: { id: 'a', used: 1 } },
  { method: 'taint', value: { sandbox: 's', taints: ['private'], rule: 'r' } },
];

function frame(text) {
  const header = Buffer.alloc(5);
  header.writeUInt32BE(text.length);
  return header.toString('latin1') + text;
}

async function eventsOf(chunks) {
  const messages = new PassThrough();
  const decode = (payload) => JSON.parse(payload);
  const link = new Link({ isParent: true, messages, descriptors: openSync('/dev/null'), decode });
  const events = [];
  link.on('message', (message) => events.push(message)).on('malformed', (what) => events.push(what));
  const disconnected = once(link, 'disconnect');
  for (const chunk of chunks) if (link.connected) messages.write(chunk);
  await setImmediate();
  link.disconnect();
  await disconnected;
  return events;
}

const STREAM = CALLS.map((call) => frame(JSON.stringify(call))).join('');

fuzz(
  "a worker's messages are the same however they are cut",
  200,
  { bytes: mutated([STREAM]), sizes: chunkSizes },
  async ({ bytes, sizes }) => {
    const events = await eventsOf(chunksOf(bytes, sizes));
    assert.deepEqual(events, bytes === STREAM ? CALLS : await eventsOf([bytesOf(bytes)]));
  },
);

const call = fc.constantFrom(...CALLS).chain(({ method, value }) => fc.tuple(fc.constant(method), reshaped([value])));

fuzz('a call that passes its check has only whole amounts that are not negative', 1000, { call }, ({ call }) => {
  const { data } = WORKER_SCHEMAS.calls[call[0]].safeParse(JSON.parse(call[1]));
  if (!data) return;
  const { port, wanted, needed, unused, used, limits = [] } = data;
  for (const amount of [port, wanted, needed, unused, used, ...limits.map(({ cost }) => cost)])
    assert.ok(amount === undefined || (Number.isSafeInteger(amount) && amount >= 0), call[1]);
});
