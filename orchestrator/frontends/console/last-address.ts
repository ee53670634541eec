// Where links last led. The next daemon listens there too, so that bookmarks, open tabs and tunnels go on working.
import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { codeOf } from '../../../core/errors.ts';
import { replaceFile } from '../../../core/files.ts';
import type { Address } from '../http/address.ts';

const stored = z.object({ version: z.literal(1), host: z.string(), port: z.int() });

export async function readLastAddress(file: string): Promise<Address | undefined> {
  try {
    return stored.parse(JSON.parse(await readFile(file, 'utf8')));
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

export function writeLastAddress(file: string, { host, port }: Address): Promise<void> {
  return replaceFile(file, JSON.stringify({ version: 1, host, port }));
}
