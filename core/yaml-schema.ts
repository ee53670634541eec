// Building blocks for schemas of hand-written files. They forgive spellings that can mean only one thing.
import { z } from 'zod';
import { OutkeyError } from './errors.ts';

/** Fixed keys. An unknown one is an error that suggests the nearest. */
export function mapping<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  const known = Object.keys(shape).join(' ');
  return z.strictObject(shape, { error: ({ code }) => (code === 'unrecognized_keys' ? known : undefined) });
}

/** A mapping that may be left out, or left empty under its key. */
export function section<Schema extends z.ZodType>(schema: Schema): z.ZodType<z.output<Schema>> {
  return z.preprocess((value) => value ?? {}, schema).prefault(null);
}

/** A list that may be left out, left empty, or written as its only item. */
export function list<Item extends z.ZodType>(item: Item, max: number): z.ZodType<z.output<Item>[]> {
  const items = z.array(item).max(max, `List at most ${max}.`);
  return z.preprocess((value) => (Array.isArray(value) ? value : [value ?? []].flat()), items).prefault(null);
}

/** A list that may be written as its only item, and may not be empty. */
export function oneOrMore<Item extends z.ZodType>(
  item: Item,
  max: number,
  ifEmpty: string,
): z.ZodType<z.output<Item>[]> {
  return z.preprocess((value) => (Array.isArray(value) ? value : [value]), z.array(item).min(1, ifEmpty).max(max));
}

export function integer(min: number, max: number): z.ZodType<number> {
  const range = `Use a whole number from ${min} to ${max}, without a unit.`;
  const unquote = (value: unknown): unknown => (typeof value === 'string' && /^\d+$/.test(value) ? +value : value);
  return z.preprocess(
    unquote,
    z.unknown().transform((value, context) => {
      if (typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max) return value;
      context.addIssue({ code: 'invalid_format', format: 'integer', message: range });
      return z.NEVER;
    }),
  );
}

export const formatVersion = z.preprocess((value) => (value === '1' ? 1 : value), z.literal(1)).default(1);

/** Makes a transform of `parse`, whose `OutkeyError` is then reported at the value's line. */
export function parsedBy<In, Out>(parse: (input: In) => Out): (input: In, context: z.RefinementCtx) => Out {
  return (input, context) => {
    try {
      return parse(input);
    } catch (error) {
      if (!(error instanceof OutkeyError)) throw error;
      context.addIssue({ code: 'custom', message: error.message, params: { fix: error.fix } });
      return z.NEVER;
    }
  };
}

/** Picks the schema by looking at the value, which gives a sharper error than a union that tries each. */
export function chosenBy<Out>(choose: (value: unknown) => z.ZodType<Out>): z.ZodType<Out> {
  return z.unknown().transform((value, context) => {
    const result = choose(value).safeParse(value, { reportInput: true });
    if (result.success) return result.data;
    context.issues.push(...(result.error.issues as z.core.$ZodRawIssue[]));
    return z.NEVER;
  });
}

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function hasKey<Key extends string>(value: unknown, key: Key): value is Record<Key, unknown> {
  return typeof value === 'object' && value !== null && key in value;
}
