import fc from 'fast-check';
import { expect, test } from 'vitest';
import { createPlaceholder, hasShapeOf } from '../../broker/secrets/placeholder.ts';
import { redactionPatternsOf } from '../../broker/proxy/reply/redaction-patterns.ts';
import { Scrubber } from '../../broker/proxy/reply/scrub.ts';
import { Secret } from '../../core/secret.ts';

const SEEDED = { seed: 1, numRuns: 300 };
const PH = 'PLACEHOLDER';

function echoes(value: string, inject: object = { kind: 'bearer' }) {
  return redactionPatternsOf({
    credential: { inject: [inject] },
    secret: { value: new Secret(value), retired: [], placeholder: PH },
  });
}

test('however a body is cut, the result is that of replacing in the whole', () => {
  const secret = 'aabaababb';
  const body = fc.array(fc.constantFrom(secret, 'a', 'ab', 'b', 'aabaab', '\n', 'x'.repeat(30)), { size: 'medium' });
  const property = fc.property(body, fc.integer({ min: 1, max: 90 }), (parts, step) => {
    const text = parts.join('');
    const scrubber = new Scrubber([echoes(secret)]);
    let output = '';
    for (let at = 0; at < text.length; at += step) output += scrubber.push(Buffer.from(text.slice(at, at + step)));
    expect(output + scrubber.end()).toBe(text.replaceAll(secret, PH));
  });
  fc.assert(property, SEEDED);
});

test('how much is held back says nothing about a guess', () => {
  const secrets = fc.string({ minLength: 20, maxLength: 20 });
  const property = fc.property(secrets, fc.nat(15), fc.constantFrom('', '\n'), (secret, known, separator) => {
    const released = (value: string) => {
      const guess = Buffer.from(`${'\x80'.repeat(300)}${separator}${secret.slice(0, known)}`, 'latin1');
      return new Scrubber([echoes(value, { kind: 'query', name: 'k' })]).push(guess).length;
    };
    expect(released(secret)).toBe(released('z'.repeat(20)));
  });
  fc.assert(property, SEEDED);
});

test('every spelling fits the tail that is held back, and has no control character', () => {
  const kinds = fc.constantFrom(
    { kind: 'bearer' },
    { kind: 'query', name: 'k' },
    { kind: 'basic', user: 'u'.repeat(99) },
  );
  const property = fc.property(fc.string({ unit: 'grapheme', minLength: 1 }), kinds, (secret, inject) => {
    const { spellings, maxPatternBytes } = echoes(secret, inject);
    for (const { needle } of spellings) {
      expect(needle.length).toBeLessThanOrEqual(maxPatternBytes);
      expect(needle.some((byte) => byte < 0x20 || byte === 0x7f)).toBe(false);
    }
  });
  fc.assert(property, SEEDED);
});

test.each([
  ['PHP', String.raw`a+b\/c=d&e'\u00e9`],
  ['Gson', String.raw`a+b/c\u003dd\u0026e\u0027` + 'é'],
  ['.NET', String.raw`a\u002Bb/c=d\u0026e\u0027\u00E9`],
  ['an XML writer', "a+b/c=d&amp;e'é"],
  ['Express', 'a+b/c=d&amp;e&#39;é'],
  ["Python's html.escape", 'a+b/c=d&amp;e&#x27;é'],
  ["Go's html/template", 'a&#43;b/c=d&amp;e&#39;é'],
])('a secret is found as %s escapes it', (_, echo) => {
  const scrubber = new Scrubber([echoes("a+b/c=d&e'é")]);
  expect(`${scrubber.push(Buffer.from(`[${echo}]`))}${scrubber.end()}`).toBe(`[${PH}]`);
});

test.each([1, 7, 999])('of two secrets that overlap, nothing is left, in pieces of %i', (step) => {
  const text = `[the-admin-key-of-another]${'.'.repeat(200)}`;
  const scrubber = new Scrubber([echoes('the-admin'), echoes('n-key-of-another')]);
  let output = '';
  for (let at = 0; at < text.length; at += step) output += scrubber.push(Buffer.from(text.slice(at, at + step)));
  expect(output + scrubber.end()).toBe(`[${PH}${PH.slice(1)}]${'.'.repeat(200)}`);
});

test('of two secrets that start alike, the longer is replaced whole', () => {
  expect(new Scrubber([echoes('some-key'), echoes('some-key-and-more')]).field('some-key-and-more some-key')).toBe(
    `${PH} ${PH}`,
  );
});

test.each([
  [`sk-ant-api03-${'a'.repeat(95)}`, /^sk-ant-api03-[A-Za-z\d]{95}$/],
  [`github_pat_${'a'.repeat(82)}`, /^github_pat_[A-Za-z\d]{82}$/],
  ['correct-horse-battery', /^[A-Za-z\d]{21}$/],
  ['pin', /^[A-Za-z\d]{12}$/],
])('C2: the placeholder of %s keeps only a public prefix', (value, shape) => {
  expect(createPlaceholder(new Secret(value))).toMatch(shape);
});

test.each([
  ['7412589630:AAHd-qTcvCH1vGWJxfSeofSAs0K5PAL_saw', /^[1-9]\d{9}:[A-Za-z\d]{35}$/],
  ['xoxb-1234567890123-1234567890123-AbCdEfGhIjKlMnOpQrStUvWx', /^xoxb-\d{13}-\d{13}-[A-Za-z\d]{24}$/],
  ['0123456789abcdef0123456789abcdef-us21', /^[\da-f]{32}-[A-Za-z\d]{4}$/],
  ['3f2b8c1e-9a4d-4e7b-8c2a-1d5e6f7a8b9c', /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/],
  ['MTIzNDU2Nzg5MDEyMzQ1Njc4.Gh1jKl.aBcDeFgHiJkLmNoPqRsTuVwXyZ0', /^\w{24}\.\w{6}\.\w{27}$/],
  // A passphrase and a password keep nothing but their length.
  ['correct.horse.battery:staple', /^[A-Za-z\d]{28}$/],
  ['a!Very.Long:Password#With-Marks1234567890', /^[A-Za-z\d]{41}$/],
])("V2: the placeholder of %s keeps a token's separators and kinds of parts", (value, shape) => {
  const placeholder = createPlaceholder(new Secret(value));
  expect([placeholder, hasShapeOf(placeholder, new Secret(value))]).toEqual([expect.stringMatching(shape), true]);
});
