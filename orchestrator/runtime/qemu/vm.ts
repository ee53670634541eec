import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { killProcess } from '../../../core/processes.ts';
import { MIB } from '../../../core/units.ts';
import type { Extent } from '../../host/extents.ts';
import { describeShutdown } from '../failures.ts';
import { collectDevices } from '../microvm/vmm-files.ts';
import type { SavedMemory, Vm, VmSpec } from '../microvm/vmm.ts';
import { CONSOLE_BYTES, FILES } from './command.ts';
import { DiskTracker } from './disk-tracker.ts';
import { extentsOf, inspectMemory } from './memory.ts';
import { MemoryMirror } from './mirror.ts';
import type { Monitor } from './monitor.ts';

const WRITE_RETRY_MS = 250;
const MIRROR_FILE = 'memory.mirror';

export class QemuVm implements Vm {
  readonly pid: number;
  readonly ended: Promise<string>;
  readonly tracker: DiskTracker;
  readonly #spec: VmSpec;
  readonly #mirror: MemoryMirror;
  readonly #monitor: Monitor;
  #isThawed = false;

  constructor(spec: VmSpec, pid: number, monitor: Monitor) {
    this.pid = pid;
    this.#spec = spec;
    this.#monitor = monitor;
    this.tracker = new DiskTracker(spec, monitor);
    this.#mirror = new MemoryMirror(pid, join(spec.directory, MIRROR_FILE), spec.resources.memoryMiB * MIB);
    this.ended = new Promise((resolve) => {
      monitor.once('close', () => resolve('its VMM ended'));
      monitor.on('event', (name) => {
        if (name === 'SHUTDOWN') void this.#readConsole().then((text) => resolve(describeShutdown(text)));
        if (name === 'STOP' && this.#isThawed) this.#retryWrite().catch(() => {});
      });
    });
  }

  async freeze(): Promise<void> {
    this.#isThawed = false;
    await this.#monitor.execute('stop');
  }

  async thaw(): Promise<void> {
    this.#isThawed = true;
    await this.#monitor.execute('cont');
  }

  takeDiskChanges(): Promise<Extent[] | undefined> {
    return this.tracker.take();
  }

  precopy(): Promise<void> {
    return this.#mirror.precopy();
  }

  dropCopy(): Promise<void> {
    return this.#mirror.drop();
  }

  async capture(devices: string, { outlastsThaw }: { outlastsThaw: boolean }): Promise<SavedMemory> {
    // Despite its name, this is QEMU's one way to save devices without memory.
    await this.#monitor.execute('xen-save-devices-state', { filename: FILES.devicesOut, live: true });
    await collectDevices(this.#spec, devices);
    if (outlastsThaw) return this.#mirror.capture();
    await this.#mirror.drop();
    const { address, written } = await inspectMemory(this.pid, this.#spec.resources.memoryMiB * MIB);
    return { memory: `/proc/${this.pid}/mem`, memoryOffset: address, changed: extentsOf(written) };
  }

  async kill(): Promise<void> {
    await killProcess(this.pid, this.#spec.id);
    this.#monitor.close();
  }

  /** QEMU stops a guest whose write finds the host's disk full, since an I/O error would wreck its file system. */
  async #retryWrite(): Promise<void> {
    await sleep(WRITE_RETRY_MS, undefined, { ref: false });
    // This waits until the guest has stopped. A `cont` cancels a stop that is on its way, and the write is then never
    // retried.
    const { status } = await this.#monitor.execute<{ status: string }>('query-status');
    if (status === 'io-error' && this.#isThawed) await this.#monitor.execute('cont');
  }

  async #readConsole(): Promise<string> {
    const request = { device: 'console', size: CONSOLE_BYTES, format: 'base64' };
    const encoded = await this.#monitor.execute('ringbuf-read', request).catch(() => '');
    return Buffer.from(String(encoded), 'base64').toString().slice(-CONSOLE_BYTES);
  }
}
