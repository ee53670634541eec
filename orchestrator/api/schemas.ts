// The shapes that the API takes and returns. Every input is bounded here.
import { constants } from 'node:os';
import { z } from 'zod';
import { STATES } from '../sandbox/states.ts';

const MAX_ARGUMENT_BYTES = 128 * 1024 - 1;
const WEEK_SECONDS = 7 * 24 * 3600;

const id = z.string().regex(/^[a-z0-9-]{1,64}$/, 'An id has up to 64 lower-case letters, digits and hyphens');
const noNul = (maxLength: number): z.ZodString =>
  z
    .string()
    .max(maxLength)
    .regex(/^[^\0]*$/, 'It must not hold a NUL');
const flag = z.stringbool();

export const sandboxParams = z.object({ id });
export const processParams = z.object({ id, process: id });

export const policyBody = z.strictObject({ text: z.string(), file: z.string().max(4096).default('policy') });

export const createBody = z.strictObject({ policy: z.union([z.string().max(256), policyBody]).optional() });
export type CreateRequest = z.input<typeof createBody>;

export const sandboxView = z.object({
  id: z.string(),
  state: z.enum(STATES),
  policy: z.string(),
  createdAt: z.string(),
  createdBy: z.string(),
  /** The VM that it has while it runs. */
  machine: z.string().nullable(),
  vmm: z.string(),
  isolation: z.enum(['hardware', 'emulation']),
});
export type SandboxView = z.output<typeof sandboxView>;

const command = {
  command: z.array(noNul(MAX_ARGUMENT_BYTES)).min(1).max(10_000),
  user: noNul(64).default('user'),
  cwd: noNul(4096).optional(),
  env: z.record(z.string().regex(/^[^\0=]{1,256}$/), noNul(MAX_ARGUMENT_BYTES)).default({}),
};

export const execBody = z.strictObject({
  ...command,
  stdin: z.string().optional(),
  timeoutSeconds: z.number().positive().max(WEEK_SECONDS).default(3600),
});
export const execResult = z.object({
  exitCode: z.int(),
  stdout: z.string(),
  stderr: z.string(),
  truncated: z.boolean(),
});

export const startBody = z.strictObject({
  ...command,
  stdin: z.boolean().default(false),
  background: z.boolean().default(false),
});
export type StartRequest = z.input<typeof startBody>;

export const outputQuery = z.strictObject({ offset: z.coerce.number().int().nonnegative().default(0) });
export const inputQuery = z.strictObject({ close: flag.default(true) });
export const signalBody = z.strictObject({ signal: z.enum(Object.keys(constants.signals) as NodeJS.Signals[]) });

export interface ErrorBody {
  error: string;
  message: string;
  fix: string;
}

/** A line of a process's output stream. `data` is base64. */
export type OutputLine =
  | { type: 'stdout' | 'stderr'; offset: number; data: string }
  | { type: 'gap'; offset: number; bytes: number }
  | { type: 'exit'; exitCode: number };
