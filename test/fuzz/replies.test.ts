// What reads an origin's bytes on their way to a guest.
import assert from 'node:assert/strict';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { Receiver, Sender } from 'ws';
import { fromRawHeaders } from '../../broker/http/message.ts';
import { Refusal } from '../../broker/net/refusal.ts';
import { redactionPatternsOf } from '../../broker/proxy/reply/redaction-patterns.ts';
import { filterTools } from '../../broker/proxy/reply/filter-tools.ts';
import { rewriteReply } from '../../broker/proxy/reply/rewrite.ts';
import { MessageScrubber } from '../../broker/proxy/reply/scrub-messages.ts';
import { Scrubber } from '../../broker/proxy/reply/scrub.ts';
import { scrubFrames } from '../../broker/proxy/reply/websocket.ts';
import { Secret } from '../../core/secret.ts';
import { bytesOf, chunkSizes, chunksOf, fuzz, mutated, outcomeOf, reshaped } from './fuzz.ts';

const KEY = 'sk_live_Zx81/mQ+v7';
/** In no spelling does it start or end as a secret here can, so it never completes one. */
const PLACEHOLDER = 'STANDS_FOR';
const latin1 = (text) => Buffer.from(text).toString('latin1');

function echoes(value, slot = { kind: 'bearer' }) {
  return redactionPatternsOf({
    credential: { inject: [slot] },
    secret: { value: new Secret(value), retired: [], placeholder: PLACEHOLDER },
  });
}
const KEY_ECHOES = echoes(KEY);

function through(scrubber, chunks) {
  return Buffer.concat([...chunks.map((chunk) => scrubber.push(chunk)), scrubber.end()]).toString('latin1');
}

/** Tries every spelling at every place. */
function scrubSlowly(text, spellings) {
  const longestFirst = spellings.toSorted((a, b) => b.text.length - a.text.length);
  let [output, done] = ['', 0];
  for (let at = 0; at < text.length; at++) {
    const form = longestFirst.find((each) => text.startsWith(each.text, at));
    const end = at + (form?.text.length ?? 1);
    if (end <= done) continue;
    output += form?.replacement.toString('latin1', done - at) ?? text[at];
    done = end;
  }
  return output;
}

const secret = fc.string({ unit: fc.constantFrom(...'aab=/+%&"\\\'<é€😀'), minLength: 8, maxLength: 12 });
const SPELLINGS = [(text) => text, encodeURIComponent, (text) => JSON.stringify(text).slice(1, -1)];
const echoed = fc.tuple(secret, secret).chain((secrets) => {
  const spelt = secrets.flatMap((each) => SPELLINGS.map((spell) => latin1(spell(each))));
  const part = fc.constantFrom(...spelt, btoa(latin1(`u:${secrets[1]}`)), '\n', 'x'.repeat(90));
  const body = mutated(
    fc.array(part).map((parts) => parts.join('')),
    spelt,
  );
  return fc.record({ secrets: fc.constant(secrets), spelt: fc.constant(spelt), body });
});

fuzz('no secret survives in a body, however it is cut', 300, { echoed, sizes: chunkSizes }, ({ echoed, sizes }) => {
  const all = [echoes(echoed.secrets[0]), echoes(echoed.secrets[1], { kind: 'basic', user: 'u' })];
  const output = through(new Scrubber(all), chunksOf(echoed.body, sizes));
  assert.equal(
    output,
    scrubSlowly(
      echoed.body,
      all.flatMap(({ spellings }) => spellings),
    ),
  );
  assert.equal(output, new Scrubber(all).field(echoed.body));
  for (const spelling of echoed.spelt) assert.ok(!output.includes(spelling));
});

const payload = mutated([`a${KEY}b`, KEY.repeat(8), encodeURIComponent(KEY), ''], [KEY]);
const joined = (part) => fc.array(part, { maxLength: 4 }).map((parts) => parts.join(''));
const sometimesMutated = (valid) => fc.oneof(valid, mutated(valid, [KEY]));

function grpcMessage([flag, text]) {
  const prefix = Buffer.alloc(5, flag);
  prefix.writeUInt32BE(text.length, 1);
  return prefix.toString('latin1') + text;
}

fuzz(
  'gRPC messages keep their length and lose their secrets, however they are cut',
  500,
  {
    body: sometimesMutated(joined(fc.tuple(fc.constantFrom(0, 0, 2, 0x80), payload).map(grpcMessage))),
    sizes: chunkSizes,
  },
  async ({ body, sizes }) => {
    const scrub = (chunks) =>
      outcomeOf(() => through(new MessageScrubber(new Scrubber([KEY_ECHOES]).keepLengths()), chunks), Refusal);
    const { value } = await scrub(chunksOf(body, sizes));
    assert.equal(value, (await scrub([bytesOf(body)])).value);
    if (value !== undefined) assert.deepEqual([value.length, value.includes(KEY)], [body.length, false]);
  },
);

const frame = (text, opcode, fin) => Buffer.concat(Sender.frame(bytesOf(text), { opcode, fin })).toString('latin1');
const message = fc.tuple(payload, fc.nat(40), fc.constantFrom('whole', 'split', 'ping', 'close')).map(
  ([text, at, how]) =>
    ({
      whole: frame(text, 1, true),
      split: frame(text.slice(0, at), 2, false) + frame('', 9, true) + frame(text.slice(at), 0, true),
      ping: frame(text.slice(0, 125), 9, true),
      close: frame(`\x03\xe8${text.slice(0, 123)}`, 8, true),
    })[how],
);

fuzz(
  'WebSocket frames come out well-formed and without a secret, however they are cut',
  300,
  { frames: sometimesMutated(joined(message)), sizes: chunkSizes },
  async ({ frames, sizes }) => {
    const scrub = (chunks) =>
      outcomeOf(() => buffer(Readable.from(chunks).pipe(scrubFrames(new Scrubber([KEY_ECHOES])))), Refusal);
    const { value } = await scrub(chunksOf(frames, sizes));
    assert.deepEqual(value, (await scrub([bytesOf(frames)])).value);
    if (!value) return;
    assert.ok(!value.includes(KEY) && value.length <= frames.length + 8 * Math.ceil(frames.length / 125));
    const guest = new Receiver({ skipUTF8Validation: true }).on('message', (data) => assert.ok(!data.includes(KEY)));
    await new Promise((resolve, reject) => guest.on('error', reject).on('conclude', resolve).write(value, resolve));
  },
);

const LIST = { jsonrpc: '2.0', id: 1, result: { tools: [{ name: 'search', title: 'é' }, { name: 'remove' }] } };
const list = reshaped([LIST, [LIST]]).map(latin1);
const ending = fc.constantFrom('\n', '\r\n', '\r');
const event = fc
  .tuple(fc.constantFrom('', 'id: 1\n'), list, ending, ending)
  .map(([id, data, ...ends]) => `${id}data: ${data}${ends.join('')}`);

/** The data of each whole event, by the HTML standard's "Interpreting an event stream". */
function eventsIn(text) {
  const events = [];
  let data = [];
  for (const line of text
    .replace(/^\ufeff/, '')
    .split(/\r\n|\r|\n/)
    .slice(0, -1)) {
    if (line === '') events.push(data.splice(0).join('\n'));
    else if (/^data(:|$)/.test(line)) data = [...data, line.slice('data:'.length).replace(/^ /, '')];
  }
  return events.filter(Boolean);
}

/** What a client that is to see only "search" should make of a message. */
function asListed(text, isListed) {
  try {
    const messages = [JSON.parse(text)].flat();
    return messages.map((each) => (Array.isArray(each?.result?.tools) ? each.result.tools.filter(isListed) : each));
  } catch {
    return text;
  }
}

fuzz(
  'a list of tools loses just the refused ones, however it is cut',
  500,
  { text: fc.oneof(list, joined(event), mutated(joined(event), ['data:', '\r\n', '\xef\xbb\xbf'])), sizes: chunkSizes },
  async ({ text, sizes }) => {
    const isStream = !/^[[{]/.test(text);
    const headers = fromRawHeaders(['Content-Type', isStream ? 'text/event-stream' : 'application/json']);
    const rewrite = filterTools((name) => name === 'search');
    const { body } = rewriteReply({ headers, body: Readable.from(chunksOf(text, sizes)) }, rewrite);
    const read = (bytes, isListed) =>
      (isStream ? eventsIn(String(bytes)) : [String(bytes)]).map((data) => asListed(data, isListed));
    assert.deepEqual(
      read(await buffer(body), () => true),
      read(bytesOf(text), (tool) => tool?.name === 'search'),
    );
  },
);
