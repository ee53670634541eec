import { mkdtemp, statfs, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf, messageOf, OutkeyError } from '../../../core/errors.ts';
import { isRunning, readArgv } from '../../../core/processes.ts';
import { runProgram } from '../../../core/program.ts';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { MIB } from '../../../core/units.ts';
import {
  cpuSecondsOfGroup,
  dirtyBytesOfGroup,
  ext4Errors,
  packetsFromGuest,
  sharedBytesOfGroup,
} from '../../host/counters.ts';
import type { Extent } from '../../host/extents.ts';
import { NetworkNamespace } from '../../host/namespace.ts';
import type { Capture, CapturedState } from '../../snapshots/files.ts';
import { fileInUse } from '../custody.ts';
import { DiskStamp } from '../disk-stamp.ts';
import { captureDisk, diskUsageBytes } from '../disk.ts';
import { Agent } from '../guest/agent.ts';
import { AgentUnreachable } from '../guest/call.ts';
import { describeShutdown } from '../failures.ts';
import type { Place, Places } from '../places.ts';
import type { CaptureOrder, Instance, Resources } from '../runtime.ts';
import { FLAGS, INSIDE, maxFileBytes } from './bundle.ts';
import { type Origin, packCheckpoint } from './checkpoint.ts';
import { resetCutConnections } from './connections.ts';
import { Control } from './control.ts';
import { requireRoomForDeletedFiles } from './deleted-files.ts';
import { type Processes, readLastWords } from './launcher.ts';
import { limitsFor } from './limits.ts';

const HEALTH_CHECK_MS = 2000;
/** With less free space on the host than this, a write to the disk may have failed. */
const RISKY_BYTES = 64 * MIB;
const CHECKPOINT_DEADLINE_MS = scaledTimeout(900_000);
const MAX_OPENING_CHARACTERS = 65_536;
const MAX_REASON_CHARACTERS = 500;
const LAST_WORDS_LOOKS = 50;
const LOOK_MS = 10;
const RESET_RETRY_MS = 1000;
const DISK_FAILED = 'the host could not write to its disk, so its last few seconds of writes may be lost';
const MAKE_ROOM = "Check the host's free space, and the kernel's log.";

export interface Guest extends Processes, Origin {
  gofer: number;
  /** This is the disk's loop device, and the errors that the disk had had when it was mounted. */
  device: string;
  diskErrors: number;
}

/** Gives the host's way to a path in the mount namespace of one of a machine's processes. */
export function through(pid: number, path: string): string {
  return `/proc/${pid}/root${path}`;
}

/** After this the disk's file is whole, with a journal that the next mount replays. */
export async function writeOut(keeper: number): Promise<void> {
  await runProgram('sync', ['--file-system', through(keeper, INSIDE.disk)], { env: { LC_ALL: 'C' }, fix: MAKE_ROOM });
}

/** The link and its addresses go with the kernel, a moment before its end is known. */
function blameEndedKernel(error: unknown): never {
  const isLinkGone = codeOf(error) === 'ENETUNREACH' || codeOf(error) === 'EADDRNOTAVAIL';
  throw isLinkGone ? new AgentUnreachable('its kernel has ended') : error;
}

/** One kernel of gVisor's, with its gofer, its namespaces and its folder. */
export class GVisorInstance implements Instance {
  readonly id: string;
  readonly resources: Resources;
  readonly ended: Promise<string>;
  readonly place: Place;
  readonly guest: Guest;
  readonly #places: Places;
  readonly #namespace: NetworkNamespace;
  readonly #control: Control;
  readonly #stamp = new DiskStamp();
  #hasCutConnections: boolean;
  #hasDiskFailed = false;
  #mayHaveFailed = false;

  private constructor(places: Places, place: Place, resources: Resources, guest: Guest, control: Control) {
    this.id = place.id;
    this.resources = resources;
    this.place = place;
    this.guest = guest;
    this.#places = places;
    this.#control = control;
    this.#namespace = NetworkNamespace.of(guest.keeper);
    this.#hasCutConnections = guest.life > 0;
    const watch = setInterval(() => void this.#probeDisk().then(() => this.#checkHealth()), HEALTH_CHECK_MS).unref();
    this.ended = control.closed.finally(() => clearInterval(watch)).then(() => this.#describeEnd());
  }

  static async attach(places: Places, place: Place, resources: Resources, guest: Guest): Promise<GVisorInstance> {
    const state = through(guest.keeper, INSIDE.state);
    const control = await Control.open(join(state, `runsc-${place.id}.sock`), join(state, 'frozen'));
    try {
      return new GVisorInstance(places, place, resources, guest, control);
    } catch (error) {
      control.close();
      throw error;
    }
  }

  dialAgent(): Duplex {
    try {
      return this.#namespace.dialAgent();
    } catch (error) {
      return blameEndedKernel(error);
    }
  }

  openBrokerSockets(): ReturnType<Instance['openBrokerSockets']> {
    return this.#namespace.openBrokerSockets().catch(blameEndedKernel);
  }

  freeze(): Promise<void> {
    return this.#control.freeze();
  }

  /** Nobody has watched the host's free space since the last daemon ended. */
  markDiskUnwatched(): this {
    this.#mayHaveFailed = true;
    return this;
  }

  async thaw(): Promise<void> {
    if (this.#mayHaveFailed) await this.#probeDisk().then(() => this.#checkHealth());
    await this.#control.thaw();
    // Nothing waits for this, since a hostile agent may never answer.
    if (this.#hasCutConnections) void this.#resetConnections();
    this.#hasCutConnections = false;
  }

  async capture(folder: string, order: CaptureOrder): Promise<Capture> {
    let running: CapturedState | undefined;
    const freeze = async (): Promise<void> => {
      await order.freeze();
      // This comes before the last look at the disk, since it writes back what the kernel has cached.
      running = await this.#checkpoint(await mkdtemp(join(folder, 'checkpoint-')));
    };
    const source = { path: this.#disk, takeChanges: () => this.#takeDiskChanges() };
    return { ...(await captureDisk(source, folder, { ...order, freeze })), running };
  }

  /** Nothing is kept between captures. */
  async dropCaptureCache(): Promise<void> {}

  packetsSent(): number {
    return packetsFromGuest(this.guest.keeper);
  }

  /** Each of the guest's processes runs in one of the host's, beside the kernel. */
  cpuSeconds(): number {
    return cpuSecondsOfGroup(this.place.cgroups);
  }

  unwrittenBytes(): number {
    return dirtyBytesOfGroup(this.place.cgroups);
  }

  diskUsageBytes(): number {
    return diskUsageBytes(this.#disk);
  }

  async kill(): Promise<void> {
    this.#control.close();
    await this.#places.end(this.id);
    this.#namespace.close();
  }

  cleanUp(): Promise<void> {
    return this.#places.remove(this.id);
  }

  /** This uses the guest's own runsc, whatever has become of the cache. */
  async #checkpoint(folder: string): Promise<CapturedState> {
    const { keeper, kernel, build, life } = this.guest;
    const freeBytes = limitsFor(this.resources).memoryBytes - sharedBytesOfGroup(this.place.cgroups);
    await requireRoomForDeletedFiles(kernel, through(keeper, INSIDE.disk), freeBytes);
    const command = [...FLAGS, 'checkpoint', '--leave-running', '--compression=none', '--exclude-committed-zero-pages'];
    const where = [`--image-path=${through(process.pid, folder)}`, this.id];
    // The cause comes first, before a stack trace that may be long.
    let opening = '';
    await runProgram('nsenter', [`--target=${keeper}`, '--mount', INSIDE.runsc, ...command, ...where], {
      signal: AbortSignal.timeout(CHECKPOINT_DEADLINE_MS),
      onLine: (line) => (opening = `${opening}${line}\n`.slice(0, MAX_OPENING_CHARACTERS)),
    }).catch((cause: unknown) => {
      // Callers know a full disk by this code.
      if (/no space left on device|disk quota exceeded|short write/.test(opening))
        throw Object.assign(new Error("The disk is full, so gVisor's checkpoint failed.", { cause }), {
          code: 'ENOSPC',
        });
      const reason = opening.split('\n', 1).join().slice(0, MAX_REASON_CHARACTERS) || messageOf(cause);
      throw new OutkeyError('host_failure', `gVisor's checkpoint failed: ${reason}`, 'Run `outkey doctor`.', { cause });
    });
    return packCheckpoint(folder, { build, life }, maxFileBytes(this.resources));
  }

  async #takeDiskChanges(): Promise<Extent[] | undefined> {
    try {
      await writeOut(this.guest.keeper);
      if (this.#hasNewDiskErrors) throw new OutkeyError('host_failure', `The VM stopped: ${DISK_FAILED}.`, MAKE_ROOM);
    } catch (error) {
      this.#hasDiskFailed ||= this.#hasNewDiskErrors || /error syncing/.test(messageOf(error));
      this.#checkHealth();
      throw error;
    }
    return (await this.#stamp.renew(this.#disk)) ? [] : undefined;
  }

  /** A guest that is frozen or busy is asked again. One that has ended cannot be dialled, which ends the attempts. */
  async #resetConnections(): Promise<void> {
    const agent = new Agent(() => this.dialAgent());
    for (; ; await sleep(RESET_RETRY_MS, undefined, { ref: false })) {
      try {
        return await resetCutConnections(agent, this.#namespace);
      } catch (error) {
        if (!(error instanceof AgentUnreachable) && (error as Error).name !== 'TimeoutError') return;
      }
    }
  }

  /** gVisor notices neither the end of its gofer nor a disk that has failed. Ending the guest lets it boot again. */
  #checkHealth(): void {
    this.#hasDiskFailed ||= this.#hasNewDiskErrors;
    if (this.#hasDiskFailed || !isRunning(this.guest.gofer, this.id)) this.#control.close();
  }

  /** ext4 reports a journal that has failed only at the next write, so one is made here once the host has room again. */
  async #probeDisk(): Promise<void> {
    const space = await statfs(this.place.directory).catch(() => undefined);
    if (space && space.bavail * space.bsize < RISKY_BYTES) this.#mayHaveFailed = true;
    else if (this.#mayHaveFailed) {
      this.#mayHaveFailed = false;
      await utimes(through(this.guest.keeper, INSIDE.disk), new Date(), new Date()).catch((error: unknown) => {
        this.#hasDiskFailed ||= codeOf(error) === 'EROFS' || codeOf(error) === 'EIO';
      });
    }
  }

  get #hasNewDiskErrors(): boolean {
    const { keeper, device, diskErrors } = this.guest;
    // Once the keeper has gone, the device may be another guest's.
    return ext4Errors(device) > diskErrors && readArgv(keeper).length > 0;
  }

  async #describeEnd(): Promise<string> {
    if (this.#hasDiskFailed) return DISK_FAILED;
    for (let look = 0; look < LAST_WORDS_LOOKS && readArgv(this.guest.keeper).length > 0; look++) await sleep(LOOK_MS);
    const words = await readLastWords(this.place);
    return words.includes('outkey-agent') ? describeShutdown(words) : 'its VMM ended';
  }

  /** This leads to the guest's disk even if its file in the data directory has been moved or replaced. */
  get #disk(): string {
    return fileInUse(this.place.disk, through(this.guest.keeper, INSIDE.rawDisk));
  }
}
