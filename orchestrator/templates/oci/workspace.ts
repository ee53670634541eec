// Where an image's bytes are handled: a file system of a fixed size, which only jailed programs ever see.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, lstatSync, readlinkSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { OutkeyError } from '../../../core/errors.ts';
import { runProgram, SEARCH_PATH } from '../../../core/program.ts';
import { bubblewrapCommand } from '../../host/bubblewrap.ts';
import { createSparseFile } from '../../host/sparse.ts';
import { MIB } from '../../../core/units.ts';

const MAX_HEAP_BYTES = 4096 * MIB;
const SYSTEM = ['/usr', '/bin', '/sbin', '/lib', '/lib64', '/etc/ld.so.cache', '/etc/alternatives'];
const JAIL_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

/** The mount lasts until its holder's input ends, which the daemon's death brings about too. */
const HOLD = 'mount -t ext4 -o loop,nodev,nosuid,noexec,nobarrier "$1" "$2"; mkdir -m 1777 "$2/work"; echo; exec cat';

/** The workspace's path in a jail. */
export const WORK = '/work';

interface WorkspaceOrder {
  folder: string;
  sizeMiB: number;
  signal: AbortSignal;
  /** A program with a network then has the holder's, which leads nowhere, and not the host's. */
  hasOwnNetwork?: boolean;
}

export interface Confinement {
  /** Errors call the program by this name. */
  label: string;
  /** A program without capabilities runs as nobody. */
  capabilities?: readonly string[];
  network?: boolean;
  /** These are further arguments for bubblewrap. */
  mounts?: readonly string[];
  env?: Record<string, string | undefined>;
  input?: Buffer;
}

export type RunConfined = (confinement: Confinement, command: readonly string[]) => Promise<Buffer>;

/** The workspace is one file under `folder`, so no tree that an image made is ever walked or deleted from outside. */
export async function withWorkspace<T>(
  { folder, sizeMiB, signal, hasOwnNetwork }: WorkspaceOrder,
  use: (run: RunConfined, holderPid: number) => Promise<T>,
): Promise<T> {
  const [file, mountPoint] = [join(folder, 'workspace'), join(folder, 'mount')];
  await mkdir(mountPoint);
  await createSparseFile(file, sizeMiB * MIB);
  const features = ['-O', '^has_journal,^resize_inode', '-E', 'lazy_itable_init=1'];
  await runProgram('mkfs.ext4', ['-q', '-F', '-b4096', '-i8192', '-m0', ...features, file]);

  const namespaces = hasOwnNetwork ? ['--mount', '--net'] : ['--mount'];
  const script = hasOwnNetwork ? `ip link set lo up; ${HOLD}` : HOLD;
  const holder = spawn('unshare', [...namespaces, 'sh', '-ec', script, 'sh', file, mountPoint], {
    env: { PATH: SEARCH_PATH },
  });
  const ended = Promise.all([text(holder.stderr), once(holder, 'close')]);
  try {
    const failure = await Promise.race([once(holder.stdout, 'data').then(() => undefined), ended]);
    if (failure) {
      const fix = 'Run on a host with loop devices. In a container, give it /dev/loop-control and /dev/loop*.';
      throw new OutkeyError('host_failure', `The image's workspace cannot be mounted: ${failure[0].trim()}`, fix);
    }
    return await use((confinement, command) => {
      const limits = ['prlimit', '--core=0', `--fsize=${sizeMiB * MIB}`, `--data=${MAX_HEAP_BYTES}`];
      const jail = [...bubblewrapCommand(), ...jailFor(confinement, join(mountPoint, 'work'))];
      const env = { ...confinement.env, PATH: JAIL_PATH, HOME: WORK, TMPDIR: WORK };
      const { label, input } = confinement;
      const args = [`--target=${holder.pid}`, ...namespaces, 'nice', ...limits, ...jail, ...command];
      return runProgram('nsenter', args, { label, input, env, signal });
    }, holder.pid as number);
  } finally {
    holder.stdin.on('error', () => {}).end();
    await ended;
  }
}

function jailFor({ capabilities, network, mounts = [] }: Confinement, work: string): string[] {
  const system = SYSTEM.filter((path) => existsSync(path)).flatMap((path) =>
    lstatSync(path).isSymbolicLink() ? ['--symlink', readlinkSync(path), path] : ['--ro-bind', path, path],
  );
  const asNobody = ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups', '--inh-caps=-all'];
  return [
    ...['--die-with-parent', '--new-session', '--unshare-pid', '--unshare-ipc', '--unshare-uts'],
    ...(network ? [] : ['--unshare-net']),
    ...['--cap-drop', 'ALL', ...(capabilities ?? ['SETUID', 'SETGID']).flatMap((name) => ['--cap-add', `CAP_${name}`])],
    ...['--perms', '0755', '--dir', '/etc', ...system, '--proc', '/proc', '--remount-ro', '/proc'],
    ...['--bind', work, WORK, '--perms', '0755', '--dir', '/var', '--symlink', WORK, '/var/tmp', ...mounts],
    ...['--remount-ro', '/', '--chdir', WORK, '--', ...(capabilities ? [] : asNobody)],
  ];
}
