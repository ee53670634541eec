// The policy format for editors, generated from the schemas that the loader parses with.
import { z } from 'zod';
import { editorHints, isMapping, mapping } from '../../core/yaml-schema.ts';
import { DECIMAL_TEXT } from '../policy/condition-schema.ts';
import { NAME } from '../../core/names.ts';
import { builtInPresets, findPreset } from '../policy/presets/library.ts';
import { commonKeys, writtenArgument } from '../policy/presets/parameters.ts';
import { policySchema, useKeys } from '../policy/schema.ts';

type JsonSchema = z.core.JSONSchema.BaseSchema;

/** An editor checks keys and types. Sizes and formats are left to the loader, whose errors say how to mend them. */
const LEFT_TO_LOADER = ['minLength', 'maxLength', 'minItems', 'maxItems', 'minimum', 'maximum', 'propertyNames'];
/** Most other patterns ignore letter case, which JSON Schema cannot say. */
const PUBLISHED_PATTERNS = [NAME.source, DECIMAL_TEXT.source];

export function policyJsonSchema(): object {
  const { definitions, ...policy } = toJson(policySchema);
  const use = { ...toJson(z.looseObject({ ...useKeys, ...commonKeys })), allOf: builtInPresets().map(presetUse) };
  return {
    $schema: 'http://json-schema.org/draft-07/schema#',
    title: 'An Outkey policy',
    ...policy,
    definitions: { ...(definitions as object), use },
  };
}

/** A use that names this built-in preset may have only its parameters. Those of a preset in a file are not known here. */
function presetUse(id: string): JsonSchema {
  const parameters = Object.entries(findPreset(id).parameters).map(([key, spec]) => [key, writtenArgument(spec)]);
  const namesIt = { properties: { preset: { enum: [...new Set([id, id.replace(/@1$/, '')])] } } };
  return {
    anyOf: [{ not: namesIt }, toJson(mapping({ ...useKeys, ...commonKeys, ...Object.fromEntries(parameters) }))],
  };
}

function toJson(schema: z.ZodType): JsonSchema {
  const { $schema: _draft, ...json } = z.toJSONSchema(schema, {
    target: 'draft-7',
    io: 'input',
    metadata: editorHints,
  });
  // The reviver visits inner values first. The keys of `properties` are a policy's own, and not keywords.
  return JSON.parse(JSON.stringify(json), (key, value: unknown) =>
    isMapping(value) && key !== 'properties' ? simplify(value) : value,
  ) as JsonSchema;
}

function simplify(json: JsonSchema): JsonSchema {
  for (const keyword of LEFT_TO_LOADER) delete json[keyword];
  if (!PUBLISHED_PATTERNS.includes(json.pattern ?? '')) delete json.pattern;
  // The first alternative of `writtenAs` takes any value, and is there only for the loader.
  const { anyOf: [first, ...forms] = [], ...rest } = json;
  if (!first || Object.keys(first).length > 0) return json;
  return forms.length === 1 ? { ...rest, ...forms[0] } : { ...rest, anyOf: forms };
}
