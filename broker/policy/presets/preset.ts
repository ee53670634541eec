// A preset's file: typed parameters, and credentials and rules with gaps for them.
import { z } from 'zod';
import { formatVersion, list, mapping, parsedBy, section } from '../../../core/yaml-schema.ts';
import { YamlSource } from '../../../core/yaml.ts';
import { testSchema } from '../examples.ts';
import { urlOf } from '../host.ts';
import { repo } from '../mint-schema.ts';
import { targetOf } from '../pattern.ts';
import { name, sentence, variable, word } from '../schema-parts.ts';

const MAX_ITEMS = 1000;
const SEGMENT = String.raw`(?!\.\.?(/|$))[\w.@~+=:-]+`;

/** No type that can reach a URL holds a wildcard, unless it says so. */
const TYPES = {
  secret: name,
  variable,
  text: word,
  word: word.pipe(z.string().regex(new RegExp(`^${SEGMENT}$`), 'Use letters, digits and . _ - @ ~ + = :')),
  path: word
    .pipe(z.string().regex(new RegExp(`^${SEGMENT}(/${SEGMENT})*/?$`), 'Write it like reports/2026.'))
    .transform((path) => path.replace(/\/$/, '')),
  glob: word.pipe(z.string().regex(/^\S+$/, 'Leave out the spaces.')),
  repo,
  url: sentence
    .regex(/^https?:\/\/[^\s?#*]+$/i, 'Write one URL, without a query.')
    .transform(parsedBy((text: string) => urlOf(targetOf('GET', text)).replace(/\/+$/, ''))),
  flag: z.boolean(),
  number: z.number(),
} satisfies Record<string, z.ZodType>;

const parameter = mapping({
  type: z.enum(Object.keys(TYPES) as (keyof typeof TYPES)[]),
  about: sentence,
  list: z.boolean().default(false),
  oneOf: list(sentence, MAX_ITEMS),
  default: z.unknown().optional(),
  optional: z.boolean().default(false),
});

const parameterName = z
  .string()
  .regex(/^(?!(preset|as|rate|budget)$)[a-z]\w{0,63}$/i, 'Use letters and digits, and not preset, as, rate or budget.');

const presetSchema = mapping({
  version: formatVersion,
  preset: name,
  about: sentence,
  parameters: section(z.record(parameterName, parameter)),
  credentials: section(z.record(name, z.unknown())),
  rules: list(z.unknown(), MAX_ITEMS),
  tests: list(
    mapping({ with: section(z.record(z.string(), z.unknown())), cases: list(testSchema, MAX_ITEMS) }),
    MAX_ITEMS,
  ),
});

export type Preset = z.output<typeof presetSchema> & { readonly source: YamlSource };

export function parsePreset(text: string, fileName: string): Preset {
  const source = new YamlSource(text, fileName, 'invalid_policy');
  return { ...source.read(presetSchema), source };
}

/** The schemas of its parameters. One that is not set, and an empty list, come out undefined. */
export function parameterSchemas({ parameters }: Preset): Record<string, z.ZodType> {
  const entries = Object.entries(parameters).map(([key, spec]) => {
    const item: z.ZodType = spec.oneOf.length > 0 ? z.enum(spec.oneOf) : TYPES[spec.type];
    const isRequired = !spec.optional && spec.default === undefined && spec.type !== 'flag';
    const value: z.ZodType = spec.list
      ? list(item, MAX_ITEMS).transform((items) => (items.length > 0 ? items : undefined))
      : item.optional();
    const checked = value.refine((given) => !isRequired || given !== undefined, {
      error: `"${key}" is missing.`,
      params: { fix: `Give it a value: ${spec.about}` },
    });
    return [key, z.preprocess((given) => given ?? spec.default, checked).prefault(null)];
  });
  return Object.fromEntries(entries);
}
