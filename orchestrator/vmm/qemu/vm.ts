import { killProcess } from '../../host/processes.ts';
import type { Extent } from '../../host/sparse.ts';
import { collectDevices, describeShutdown, MIB } from '../shared.ts';
import type { Vm, VmSpec, VmState } from '../vmm.ts';
import { CONSOLE_BYTES, FILES } from './command.ts';
import { saveChangedPages } from './memory.ts';
import type { Monitor } from './monitor.ts';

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
        if (name === 'SHUTDOWN') void this.#readConsole().then((text) => resolve(describeShutdown(text)));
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
    await collectDevices(this.#spec, to.devices);
    return saveChangedPages(this.pid, this.#spec.shape.memoryMiB * MIB, to.memory);
  }

  async kill(): Promise<void> {
    await killProcess(this.pid, this.#spec.id);
    this.#monitor.close();
  }

  async #readConsole(): Promise<string> {
    const request = { device: 'console', size: CONSOLE_BYTES, format: 'base64' };
    const encoded = await this.#monitor.execute('ringbuf-read', request).catch(() => '');
    return Buffer.from(String(encoded), 'base64').toString().slice(-CONSOLE_BYTES);
  }
}
