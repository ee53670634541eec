// The shape of a policy file. What holds between its parts is checked in parse.ts.
import { z } from 'zod';
import { OutkeyError } from '../../core/errors.ts';
import { chosenBy, formatVersion, hasKey, list, mapping, parsedBy, section } from '../../core/yaml-schema.ts';
import type { Injection } from '../credentials/kinds.ts';
import { isReservedHeader } from '../credentials/message.ts';
import { PERMITS } from './model.ts';
import { NAME, NAME_FIX } from './names.ts';
import { parsePassthrough, parseRawTcp } from './opaque.ts';
import { parsePattern, parseTargets } from './pattern.ts';

const MAX_RULES = 10_000;
const MAX_SLOTS = 8;
const MAX_OPAQUE = 256;

const name = z.string().regex(NAME, NAME_FIX);
const sentence = z.string().trim().min(1, 'Write some text.').max(2048, 'Use at most 2048 characters.');
const headerText = z.string().regex(/^[ -~]{0,256}$/, 'Use up to 256 printable ASCII characters.');

/** A key that people may expect. Ignoring it would leave a rule unenforced. */
function unsupported(feature: string, fix: string): z.ZodType<undefined> {
  const refuse = (): never => {
    throw new OutkeyError('invalid_policy', `This Outkey does not support ${feature}.`, fix);
  };
  return z.unknown().transform(parsedBy(refuse)).optional();
}

const ask = unsupported('"ask" rules', 'Use "allow" or "deny".');

const headerName = z
  .string()
  .regex(/^[\w-]{1,64}$/, 'Give the name of a header, such as x-api-key.')
  .toLowerCase()
  .refine((header) => !isReservedHeader(header), {
    error: 'This header frames or routes the request, and cannot carry a secret.',
    params: { fix: 'Name the header that the service reads its key from.' },
  });

const basic = mapping({
  user: headerText.regex(/^[^:]*$/, 'Remove the colon: it ends the user name.').optional(),
  password: headerText.optional(),
}).refine(({ user, password }) => (user === undefined) !== (password === undefined), {
  error: 'Basic needs exactly one of "user" and "password": the secret is the other half.',
  params: { fix: 'Write { user: bot }, or { password: "" } if the secret is the user name.' },
});

const field = z.string().regex(/^[\w.-]{1,64}$/, 'Give the name of a parameter or field, such as key.');
const subprotocol = z
  .string()
  .regex(/^[\w.-]{1,128}$/, 'Give what comes before the key, such as "openai-insecure-api-key.".');
const path = z
  .string()
  .max(256)
  .regex(/^(\/([\w.-]+|\*))*\/[\w.-]*\{secret\}$/, 'Write the path up to the key, such as "/services/*/*/{secret}".');

/** By the key that names them. A header is the kind that is left. */
const KINDS: Record<string, z.ZodType<Injection>> = {
  basic: mapping({ basic }).transform((spec) => ({ kind: 'basic', ...spec.basic })),
  query: mapping({ query: field }).transform((spec) => ({ kind: 'query', name: spec.query })),
  form: mapping({ form: field }).transform((spec) => ({ kind: 'form', name: spec.form })),
  json: mapping({ json: field }).transform((spec) => ({ kind: 'json', name: spec.json })),
  path: mapping({ path }).transform((spec) => ({ kind: 'path', template: spec.path })),
  subprotocol: mapping({ subprotocol }).transform((spec) => ({ kind: 'subprotocol', prefix: spec.subprotocol })),
};

const injection = chosenBy<Injection>((value) => {
  const named = Object.entries(KINDS).find(([key]) => hasKey(value, key));
  if (named) return named[1];
  if (typeof value === 'object' && value !== null) {
    // The other kinds' keys are listed so that a misspelling of one is recognised.
    const others = Object.fromEntries(Object.keys(KINDS).map((key) => [key, z.never().optional()]));
    const header = mapping({ ...others, header: headerName, prefix: headerText.default('') });
    return header.transform((spec) => ({ kind: 'header', name: spec.header, prefix: spec.prefix }));
  }
  const fix = 'Write bearer, { header: x-api-key }, { basic: { user: bot } } or { query: key }.';
  return z
    .custom((word) => typeof word === 'string' && word.toLowerCase() === 'bearer', {
      error: '"inject" must say where the secret goes.',
      params: { fix },
    })
    .transform(() => ({ kind: 'bearer' }));
});

const credential = mapping({
  secret: name,
  env: list(z.string().regex(/^[a-z_]\w{0,127}$/i, 'Give the name of a variable, such as API_KEY.'), 16),
  inject: chosenBy<Injection[]>((value) =>
    Array.isArray(value) ? z.array(injection).min(1).max(MAX_SLOTS) : injection.transform((one) => [one]),
  ),
});

const pattern = sentence.transform(parsedBy((text: string) => ({ text, pattern: parsePattern(text) })));
const rule = mapping({
  allow: pattern.optional(),
  deny: pattern.optional(),
  ask,
  id: sentence.optional(),
  credential: name.optional(),
  permit: list(z.enum(PERMITS), PERMITS.length),
  reason: sentence.optional(),
});

const example = sentence.transform(parsedBy((text: string) => ({ text, targets: parseTargets(text) })));
const test = mapping({ allow: example.optional(), deny: example.optional(), ask, credential: name.nullish() });

export const policySchema = mapping({
  version: formatVersion,
  name: name.optional(),
  use: unsupported('presets ("use")', 'Write the credentials and rules out.'),
  passthrough: list(sentence.transform(parsedBy(parsePassthrough)), MAX_OPAQUE),
  tcp: list(sentence.transform(parsedBy(parseRawTcp)), MAX_OPAQUE),
  credentials: section(z.record(name, credential)),
  rules: list(rule, MAX_RULES),
  tests: list(test, MAX_RULES),
});

export type PolicyFile = z.output<typeof policySchema>;
