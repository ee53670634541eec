import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { chmod, chown, link, mkdir, readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { patience } from '../../../core/patience.ts';
import { spawnDetached } from '../../host/jail.ts';
import { MIB } from '../shared.ts';
import type { VmSpec } from '../vmm.ts';
import { API_SOCKET } from './api.ts';
import type { Binaries } from './binaries.ts';

const POLL_MS = 2;
const START_DEADLINE_MS = patience(30_000);
const KEPT_OUTPUT_CHARACTERS = 8192;
/** A guest can write to its console without end. Past this we stop reading, and Firecracker drops the rest. */
const MAX_OUTPUT_CHARACTERS = 4 * MIB;
/** The jailer gives these to the VMM's user. */
const JAIL_FOLDERS = ['.', 'dev', 'dev/net', 'run'];

/** A Firecracker process in its jail, with nothing configured yet. */
export class Jail {
  /** The end of its log and its guest's console. */
  output = '';
  /** Resolves when nothing in the jail is left to write output. */
  readonly silent: Promise<unknown>;
  readonly #spec: VmSpec;
  readonly #root: string;
  readonly #pidFile: string;
  #over = false;

  private constructor(spec: VmSpec, root: string, pidFile: string, child: ChildProcess) {
    this.#spec = spec;
    this.#root = root;
    this.#pidFile = pidFile;
    this.silent = once(child, 'close')
      .catch((error: Error) => (this.output = error.message))
      .finally(() => (this.#over = true));
    let total = 0;
    for (const stream of [child.stdout, child.stderr]) {
      stream?.setEncoding('utf8').on('data', (text: string) => {
        this.output = (this.output + text).slice(-KEPT_OUTPUT_CHARACTERS);
        if ((total += text.length) > MAX_OUTPUT_CHARACTERS) stream.destroy();
      });
    }
  }

  /** `files` go by their names inside. They are hard links, so we never open a path that the VMM could have changed. */
  static async start({ firecracker, jailer }: Binaries, spec: VmSpec, files: Record<string, string>): Promise<Jail> {
    const root = join(spec.directory, basename(firecracker), spec.id, 'root');
    await mkdir(root, { recursive: true });
    for (const [name, path] of Object.entries(files)) await link(path, join(root, name));
    const { diskMiB, memoryMiB } = spec.shape;
    const command = [
      // The jailer leaves these two shared with the host.
      ...['unshare', '--ipc', '--uts'],
      ...[jailer, '--id', spec.id, '--exec-file', firecracker, '--uid', `${spec.uid}`, '--gid', `${spec.uid}`],
      ...[
        '--chroot-base-dir',
        spec.directory,
        '--new-pid-ns',
        '--resource-limit',
        `fsize=${Math.max(diskMiB, memoryMiB) * MIB}`,
      ],
      ...['--', '--api-sock', `/${API_SOCKET}`, '--level', 'Error'],
    ];
    // It starts inside the sandbox's namespace and control groups, so the jailer needs to be told of neither.
    const child = spawnDetached(spec, command, ['ignore', 'pipe', 'pipe']);
    return new Jail(spec, root, join(root, `${basename(firecracker)}.pid`), child);
  }

  /** Waits for the API's socket, then leaves the VMM no folder to write. Returns the process id. */
  async seal(): Promise<number> {
    const socket = join(this.#root, API_SOCKET);
    const readPid = async (): Promise<number> => Number(await readFile(this.#pidFile, 'utf8').catch(() => ''));
    for (
      const deadline = Date.now() + START_DEADLINE_MS;
      !(existsSync(socket) && (await readPid()));
      await sleep(POLL_MS)
    ) {
      if (this.#over || Date.now() > deadline) throw new Error('it never opened its socket');
    }
    await link(socket, join(this.#spec.directory, API_SOCKET));
    for (const folder of JAIL_FOLDERS) {
      await chown(join(this.#root, folder), 0, 0);
      await chmod(join(this.#root, folder), 0o755);
    }
    return readPid();
  }
}
