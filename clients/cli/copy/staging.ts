// The staging folder holds a copy until it is complete. Its name identifies its process, so that a later copy can
// remove the folder of one that was killed.
import { hash, randomBytes } from 'node:crypto';
import { mkdirSync, readlinkSync, rmdirSync, unlinkSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { codeOf } from '../../../core/errors.ts';
import { toBytes } from '../../../orchestrator/runtime/guest/byte-names.ts';
import { attempt, lookAt, namesIn } from './host-files.ts';

const NAME = /^\.outkey-copy-([\da-f]{16})-(\d+)-\w{6}$/;

export function isStagingName(name: string): boolean {
  return NAME.test(name);
}

/** Files in a staging folder must have numeric names, or `removeAbandoned` leaves the folder alone. */
export function makeStaging(folder: string): string {
  const path = join(folder, `.outkey-copy-${processTable()}-${process.pid}-${randomBytes(3).toString('hex')}`);
  mkdirSync(toBytes(path), 0o700);
  return path;
}

export function removeStaging(path: string): void {
  if (!lookAt(path)) return;
  for (const name of namesIn(path)) unlinkSync(toBytes(join(path, name)));
  rmdirSync(toBytes(path));
}

/** Removes only what this user's copies made on this machine, and only if their process is gone. */
export function removeAbandoned(folder: string): void {
  for (const name of attempt(() => namesIn(folder)) ?? []) {
    const [, table, pid] = NAME.exec(name) ?? [];
    if (table === undefined || table !== processTable() || isAlive(Number(pid))) continue;
    const path = join(folder, name);
    const info = lookAt(path);
    if (!info?.isDirectory() || info.uid !== process.getuid?.()) continue;
    const isStaged = (each: string): boolean => /^\d+$/.test(each) && !lookAt(join(path, each))?.isDirectory();
    // Another copy may be removing it too.
    attempt(() => namesIn(path).every(isStaged) && removeStaging(path));
  }
}

/** Identifies this host and PID namespace, outside which a PID means nothing. Only Linux has namespaces. */
function processTable(): string {
  return hash('sha256', `${hostname()} ${attempt(() => readlinkSync('/proc/self/ns/pid'))}`).slice(0, 16);
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) !== 'ESRCH';
  }
}
