import type { FileHandle } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { OutkeyError } from '../../../core/errors.ts';
import { killProcess } from '../../../core/processes.ts';
import { MIB } from '../../../core/units.ts';
import type { Extent } from '../../host/extents.ts';
import { dataExtents, withFile } from '../../host/sparse.ts';
import { fileInUse } from '../custody.ts';
import { describeShutdown } from '../failures.ts';
import { collectDevices } from '../microvm/vmm-files.ts';
import type { SavedMemory, Vm, VmSpec } from '../microvm/vmm.ts';
import type { FirecrackerApi } from './api.ts';
import type { Console } from './console.ts';
import { DiskStamp } from '../disk-stamp.ts';
import { FILES, FREEZE, SAVE, THAW } from './requests.ts';

/** A guest that writes every other page has a hundred thousand extents for each gigabyte. */
const EXTENTS_PER_TURN = 1000;

interface Links {
  api: FirecrackerApi;
  /** The VMM is no child of ours, but this idle connection to it closes when it ends. */
  lifeline: Socket;
  output: Console;
  stamp?: DiskStamp;
}

export class FirecrackerVm implements Vm {
  readonly pid: number;
  readonly ended: Promise<string>;
  readonly #spec: VmSpec;
  readonly #api: FirecrackerApi;
  readonly #lifeline: Socket;
  readonly #stamp: DiskStamp;

  constructor(spec: VmSpec, pid: number, { api, lifeline, output, stamp = new DiskStamp() }: Links) {
    this.pid = pid;
    this.#spec = spec;
    this.#api = api;
    this.#stamp = stamp;
    // A sound VMM never writes there.
    this.#lifeline = lifeline;
    this.#lifeline.once('data', () => this.#lifeline.destroy());
    this.ended = new Promise((resolve) => this.#lifeline.once('close', resolve)).then(() => {
      const text = output.close();
      return /panic|reboot:/.test(text) ? describeShutdown(text) : 'its VMM ended';
    });
  }

  freeze(): Promise<void> {
    return this.#api.send(...FREEZE);
  }

  thaw(): Promise<void> {
    return this.#api.send(...THAW);
  }

  async takeDiskChanges(): Promise<Extent[] | undefined> {
    const disk = fileInUse(this.#spec.disk, `/proc/${this.pid}/root/${FILES.disk}`);
    return (await this.#stamp.renew(disk)) ? [] : undefined;
  }

  async capture(devices: string): Promise<SavedMemory> {
    await this.#api.send(...SAVE);
    await collectDevices(this.#spec, devices);
    const memory = join(this.#spec.directory, FILES.memoryOut);
    return { memory, changed: await withFile(memory, 'r', (file) => this.#writtenParts(file)) };
  }

  async kill(): Promise<void> {
    await killProcess(this.pid, this.#spec.id);
    this.#lifeline.destroy();
  }

  async #writtenParts(file: FileHandle): Promise<Extent[]> {
    const memoryBytes = this.#spec.resources.memoryMiB * MIB;
    const extents: Extent[] = [];
    for (const extent of dataExtents(file)) {
      if (extent.end > memoryBytes) {
        throw new OutkeyError(
          'host_failure',
          'Firecracker saved more memory than its guest has.',
          'Remove the sandbox.',
        );
      }
      if (extents.push(extent) % EXTENTS_PER_TURN === 0) await setImmediate();
    }
    return extents;
  }
}
