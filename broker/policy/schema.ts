// The shape of a policy file. What holds between its parts is checked in parse.ts.
import { z } from 'zod';
import { OutkeyError } from '../../core/errors.ts';
import { formatVersion, list, mapping, parsedBy, section } from '../../core/yaml-schema.ts';
import { credentialSchema } from './credential-schema.ts';
import { PERMITS } from './model.ts';
import { parsePassthrough, parseRawTcp } from './opaque.ts';
import { parsePattern, parseTargets } from './pattern.ts';
import { name, sentence } from './schema-parts.ts';

const MAX_RULES = 10_000;
const MAX_OPAQUE = 256;

/** A key that people may expect. Ignoring it would leave a rule unenforced. */
function unsupported(feature: string, fix: string): z.ZodType<undefined> {
  const refuse = (): never => {
    throw new OutkeyError('invalid_policy', `This Outkey does not support ${feature}.`, fix);
  };
  return z.unknown().transform(parsedBy(refuse)).optional();
}

const ask = unsupported('"ask" rules', 'Use "allow" or "deny".');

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
  credentials: section(z.record(name, credentialSchema)),
  rules: list(rule, MAX_RULES),
  tests: list(test, MAX_RULES),
});

export type PolicyFile = z.output<typeof policySchema>;
