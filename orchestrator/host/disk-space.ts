import { statfsSync } from 'node:fs';
import { lstat, readdir } from 'node:fs/promises';
import { join } from 'node:path';

const BLOCK_BYTES = 512;

/** Gives the bytes that a user other than root may still write to the file system that holds `path`. */
export function freeBytes(path: string): number {
  const { bavail, bsize } = statfsSync(path);
  return bavail * bsize;
}

/** Gives the space that the files of a flat folder take, without their holes. */
export async function folderBytes(directory: string): Promise<number> {
  const files = await Promise.all((await readdir(directory)).map((name) => lstat(join(directory, name))));
  return BLOCK_BYTES * files.reduce((sum, { blocks }) => sum + blocks, 0);
}
