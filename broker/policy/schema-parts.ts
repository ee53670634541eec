import { z } from 'zod';
import { oneOrMore, writtenAs } from '../../core/yaml-schema.ts';
import { NAME, NAME_FIX } from '../../core/names.ts';

const MAX_TAINTS = 16;

export const name = z.string().regex(NAME, NAME_FIX);
export const sentence = z.string().trim().min(1, 'Write some text.').max(2048, 'Use at most 2048 characters.');
export const variable = z.string().regex(/^[a-z_]\w{0,127}$/i, 'Give the name of a variable, such as API_KEY.');
/** An id that YAML may have read as a number. */
export const word = writtenAs(z.string(), z.int())
  .transform((value): unknown => (Number.isSafeInteger(value) ? String(value) : value))
  .pipe(sentence);
export const taintNames = oneOrMore(name, MAX_TAINTS, 'Name at least one taint, or leave the key out.');
export const flag = flagSchema('This is a flag.');

export function flagSchema(error: string): z.ZodType<boolean> {
  const isBoolean = (value: unknown): boolean => typeof value === 'boolean';
  return writtenAs(z.boolean()).pipe(z.custom<boolean>(isBoolean, { error, params: { fix: 'Write true or false.' } }));
}
