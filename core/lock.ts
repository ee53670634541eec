import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { OutkeyError } from './errors.ts';
import { SEARCH_PATH } from './program.ts';

const EXIT_BUSY = 75;

export interface Lock {
  release(): void;
}

/**
 * Takes an exclusive lock that the kernel releases when this process ends, however it ends.
 * Returns nothing if another process still holds it after `waitSeconds`.
 */
export async function lockFile(path: string, waitSeconds: number): Promise<Lock | undefined> {
  const fd = openSync(path, 'a', 0o600);
  // The lock belongs to the open file, which flock(1) shares with us, so it outlives the helper.
  const args = ['--timeout', String(waitSeconds), '--conflict-exit-code', String(EXIT_BUSY), '3'];
  const [code] = await once(
    spawn('flock', args, { stdio: ['ignore', 'ignore', 'ignore', fd], env: { PATH: SEARCH_PATH } }),
    'exit',
  );
  if (code === 0) return { release: () => closeSync(fd) };
  closeSync(fd);
  if (code === EXIT_BUSY) return undefined;
  throw new OutkeyError('host_failure', `Cannot lock ${path}.`, 'Keep it on a local file system.');
}
