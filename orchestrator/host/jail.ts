import { spawn, type ChildProcess, type StdioOptions } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { joining } from '../../core/cgroups.ts';
import { OutkeyError } from '../../core/errors.ts';
import { SEARCH_PATH } from '../../core/program.ts';
import { bubblewrapCommand } from './bubblewrap.ts';
import type { NetworkNamespace } from './namespace.ts';

const NOBODY = 65534;

export interface Jail {
  /** The /usr of this tree becomes the jail's. */
  tools: string;
  uid: number;
  namespace: NetworkNamespace;
  /** The program joins its control groups through these files. */
  cgroups: readonly string[];
  /** Maps paths inside the jail to the host's files. The jail has no writable folder. */
  readOnly: Record<string, string>;
  writable: Record<string, string>;
  maxFileBytes: number;
  /** These are passed on as descriptors 3 and up. */
  descriptors: number[];
}

/**
 * Starts a program with no privileges, and no view of the host's files or processes. The pipe after `descriptors`
 * yields bubblewrap's JSON, with the program's process id.
 */
export function spawnJailed(jail: Jail, command: readonly string[]): ChildProcess {
  const binds = (flag: string, files: Record<string, string>): string[] =>
    Object.entries(files).flatMap(([inside, outside]) => [flag, outside, inside]);
  const isolate = [
    ...['--unshare-pid', '--as-pid-1', '--unshare-ipc', '--unshare-uts', '--info-fd', `${3 + jail.descriptors.length}`],
    ...['--ro-bind', join(jail.tools, 'usr'), '/usr'],
    ...['--symlink', 'usr/lib', '/lib', '--symlink', 'usr/lib64', '/lib64'],
    ...binds('--ro-bind', jail.readOnly),
    ...binds('--bind', jail.writable),
    ...['--remount-ro', '/', '--chdir', '/'],
  ];
  const limit = ['/usr/bin/prlimit', '--core=0', `--fsize=${jail.maxFileBytes}`];
  const dropPrivileges = [
    ...['/usr/bin/setpriv', `--reuid=${jail.uid}`, `--regid=${jail.uid}`, '--clear-groups'],
    ...['--inh-caps=-all', '--bounding-set=-all', '--no-new-privs'],
  ];
  const stdio: StdioOptions = ['ignore', 'ignore', 'pipe', ...jail.descriptors, 'pipe'];
  return spawnDetached(jail, [...bubblewrapCommand(), ...isolate, ...limit, ...dropPrivileges, ...command], stdio);
}

/** Runs a short command in a jail like a VM's, and throws if it fails. */
export async function tryJail(place: Pick<Jail, 'tools' | 'namespace'>, command: readonly string[]): Promise<void> {
  const empty = { cgroups: [], readOnly: {}, writable: {}, maxFileBytes: 0, descriptors: [] };
  const child = spawnJailed({ ...place, ...empty, uid: NOBODY }, command);
  (child.stdio.at(-1) as Readable).resume();
  const [complaint, [code, signal]] = await Promise.all([text(child.stderr as Readable), once(child, 'close')]);
  if (code === 0) return;
  const cause = complaint.replace(/\s+/g, ' ').trim() || `it ended with ${signal ?? `exit code ${code}`}`;
  throw new OutkeyError(
    'host_failure',
    `A program cannot run in bubblewrap's jail: ${cause}`,
    "Give Outkey all of root's capabilities, and a cache that is not mounted noexec. `dmesg` shows whether AppArmor or SELinux refused it.",
  );
}

/** Starts a program in a VM's network namespace and control groups, in its own session, so that it outlives the daemon. */
export function spawnDetached(
  place: Pick<Jail, 'namespace' | 'cgroups'>,
  command: readonly string[],
  stdio: StdioOptions,
): ChildProcess {
  const [shell, ...args] = joining(place.cgroups, command);
  return place.namespace.enter(() => spawn(shell, args, { detached: true, env: { PATH: SEARCH_PATH }, stdio }));
}
