// Finds out which data directory a machine's processes belong to. Control groups have host-wide names, so a copy of a
// data directory names the original's too.
import { statSync, type BigIntStats } from 'node:fs';
import { readFile, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import type { Cgroups } from '../../core/cgroups.ts';
import { signalIfAlive } from '../../core/processes.ts';
import { flush } from '../host/durable.ts';
import { cloneFile } from '../host/sparse.ts';

export const DISK_FILE = 'disk';

/** A rename keeps a folder's inode, and no copy has it. */
const NOTE_FILE = 'folder.json';
const noteSchema = z.object({ version: z.literal(1), inode: z.string() });

/** How the host reaches a disk through a machine's processes. */
export interface DiskAccess {
  /** Gives a path to the disk that a process has open. For a machine's other processes, it leads to nothing. */
  openDisk: (pid: number) => string;
  /** Where the host's kernel mounts the disk, this makes it write what it has cached into the disk's file. */
  writeOut?: (pid: number) => Promise<void>;
}

export class Custody {
  readonly #access: DiskAccess;
  readonly #cgroups: Cgroups;
  readonly #directory: string;

  constructor(access: DiskAccess, cgroups: Cgroups, directory: string) {
    this.#access = access;
    this.#cgroups = cgroups;
    this.#directory = directory;
  }

  /** Notes that the machine's processes belong to this very folder. */
  async claim(id: string): Promise<void> {
    const folder = join(this.#directory, id);
    await writeFile(join(folder, NOTE_FILE), JSON.stringify({ version: 1, inode: inodeAt(folder) }));
  }

  /** Whether the machine has processes that run for another folder, which this daemon must leave alone. */
  async isForeign(id: string): Promise<boolean> {
    const folder = join(this.#directory, id);
    const claimed = await readFile(join(folder, NOTE_FILE), 'utf8')
      .then((text) => noteSchema.parse(JSON.parse(text)).inode)
      .catch(() => undefined);
    if (claimed !== undefined && claimed === inodeAt(folder)) return false;
    const disks = await this.#openDisks(id);
    if (claimed !== undefined) return disks.length > 0;
    // Without a note, only the disk that the VMM has open tells.
    const own = inodeAt(join(folder, DISK_FILE));
    return disks.length > 0 && !disks.some((disk) => own !== undefined && inodeAt(disk) === own);
  }

  /**
   * A move between file systems is a copy and a delete, after which the VMM writes to a disk that has no name. This
   * ends such a VMM, and takes its disk in place of the older copy.
   */
  async reclaim(id: string): Promise<void> {
    const { openDisk, writeOut } = this.#access;
    const pids = await this.#cgroups.members(id);
    const holder = pids.find((pid) => statOf(openDisk(pid))?.nlink === 0n);
    if (holder === undefined) return;
    const disk = join(this.#directory, id, DISK_FILE);
    // The VMM is all that keeps that disk, so it is only stopped until the copy is safe.
    for (const pid of pids) signalIfAlive(pid, 'SIGSTOP');
    try {
      await writeOut?.(holder);
      await cloneFile(openDisk(holder), `${disk}.newer`);
      await flush(`${disk}.newer`);
      await rename(`${disk}.newer`, disk);
      await flush(join(this.#directory, id));
    } catch (error) {
      for (const pid of pids) signalIfAlive(pid, 'SIGCONT');
      throw error;
    }
    await this.#cgroups.killAll(id);
  }

  /** Gives a path for each of the machine's processes. Only the VMM's leads to a disk. */
  async #openDisks(id: string): Promise<string[]> {
    return (await this.#cgroups.members(id)).map((pid) => this.#access.openDisk(pid));
  }
}

/** Gives `own` while that is the file that the VMM has open. Otherwise it gives a path through the VMM's descriptor. */
export function fileInUse(own: string, opened: string): string {
  const inode = inodeAt(opened);
  return inode === undefined || inode === inodeAt(own) ? own : opened;
}

function inodeAt(path: string): string | undefined {
  const found = statOf(path);
  return found && `${found.dev}:${found.ino}`;
}

function statOf(path: string): BigIntStats | undefined {
  return statSync(path, { bigint: true, throwIfNoEntry: false });
}
