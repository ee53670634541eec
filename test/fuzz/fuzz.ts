// A target runs one batch from a fixed seed. With OUTKEY_FUZZ_SECONDS it runs batches from random seeds for that long.
// OUTKEY_FUZZ_SEED repeats the batch that a failure names.
import { randomInt } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import { test } from 'vitest';

const MILLISECONDS = 1000 * Number(process.env.OUTKEY_FUZZ_SECONDS ?? 0);
const SEED = Number(process.env.OUTKEY_FUZZ_SEED ?? (MILLISECONDS ? randomInt(2 ** 30) : 1));

/** `inputs` is a record of arbitraries, and `check` gets a record of their values. */
export function fuzz(title, numRuns, inputs, check) {
  const property = fc.asyncProperty(fc.record(inputs), async (values) => void (await check(values)));
  // oxlint-disable-next-line vitest/expect-expect
  test(`${title} (seed ${SEED})`, { timeout: MILLISECONDS + 180_000 }, async () => {
    const end = Date.now() + MILLISECONDS;
    let batches = 0;
    do await setImmediate(await fc.assert(property, { seed: SEED + batches++, numRuns }));
    while (Date.now() < end);
    if (MILLISECONDS) process.stdout.write(`${batches * numRuns} runs from seed ${SEED}: ${title}\n`);
  });
}

const EDGE_BYTES = ['\0', '\x01', '\n', '\r', ' ', '\x7f', '\x80', '\xc0', '\xff'];

/** A sample with a few edits. Text holds one byte a character, and `words` are those of its format. */
export function mutated(samples, words = []) {
  const anyByte = fc.nat(255).map((byte) => String.fromCharCode(byte));
  const edit = fc.record({
    kind: fc.constantFrom('insert', 'insert', 'overwrite', 'overwrite', 'delete', 'copy', 'repeat', 'truncate'),
    // Without this, fast-check would favour the first few places.
    place: fc.noBias(fc.nat(2 ** 20)),
    from: fc.noBias(fc.nat(2 ** 20)),
    length: fc.integer({ min: 1, max: 40 }),
    word: fc.oneof(anyByte, fc.constantFrom(...EDGE_BYTES, ...words), fc.constantFrom('\0', ...words)),
  });
  const sample = Array.isArray(samples) ? fc.constantFrom(...samples) : samples;
  const edits = fc.oneof(fc.array(edit, { maxLength: 2 }), fc.array(edit, { maxLength: 6 }));
  return fc.tuple(sample, edits).map(([text, all]) => all.reduce(applyEdit, text));
}

function applyEdit(text, { kind, place, from, length, word }) {
  const [at, source] = [place % (text.length + 1), from % (text.length + 1)];
  const [dropped, added] = {
    insert: [0, word],
    overwrite: [word.length, word],
    delete: [length, ''],
    copy: [0, text.slice(source, source + length)],
    repeat: [0, word.repeat(length)],
    truncate: [text.length, ''],
  }[kind];
  return text.slice(0, at) + added + text.slice(at + dropped);
}

const JUNK = [null, true, 0, -1, 1.5, 1e21, '', ' ', '*', '/', '..', 'constructor', '\ud800', [], [[]], [null], {}];

/** A document in which a few values are removed, or replaced by junk or by another of its own. */
export function reshaped(documents, values = []) {
  const junk = fc.constantFrom(undefined, { toString: 0 }, ...JUNK, ...values);
  const place = fc.noBias(fc.nat(2 ** 20));
  const edit = fc.record({ place, from: fc.option(place, { freq: 2 }), junk });
  return fc.tuple(fc.constantFrom(...documents), fc.array(edit, { maxLength: 3 })).map(([document, edits]) => {
    const root = structuredClone([document]);
    for (const { place: index, from, junk: value } of edits) {
      const slots = slotsOf(root);
      const [[owner, key], [donor, donated]] = [slots[index % slots.length], slots[(from ?? 0) % slots.length]];
      owner[key] = structuredClone(from === null ? value : donor[donated]);
    }
    return JSON.stringify(root[0] ?? null);
  });
}

function slotsOf(node) {
  if (typeof node !== 'object' || node === null) return [];
  return Object.keys(node).flatMap((key) => [[node, key], ...slotsOf(node[key])]);
}

export const chunkSizes = fc.array(fc.oneof(fc.integer({ min: 1, max: 6 }), fc.integer({ min: 1, max: 300 })), {
  minLength: 1,
});

export const bytesOf = (text) => Buffer.from(text, 'latin1');

export function chunksOf(text, sizes) {
  const chunks = [];
  for (let at = 0; at < text.length; at += chunks.at(-1).length)
    chunks.push(bytesOf(text.slice(at, at + sizes[chunks.length % sizes.length])));
  return chunks;
}

/** `{ value }`, or `{ error }` if it is one of `types`. Any other error fails the target. */
export async function outcomeOf(action, ...types) {
  try {
    return { value: await action() };
  } catch (error) {
    if (types.some((type) => error instanceof type)) return { error };
    throw error;
  }
}
