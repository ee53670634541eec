// What the host's kernel counts of a guest's processes. Each gives 0 for a process that has ended.
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { LINK } from './link.ts';

/** These are the times of the process and of the children that it has waited for, in user and in kernel mode. */
const [FIRST_TIME, AFTER_TIMES] = [11, 15];
const TICKS_PER_SECOND = 100;

/** `pid` is in the guest's network namespace. */
export function packetsFromGuest(pid: number): number {
  return Number(read(`/proc/${pid}/net/dev`).match(new RegExp(`${LINK.tap}: *\\d+ +(\\d+)`))?.[1] ?? 0);
}

export function cpuSecondsOf(pid: number): number {
  // The fields are counted from the end of the program's name, which may hold spaces.
  const fields = read(`/proc/${pid}/stat`)
    .replace(/^.*\) /s, '')
    .split(' ');
  return fields.slice(FIRST_TIME, AFTER_TIMES).reduce((sum, ticks) => sum + Number(ticks), 0) / TICKS_PER_SECOND;
}

/** `procsFiles` are those of a machine's control groups. */
export function cpuSecondsOfGroup([procsFile = '']: readonly string[]): number {
  const members = read(join(dirname(procsFile), 'cgroup.procs')).match(/\d+/g) ?? [];
  return members.reduce((sum, pid) => sum + cpuSecondsOf(Number(pid)), 0);
}

/** Says how much a machine has written that is still only in the host's page cache. */
export function dirtyBytesOfGroup(procsFiles: readonly string[]): number {
  return sumMemoryCounters(procsFiles, /^(?:file_)?(?:dirty|writeback) (\d+)$/gm);
}

/** Says how much shared memory a machine has, which is where gVisor keeps its guest's. */
export function sharedBytesOfGroup(procsFiles: readonly string[]): number {
  return sumMemoryCounters(procsFiles, /^shmem (\d+)$/gm);
}

function sumMemoryCounters(procsFiles: readonly string[], lines: RegExp): number {
  const counters = procsFiles.map((file) => read(join(dirname(file), 'memory.stat'))).join('');
  return [...counters.matchAll(lines)].reduce((sum, [, n]) => sum + Number(n), 0);
}

/** Gives how many errors the ext4 on a block device has had in all its life. */
export function ext4Errors(device: string): number {
  return Number(read(`/sys/fs/ext4/${device}/errors_count`));
}

function read(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}
