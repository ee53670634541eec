// How a preset declares its parameters, and what a use of it may give for them.
import { z } from 'zod';
import { invalidPolicy } from '../../../core/errors.ts';
import { described, list, mapping, parsedBy, section } from '../../../core/yaml-schema.ts';
import { urlOf } from '../../net/host.ts';
import { inheritedKeys } from '../credential-schema.ts';
import { repo } from '../mint-schema.ts';
import { targetOf } from '../pattern.ts';
import { taintKey } from '../rule-schema.ts';
import { flagSchema, name, sentence, variable, word } from '../schema-parts.ts';
import type { Values } from './fill.ts';

/** Every `use` takes these, beside its preset's parameters. */
export const commonKeys = { ...inheritedKeys, ...taintKey };

const MAX_ITEMS = 1000;
const SEGMENT = String.raw`(?!\.\.?(/|$))[\w.@~+=:-]+`;

/** Only `glob`, and `repo` as owner/*, bring a wildcard to a URL. `text` is kept out of URLs. */
const TYPES = {
  secret: name,
  variable,
  text: word,
  word: word.pipe(z.string().regex(new RegExp(`^${SEGMENT}$`), 'Use only letters, digits and . _ - @ ~ + = :')),
  path: word
    .pipe(z.string().regex(new RegExp(`^${SEGMENT}(/${SEGMENT})*/?$`), 'Write it like reports/2026, with no "*".'))
    .transform((path) => path.replace(/\/$/, '')),
  glob: word.pipe(z.string().regex(/^[^\s?#]+$/, 'Leave out spaces, "?" and "#". Only "*" is a wildcard.')),
  repo,
  url: sentence
    .regex(/^https?:\/\/[^\s?#*]+$/i, 'Write one URL, such as https://example.com/path, with no query or "*".')
    .transform(parsedBy((text: string) => urlOf(targetOf('GET', text)).replace(/\/+$/, ''))),
  flag: flagSchema('This parameter is a flag.'),
  number: z.number(),
} satisfies Record<string, z.ZodType>;

const parameterName = z
  .string()
  .regex(
    /^(?!(preset|as|rate|budget|each)$)[a-z]\w{0,63}$/i,
    'Use letters and digits, and not preset, as, rate, budget or each.',
  );

const parameter = mapping({
  type: z.enum(Object.keys(TYPES) as (keyof typeof TYPES)[]),
  about: sentence,
  list: z.boolean().default(false),
  oneOf: list(sentence, MAX_ITEMS),
  default: z.unknown().optional(),
  optional: z.boolean().default(false),
  /** The parameters that must be set whenever this one is. */
  needs: list(parameterName, MAX_ITEMS),
});

export type Parameter = z.output<typeof parameter>;

export const parametersSchema = section(z.record(parameterName, parameter));

export function isRequired(spec: Parameter): boolean {
  return !spec.optional && spec.default === undefined && spec.type !== 'flag';
}

/**
 * The schema of the arguments in a `use`. Every parameter comes out, as undefined if it is not set or is an empty list.
 */
export function argumentsSchema(parameters: Readonly<Record<string, Parameter>>): z.ZodType<Values> {
  const specs = Object.entries(parameters);
  const shape = Object.fromEntries(specs.map(([key, spec]) => [key, argumentSchema(key, spec)]));
  // Zod passes over a key that is not there, and so would apply no default.
  const unset = Object.fromEntries(specs.map(([key]) => [key, undefined]));
  // A stored preset may have a parameter named perSubject, taint or tokens, which then keeps its meaning.
  const keys = z.preprocess((given: Values) => ({ ...unset, ...given }), mapping({ ...commonKeys, ...shape }));
  return keys.transform((given: Values, context) => {
    const values = Object.fromEntries(specs.map(([key]) => [key, given[key]]));
    for (const [key, { needs }] of specs) {
      const lacking = values[key] ? needs.find((other) => !values[other]) : undefined;
      if (lacking === undefined) continue;
      const fix = `Set both, or remove "${key}".`;
      context.addIssue({ code: 'custom', path: [key], message: `"${key}" needs "${lacking}".`, params: { fix } });
    }
    return values;
  });
}

/** What an editor checks of an argument. The loader also checks the form of its text. */
export function writtenArgument(spec: Parameter): z.ZodType {
  const typed: z.ZodType = spec.type === 'flag' || spec.type === 'number' ? TYPES[spec.type] : word;
  const item = spec.oneOf.length > 0 ? z.enum(spec.oneOf) : typed;
  return described(spec.about, (spec.list ? list(item, MAX_ITEMS) : item).optional());
}

function argumentSchema(key: string, spec: Parameter): z.ZodType {
  const item: z.ZodType = spec.oneOf.length > 0 ? z.enum(spec.oneOf) : TYPES[spec.type];
  const value: z.ZodType = spec.list
    ? list(item, MAX_ITEMS).transform((items) => (items.length > 0 ? items : undefined))
    : item.optional();
  const orDefault = (given: unknown): unknown => {
    // An empty list is refused, or "models: []" would read as "any model".
    const isEmpty = given === null || (Array.isArray(given) && given.length === 0 && spec.default === undefined);
    if (!isEmpty && (given !== undefined || !isRequired(spec))) return given ?? spec.default;
    const fix = `Give it a value${isRequired(spec) ? '' : ', or leave it out'}: ${spec.about}.`;
    throw invalidPolicy(`"${key}" is ${isEmpty ? 'empty' : 'missing'}.`, fix);
  };
  return z.unknown().transform(parsedBy(orDefault)).pipe(value);
}
