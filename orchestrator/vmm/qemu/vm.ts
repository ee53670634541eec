import { copyFile } from 'node:fs/promises';
import { killProcess } from '../../host/processes.ts';
import type { Vm, VmSpec, VmState } from '../vmm.ts';
import { CONSOLE_BYTES, FILES } from './command.ts';
import { saveChangedPages } from './memory.ts';
import type { Monitor } from './monitor.ts';

const MIB = 1024 * 1024;
const LAST_WORDS_LINES = 3;

export class QemuVm implements Vm {
  readonly pid: number;
  readonly ended: Promise<string>;
  readonly #spec: VmSpec;
  readonly #monitor: Monitor;
  readonly #devicesOut: string;

  constructor(spec: VmSpec, pid: number, monitor: Monitor, devicesOut: string) {
    this.pid = pid;
    this.#spec = spec;
    this.#monitor = monitor;
    this.#devicesOut = devicesOut;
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

  async capture(to: VmState): Promise<void> {
    // Despite its name, this is QEMU's one way to save devices without memory.
    await this.#monitor.execute('xen-save-devices-state', { filename: FILES.devicesOut, live: true });
    await copyFile(this.#devicesOut, to.devices);
    await saveChangedPages(this.pid, this.#spec.shape.memoryMiB * MIB, to.memory);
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
