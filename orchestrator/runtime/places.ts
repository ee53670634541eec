// What a machine has on the host under any runtime: a folder, a disk, a user, control groups, and a note for adoption.
import { randomInt } from 'node:crypto';
import { existsSync, statSync } from 'node:fs';
import { mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import type { Cgroups, Limits } from '../../core/cgroups.ts';
import { invalidConfig } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import { isRunning } from '../../core/processes.ts';
import { stepDone } from '../../core/step.ts';
import type { Drafts } from '../host/drafts.ts';
import { flush } from '../host/durable.ts';
import { cloneFile } from '../host/sparse.ts';
import { otherRuntime, type RuntimeKind, runtimeKindSchema } from '../snapshots/runtime-kind.ts';
import { Custody, DISK_FILE, type DiskAccess } from './custody.ts';
import type { Gone, Runtime } from './runtime.ts';

// A range that neither distributions nor systemd hand out. Drawing at random needs no agreement between data directories.
const FIRST_UID = 0x7000_0000;
const UID_COUNT = 0x0f00_0000;

/** What a later daemon needs in order to adopt a machine. */
const NOTE_FILE = 'machine.json';
const noteSchema = z.object({
  version: z.literal(1),
  vmm: z.string(),
  pid: z.int(),
  uid: z.int(),
  kind: runtimeKindSchema.optional(),
});
type Note = z.infer<typeof noteSchema>;

/** This file says that only the host's kernel has written the disk beside it. */
const MOUNTED_FILE = 'mounted-by-host';

export interface Occupant extends DiskAccess {
  name: string;
  /** Whether the host's kernel mounts the disk, and not the guest's. */
  mountsDisk: boolean;
}

export interface Place {
  id: string;
  /** The machine's VMM runs as this user. */
  uid: number;
  directory: string;
  disk: string;
  /** A launcher writes "0" to these files, to join the machine's control groups. */
  cgroups: readonly string[];
}

/** A machine's folder is made before anything else and removed last. */
export class Places {
  readonly #occupant: Occupant;
  readonly #cgroups: Cgroups;
  readonly #directory: string;
  readonly #drafts: Drafts;
  readonly #custody: Custody;

  constructor(occupant: Occupant, cgroups: Cgroups, directory: string, drafts: Drafts) {
    this.#occupant = occupant;
    this.#cgroups = cgroups;
    this.#directory = directory;
    this.#drafts = drafts;
    this.#custody = new Custody(occupant, cgroups, directory);
  }

  /** Gives a new machine its folder, as a draft. After a failure, the caller must `end` and `remove` it. */
  async reserve(): Promise<Place> {
    const place = this.#placeOf(newId('vm'), FIRST_UID + randomInt(UID_COUNT));
    this.#drafts.add(place.id);
    await mkdir(place.directory, { recursive: true, mode: 0o700 });
    return place;
  }

  /** With `consume`, the disk is moved and not copied. */
  async placeDisk({ id, directory, disk }: Place, from: string, consume = false): Promise<void> {
    await this.#custody.claim(id);
    if (this.#occupant.mountsDisk) await writeFile(join(directory, MOUNTED_FILE), '');
    await (consume ? rename(from, disk) : cloneFile(from, disk));
  }

  /** After a power cut the guest boots from its disk, so that must be whole even if the guest never synced. */
  async flush({ directory, disk }: Place): Promise<void> {
    await Promise.all([disk, directory, this.#directory].map(flush));
  }

  async limit({ id }: Place, limits: Limits): Promise<void> {
    await this.#cgroups.create(id, limits);
    stepDone('cgroup.create');
  }

  /** The machine's id must be among the arguments of the process `pid`. */
  async writeNote({ directory, uid }: Place, pid: number, kind: RuntimeKind): Promise<void> {
    await writeFile(join(directory, NOTE_FILE), JSON.stringify({ version: 1, vmm: kind.name, pid, uid, kind }));
  }

  /** Finds a machine that an earlier daemon left. `members` are the processes in its control groups. */
  async find(id: string): Promise<(Pick<Note, 'pid' | 'kind'> & { place: Place; members: number[] }) | Gone> {
    if (await this.isForeign(id)) return 'its VM belongs to another copy of this data directory';
    const members = await this.members(id);
    if (members.length === 0) return 'its VMM was found dead';
    const { pid, uid, kind } = await this.#readNote(id);
    await this.#custody.claim(id).catch(() => {});
    return { place: this.#placeOf(id, uid), pid, kind, members };
  }

  members(id: string): Promise<number[]> {
    return this.#cgroups.members(id);
  }

  /** Throws if one of these still runs under another runtime. This one could not adopt it, and would take it for dead. */
  async requireAdoptable(ids: Iterable<string>): Promise<void> {
    const { name } = this.#occupant;
    for (const id of ids) {
      const note = await this.#readNote(id).catch(() => undefined);
      if (!note || note.vmm === name || !isRunning(note.pid, id)) continue;
      throw invalidConfig(
        `Sandboxes of this data directory still run under ${note.vmm}, and the daemon would now use ${name}.`,
        `Write \`vmm: ${note.vmm}\` in config.yaml until they are paused or removed.`,
      );
    }
  }

  /** Whether its VM runs for another copy of this data directory. One whose own copy was deleted is taken back first. */
  async isForeign(id: string): Promise<boolean> {
    if (await this.#custody.isForeign(id)) await this.#custody.reclaim(id);
    return this.#custody.isForeign(id);
  }

  diskOf(id: string): string {
    return join(this.#directory, id, DISK_FILE);
  }

  leftDisk(id: string): ReturnType<Runtime['leftDisk']> {
    const path = this.diskOf(id);
    const bytes = statSync(path, { throwIfNoEntry: false })?.size;
    const { name, mountsDisk } = this.#occupant;
    if (bytes !== undefined && existsSync(join(this.#directory, id, MOUNTED_FILE)) !== mountsDisk)
      throw otherRuntime(`Machine ${id}`, name);
    return { path, bytes };
  }

  /** Ends every process of a machine that we have no hold on, unless they are another copy's of this data directory. */
  async kill(id: string): Promise<void> {
    if (!(await this.#custody.isForeign(id))) await this.end(id);
  }

  async discard(id: string): Promise<void> {
    if (await this.#custody.isForeign(id)) return this.#removeFolder(id);
    await this.end(id);
    await this.remove(id);
  }

  /** Ends every process of a machine that is known to be ours. */
  end(id: string): Promise<void> {
    return this.#cgroups.killAll(id);
  }

  /** Removes what is left after `end`. */
  async remove(id: string): Promise<void> {
    await this.#cgroups.remove(id);
    stepDone('cgroup.remove');
    await this.#removeFolder(id);
  }

  #placeOf(id: string, uid: number): Place {
    const directory = join(this.#directory, id);
    return { id, uid, directory, disk: this.diskOf(id), cgroups: this.#cgroups.procsFiles(id) };
  }

  async #readNote(id: string): Promise<Note> {
    return noteSchema.parse(JSON.parse(await readFile(join(this.#directory, id, NOTE_FILE), 'utf8')));
  }

  async #removeFolder(id: string): Promise<void> {
    await rm(join(this.#directory, id), { recursive: true, force: true });
    this.#drafts.remove(id);
  }
}
