import { statSync } from 'node:fs';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { cpuSecondsOf, packetsFromGuest } from '../../host/counters.ts';
import type { Capture, CapturedState } from '../../snapshots/files.ts';
import type { RuntimeKind } from '../../snapshots/runtime-kind.ts';
import type { CaptureOrder, Instance, Resources } from '../runtime.ts';
import { fileInUse } from '../custody.ts';
import { captureDisk, diskUsageBytes } from '../disk.ts';
import type { OpenFiles, Vm, VmSpec } from './vmm.ts';

/** This is a link to the memory file that a guest was restored from, which a snapshot of it must read. */
export const BASE_MEMORY = 'base-memory';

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
    const freeze = async (): Promise<void> => {
      if (order.outlastsThaw) await this.vm.precopy?.();
      await order.freeze();
    };
    const source = { path: this.#disk, takeChanges: () => this.vm.takeDiskChanges() };
    return { ...(await captureDisk(source, folder, { ...order, freeze })), running: await this.#save(folder, order) };
  }

  async dropCaptureCache(): Promise<void> {
    await this.vm.dropCopy?.();
  }

  packetsSent(): number {
    return packetsFromGuest(this.vm.pid);
  }

  /** A VMM's time includes its guest's. */
  cpuSeconds(): number {
    return cpuSecondsOf(this.vm.pid);
  }

  diskUsageBytes(): number {
    return diskUsageBytes(this.#disk);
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
