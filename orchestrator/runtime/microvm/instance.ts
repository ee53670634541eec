import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { type Extent, union } from '../../host/extents.ts';
import { LINK } from '../../host/link.ts';
import { cloneFile, copyWithin, createSparseFile } from '../../host/sparse.ts';
import type { Capture, CapturedState } from '../../snapshots/files.ts';
import type { RuntimeKind } from '../../snapshots/runtime-kind.ts';
import type { CaptureOrder, Instance, Resources } from '../runtime.ts';
import { fileInUse } from './custody.ts';
import type { OpenFiles, Vm, VmSpec } from './vmm.ts';

/** This is a link to the memory file that a guest was restored from, which a snapshot of it must read. */
export const BASE_MEMORY = 'base-memory';

const BLOCK_BYTES = 512;
const [USER_TIME, SYSTEM_TIME] = [11, 12];
const TICKS_PER_SECOND = 100;

/** What a microVM needs of the host that it runs on. */
interface Host {
  /** The guest was started under this. */
  kind: RuntimeKind;
  openFiles: OpenFiles;
  /** Ends every process in its control groups. */
  killAll(): Promise<void>;
  cleanUp(): Promise<void>;
}

/** One VMM process, with its network namespace and its folder. */
export class MicroVm implements Instance {
  readonly spec: VmSpec;
  readonly vm: Vm;
  readonly id: string;
  readonly resources: Resources;
  readonly ended: Promise<string>;
  readonly #host: Host;

  constructor(spec: VmSpec, vm: Vm, host: Host) {
    this.spec = spec;
    this.vm = vm;
    this.id = spec.id;
    this.resources = spec.resources;
    this.ended = vm.ended;
    this.#host = host;
  }

  dialAgent(): Duplex {
    return this.spec.namespace.dialAgent();
  }

  openBrokerSockets(): ReturnType<Instance['openBrokerSockets']> {
    return this.spec.namespace.openBrokerSockets();
  }

  freeze(): Promise<void> {
    return this.vm.freeze();
  }

  thaw(): Promise<void> {
    return this.vm.thaw();
  }

  async capture(folder: string, order: CaptureOrder): Promise<Capture> {
    if (order.outlastsThaw) return this.#captureLive(folder, order);
    await order.freeze();
    return {
      disk: this.#disk,
      diskSinceParent: await this.#diskChanges(order),
      running: await this.#save(folder, order),
    };
  }

  async dropCaptureCache(): Promise<void> {
    await this.vm.dropCopy?.();
  }

  /** Gives 0 once the VMM has ended. */
  packetsSent(): number {
    try {
      const counters = readFileSync(`/proc/${this.vm.pid}/net/dev`, 'utf8');
      return Number(counters.match(new RegExp(`${LINK.tap}: *\\d+ +(\\d+)`))?.[1] ?? 0);
    } catch {
      return 0;
    }
  }

  /** A VMM's time includes its guest's. */
  cpuSeconds(): number {
    try {
      // The fields are counted from the end of the program's name, which may hold spaces.
      const fields = readFileSync(`/proc/${this.vm.pid}/stat`, 'utf8')
        .replace(/^.*\) /s, '')
        .split(' ');
      return (Number(fields[USER_TIME]) + Number(fields[SYSTEM_TIME])) / TICKS_PER_SECOND;
    } catch {
      return 0;
    }
  }

  diskUsageBytes(): number {
    return BLOCK_BYTES * (statSync(this.#disk, { throwIfNoEntry: false })?.blocks ?? 0);
  }

  async kill(): Promise<void> {
    await this.vm.kill();
    // A VMM that was broken into can hide its name and fork, but it cannot leave its control groups.
    await this.#host.killAll();
    this.spec.namespace.close();
  }

  cleanUp(): Promise<void> {
    return this.#host.cleanUp();
  }

  /** Copies while the guest runs, and again, once it is frozen, what it has changed meanwhile. */
  async #captureLive(folder: string, order: CaptureOrder): Promise<Capture> {
    const disk = join(folder, 'disk');
    const copy = (changes: Extent[] | undefined): Promise<void> =>
      changes ? copyWithin(this.#disk, disk, changes) : cloneFile(this.#disk, disk);

    await createSparseFile(disk, statSync(this.#disk).size);
    const early = await this.#diskChanges(order);
    await copy(early);
    await this.vm.precopy?.();
    await order.freeze();
    const late = await this.vm.takeDiskChanges();
    await copy(late);
    return { disk, diskSinceParent: early && late && union(early, late), running: await this.#save(folder, order) };
  }

  async #diskChanges({ isIncremental }: CaptureOrder): Promise<Extent[] | undefined> {
    const changes = await this.vm.takeDiskChanges();
    return isIncremental ? changes : undefined;
  }

  async #save(folder: string, { outlastsThaw, isIncremental }: CaptureOrder): Promise<CapturedState> {
    const devices = join(folder, 'devices');
    const base = fileInUse(join(this.spec.directory, BASE_MEMORY), this.#host.openFiles.memory);
    const baseMemory = statSync(base, { throwIfNoEntry: false })?.blocks ? base : undefined;
    const { recent, ...saved } = await this.vm.capture(devices, { outlastsThaw });
    return { ...saved, devices, baseMemory, savedBy: this.#host.kind, sinceParent: isIncremental ? recent : undefined };
  }

  /** This leads to the guest's disk even if its file in the data directory has been moved or replaced. */
  get #disk(): string {
    return fileInUse(this.spec.disk, this.#host.openFiles.disk);
  }
}
