// Passes the commands that still run from a daemon that stops to the next one, which then logs their exits.
import { readFile, rm, writeFile } from 'node:fs/promises';
import { z } from 'zod';
import { codeOf } from '../../core/errors.ts';
import type { SandboxRecord } from '../store/schema.ts';

const handedOver = z.object({
  entry: z.object({ tenant: z.string(), sandbox: z.string(), requestId: z.string() }),
  process: z.string(),
  isListed: z.boolean(),
  /** These two are readings of `Date.now()`, since each process has its own `performance.now()`. */
  startedAt: z.number(),
  seenAt: z.number(),
  /** This is `historyOf` the sandbox. */
  history: z.string(),
});

export type HandedOver = z.output<typeof handedOver>;

/** This differs if the sandbox was moved, restored or rolled back in between, which may have ended the command. */
export function historyOf({ epoch, machine, snapshot }: SandboxRecord): string {
  return JSON.stringify([epoch, machine, snapshot]);
}

export async function handOver(file: string, commands: readonly HandedOver[]): Promise<void> {
  if (commands.length > 0) await writeFile(file, JSON.stringify(commands), { mode: 0o600 });
}

/** Removes the file, so that no command gets a second end after a crash. */
export async function takeOver(file: string): Promise<HandedOver[]> {
  try {
    return z.array(handedOver).parse(JSON.parse(await readFile(file, 'utf8')));
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return [];
    throw error;
  } finally {
    await rm(file, { force: true });
  }
}
