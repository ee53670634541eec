import { existsSync } from 'node:fs';
import { readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import type { Cgroups } from '../../../core/cgroups.ts';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { readArgv } from '../../../core/processes.ts';
import { runProgram } from '../../../core/program.ts';
import { awaitedLater } from '../../../core/promises.ts';
import { stepDone } from '../../../core/step.ts';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { ext4Errors } from '../../host/counters.ts';
import type { Drafts } from '../../host/drafts.ts';
import type { RunningState } from '../../snapshots/files.ts';
import type { RuntimeKind } from '../../snapshots/runtime-kind.ts';
import { failedToStart } from '../failures.ts';
import { type Place, Places } from '../places.ts';
import type { Gone, Resources } from '../runtime.ts';
import { type Runsc, runscOf } from './binary.ts';
import { INSIDE } from './bundle.ts';
import { type Origin, unpackCheckpoint } from './checkpoint.ts';
import { GVisorInstance, through, writeOut } from './instance.ts';
import { type Processes, startRunsc } from './launcher.ts';
import { limitsFor } from './limits.ts';

const UNMOUNT_POLL_MS = 10;
const UNMOUNT_DEADLINE_MS = scaledTimeout(300_000);

/** What a later daemon needs in order to adopt a guest, beside the machine's own note. */
const GUEST_FILE = 'guest.json';
const guestSchema = z.object({
  version: z.literal(1),
  ...{ keeper: z.int(), kernel: z.int(), gofer: z.int() },
  ...{ build: z.string(), life: z.int(), device: z.string(), diskErrors: z.int() },
});

export interface GuestSource {
  resources: Resources;
  agent: string;
  root: string;
  disk: string;
  /** Moves the disk instead of copying it. */
  consume?: boolean;
  /** Without one, the guest boots. With one, it is restored and left frozen. */
  state?: RunningState | undefined;
}

/** Makes and finds this data directory's guests under gVisor. */
export class GVisorMachines extends Places {
  readonly #cache: string;

  constructor(cache: string, cgroups: Cgroups, directory: string, drafts: Drafts) {
    const openDisk = (pid: number): string => through(pid, INSIDE.rawDisk);
    super({ name: 'gvisor', openDisk, writeOut, mountsDisk: true }, cgroups, directory, drafts);
    this.#cache = cache;
  }

  /** A guest boots under `runsc`, and is restored under the one that saved it. */
  async launch(source: GuestSource, runsc: Runsc, kind: RuntimeKind): Promise<GVisorInstance> {
    const place = await this.reserve();
    const checkpoint = join(place.directory, 'checkpoint');
    const disk = this.placeDisk(place, source.disk, source.consume);
    const flushed = awaitedLater(disk.then(() => this.flush(place)));
    const saved = source.state && unpackCheckpoint(source.state, checkpoint);
    const steps = [saved, disk, this.limit(place, limitsFor(source.resources))] as const;
    let instance: GVisorInstance | undefined;
    try {
      const [before] = await Promise.all(steps);
      const origin = before ? { ...before, life: before.life + 1 } : { build: runsc.build, life: 0 };
      const processes = await startRunsc(place, {
        ...source,
        runsc: this.#requireBuild(origin.build),
        life: origin.life,
        checkpoint: before && checkpoint,
      });
      instance = await this.#attach(place, source.resources, { ...processes, ...origin }).catch((cause: unknown) => {
        throw failedToStart('gVisor', `it ended at once (${messageOf(cause)})`, cause);
      });
      const { guest } = instance;
      if (before) await instance.freeze();
      stepDone('machine.start');
      await writeFile(join(place.directory, GUEST_FILE), JSON.stringify({ version: 1, ...guest }));
      await Promise.all([this.writeNote(place, guest.kernel, kind), rm(checkpoint, { recursive: true, force: true })]);
      await flushed;
      return instance;
    } catch (error) {
      await Promise.allSettled([...steps, flushed]);
      await (instance ? instance.kill() : this.end(place.id));
      await this.remove(place.id);
      throw error;
    }
  }

  /** Takes over a guest that an earlier daemon left. If it throws, the guest may be sound, and it can be tried again. */
  async adopt(id: string, resources: () => Promise<Resources>): Promise<GVisorInstance | Gone> {
    const found = await this.find(id);
    if (typeof found === 'string') return found;
    const { place, members } = found;
    const guest = guestSchema.parse(JSON.parse(await readFile(join(place.directory, GUEST_FILE), 'utf8')));
    if (![guest.keeper, guest.kernel, guest.gofer].every((pid) => members.includes(pid)))
      return 'its VMM was found dead';
    return (await GVisorInstance.attach(this, place, await resources(), guest)).markDiskUnwatched();
  }

  /** The host's kernel goes on writing to the disk until it has unmounted it, a little after the last process has gone. */
  override async end(id: string): Promise<void> {
    await super.end(id);
    const [disk, deadline] = [this.diskOf(id), Date.now() + UNMOUNT_DEADLINE_MS];
    while ((await runProgram('losetup', ['--associated', disk])).length > 0) {
      if (Date.now() > deadline)
        throw new OutkeyError(
          'host_failure',
          `${disk} is still in use.`,
          'See what holds it with `losetup` and `lsns`.',
        );
      await sleep(UNMOUNT_POLL_MS);
    }
  }

  #requireBuild(build: string): string {
    const { path } = runscOf(this.#cache, build);
    if (existsSync(path)) return path;
    const fix = 'Run `outkey setup`, with OUTKEY_RUNSC as it was when the guest was made.';
    throw new OutkeyError('host_failure', `The guest needs the runsc that was at ${path}.`, fix);
  }

  async #attach(place: Place, resources: Resources, started: Processes & Origin): Promise<GVisorInstance> {
    const gofer = (await this.members(place.id)).find((pid) => readArgv(pid)[0] === 'runsc-gofer');
    const mounts = await readFile(`/proc/${started.keeper}/mounts`, 'utf8');
    const device = mounts.match(new RegExp(`^/dev/(\\S+) ${INSIDE.disk} `, 'm'))?.[1];
    if (!gofer || !device) throw new Error('its gofer or its disk is gone');
    return GVisorInstance.attach(this, place, resources, { ...started, gofer, device, diskErrors: ext4Errors(device) });
  }
}
