import { spawn, type SpawnOptions } from 'node:child_process';
import { accessSync, constants } from 'node:fs';
import { join } from 'node:path';
import { OutkeyError } from './errors.ts';

const KEPT_STDERR_BYTES = 4096;

/** The caller's PATH, with the folders that `su` and cron leave out of it. */
export const SEARCH_PATH = [process.env.PATH, '/usr/sbin:/usr/bin:/sbin:/bin'].filter(Boolean).join(':');

export interface RunOptions extends Pick<SpawnOptions, 'cwd' | 'env' | 'signal'> {
  input?: Buffer;
  /** What to call the program in an error, where `name` only wraps it. */
  label?: string;
  /** What to suggest when the program fails. */
  fix?: string;
  /** Receives what the program writes to stderr, as it comes. */
  onLine?: (line: string) => void;
}

export function findProgram(name: string): string | undefined {
  return SEARCH_PATH.split(':')
    .map((directory) => join(directory, name))
    .find((path) => {
      try {
        accessSync(path, constants.X_OK);
        return true;
      } catch {
        return false;
      }
    });
}

/** Runs a host program to its end, without a shell, and returns its stdout. */
export function runProgram(name: string, args: readonly string[], options: RunOptions = {}): Promise<Buffer> {
  const { input, label = name, fix = 'Run `outkey doctor`.', onLine, env, ...rest } = options;
  const child = spawn(name, args, {
    ...rest,
    killSignal: 'SIGKILL',
    env: { ...process.env, PATH: SEARCH_PATH, ...env },
  });
  const stdout: Buffer[] = [];
  let stderr = '';
  let partial = '';
  child.stdout.on('data', (chunk: Buffer) => stdout.push(chunk));
  child.stderr.setEncoding('utf8').on('data', (text: string) => {
    stderr = (stderr + text).slice(-KEPT_STDERR_BYTES);
    const lines = (partial + text).split('\n');
    partial = lines.pop() ?? '';
    if (onLine) lines.forEach((line) => onLine(line));
  });
  // A program that fails early closes its stdin. Its exit code tells the story.
  child.stdin.on('error', () => {}).end(input);

  return new Promise((resolve, reject) => {
    let failure: string | undefined;
    child.on('error', (error) => (failure = error.message));
    child.on('close', (code, signal) => {
      if (code === 0) return resolve(Buffer.concat(stdout));
      const cause = failure ?? (stderr.trim() || `it ended with ${signal ?? `exit code ${code}`}`);
      reject(new OutkeyError('host_failure', `${label} failed: ${cause}`, fix));
    });
  });
}
