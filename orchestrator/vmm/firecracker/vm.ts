import { link } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { patience } from '../../../core/patience.ts';
import { killProcess } from '../../host/processes.ts';
import { dataExtents, withFile, type Extent } from '../../host/sparse.ts';
import { collectDevices, describeShutdown } from '../shared.ts';
import type { Vm, VmSpec, VmState } from '../vmm.ts';
import type { FirecrackerApi } from './api.ts';
import type { Jail } from './jailer.ts';
import { FILES, FREEZE, SAVE, THAW } from './requests.ts';

const LAST_OUTPUT_MS = patience(500);

export class FirecrackerVm implements Vm {
  readonly pid: number;
  readonly ended: Promise<string>;
  readonly #spec: VmSpec;
  readonly #api: FirecrackerApi;
  readonly #lifeline: Socket;

  /** An adopted VM has no `jail`, and so no console. */
  constructor(spec: VmSpec, pid: number, api: FirecrackerApi, jail?: Jail) {
    this.pid = pid;
    this.#spec = spec;
    this.#api = api;
    // It is no child of ours, but an idle connection to it closes when it ends.
    this.#lifeline = api
      .connect()
      .on('error', () => {})
      .resume();
    this.ended = new Promise((resolve) => this.#lifeline.once('close', resolve)).then(async () => {
      await Promise.race([jail?.silent, sleep(LAST_OUTPUT_MS, undefined, { ref: false })]);
      return jail && /panic|reboot:/.test(jail.output) ? describeShutdown(jail.output) : 'its VMM ended';
    });
  }

  freeze(): Promise<void> {
    return this.#api.send(...FREEZE);
  }

  thaw(): Promise<void> {
    return this.#api.send(...THAW);
  }

  async capture(to: VmState): Promise<Extent[]> {
    await this.#api.send(...SAVE);
    await collectDevices(this.#spec, to.devices);
    await link(join(this.#spec.directory, FILES.memoryOut), to.memory);
    return withFile(to.memory, 'r', async (file) => [...dataExtents(file)]);
  }

  async kill(): Promise<void> {
    await killProcess(this.pid, this.#spec.id);
    this.#lifeline.destroy();
  }
}
