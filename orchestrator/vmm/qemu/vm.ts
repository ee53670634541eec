import { copyFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { OutkeyError } from '../../../core/errors.ts';
import { killProcess } from '../../host/processes.ts';
import type { Extent } from '../../host/sparse.ts';
import type { Vm, VmSpec, VmState } from '../vmm.ts';
import { CONSOLE_BYTES, FILES } from './command.ts';
import { saveChangedPages } from './memory.ts';
import type { Monitor } from './monitor.ts';

const MIB = 1024 * 1024;
const MAX_DEVICE_BYTES = 16 * MIB;
const LAST_WORDS_LINES = 3;

/** The one file, besides its disk, that QEMU may write. */
export function devicesOutOf(spec: VmSpec): string {
  return join(spec.directory, 'devices.out');
}

export class QemuVm implements Vm {
  readonly pid: number;
  readonly ended: Promise<string>;
  readonly #spec: VmSpec;
  readonly #monitor: Monitor;

  constructor(spec: VmSpec, pid: number, monitor: Monitor) {
    this.pid = pid;
    this.#spec = spec;
    this.#monitor = monitor;
    this.ended = new Promise((resolve) => {
      monitor.once('close', () => resolve('its VMM ended'));
      monitor.on('event', (name) => {
        if (name === 'SHUTDOWN') void this.#lastWords().then((words) => resolve(`the guest shut down${words}`));
      });
    });
  }

  async freeze(): Promise<void> {
    await this.#monitor.execute('stop');
  }

  async thaw(): Promise<void> {
    await this.#monitor.execute('cont');
  }

  async capture(to: VmState): Promise<Extent[]> {
    // Despite its name, this is QEMU's one way to save devices without memory.
    await this.#monitor.execute('xen-save-devices-state', { filename: FILES.devicesOut, live: true });
    const devices = devicesOutOf(this.#spec);
    if ((await stat(devices)).size > MAX_DEVICE_BYTES) {
      throw new OutkeyError('host_failure', 'QEMU saved an impossibly large state.', 'Remove the sandbox.');
    }
    await copyFile(devices, to.devices);
    return saveChangedPages(this.pid, this.#spec.shape.memoryMiB * MIB, to.memory);
  }

  async kill(): Promise<void> {
    await killProcess(this.pid, this.#spec.id);
    this.#monitor.close();
  }

  async #lastWords(): Promise<string> {
    const request = { device: 'console', size: CONSOLE_BYTES, format: 'base64' };
    const encoded = await this.#monitor.execute('ringbuf-read', request).catch(() => '');
    const lines = Buffer.from(String(encoded), 'base64').toString().slice(-CONSOLE_BYTES).split(/\r?\n/);
    const telling = lines.filter((line) => /outkey-agent|panic|reboot:/.test(line)).slice(0, LAST_WORDS_LINES);
    return telling.length > 0 ? ` (${telling.join('; ')})` : '';
  }
}
