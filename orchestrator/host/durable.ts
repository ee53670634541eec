import { readdir, rename } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { withFile } from './sparse.ts';

function flush(path: string): Promise<void> {
  return withFile(path, 'r', (file) => file.sync());
}

/** Renames a flat folder once its files are on disk, so that it survives a power cut whole or not at all. */
export async function commitDirectory(staging: string, directory: string): Promise<void> {
  await Promise.all((await readdir(staging)).map((name) => flush(join(staging, name))));
  await flush(staging);
  await rename(staging, directory);
  await flush(dirname(directory));
}
