// The bounds that Outkey's API and E2B's both put on what reaches a guest.
import { z } from 'zod';

/** Linux starts no program with a longer argument. */
const MAX_ARGUMENT_BYTES = 128 * 1024 - 1;

export function noNul(maxLength: number): z.ZodString {
  return z
    .string()
    .max(maxLength)
    .regex(/^[^\0]*$/, 'It must not hold a NUL');
}

export function within([min, max]: readonly [number, number]): z.ZodInt {
  return z.int().min(min).max(max);
}

export const argument = noNul(MAX_ARGUMENT_BYTES);
export const variables = z.record(z.string().regex(/^[^\0=]{1,256}$/), argument);
