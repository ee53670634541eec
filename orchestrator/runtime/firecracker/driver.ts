import { once } from 'node:events';
import { existsSync } from 'node:fs';
import type { Socket } from 'node:net';
import { release } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { describeCpu } from '../../host/cpu.ts';
import type { RuntimeKind } from '../../snapshots/runtime-kind.ts';
import { failedToStart } from '../failures.ts';
import { createOutput } from '../microvm/vmm-files.ts';
import type { BootSource, OpenFiles, Vm, Vmm, VmSpec, VmState } from '../microvm/vmm.ts';
import { FirecrackerApi, type ApiRequest } from './api.ts';
import type { Binaries } from './binaries.ts';
import { Console } from './console.ts';
import { DiskStamp } from '../disk-stamp.ts';
import { startJailed } from './jailer.ts';
import { bootRequests, FILES, LOAD } from './requests.ts';
import { FirecrackerVm } from './vm.ts';

const KEPT_LOG_CHARACTERS = 2000;
const LISTEN_ATTEMPTS = 500;
const LISTEN_RETRY_MS = 2;

/** Firecracker under its jailer, for hosts with KVM. */
export class Firecracker implements Vmm {
  readonly name = 'firecracker';
  readonly isolation = 'hardware';
  readonly stallsOnFullDisk = false;
  readonly cpu = describeCpu();
  /** A snapshot holds KVM's own state, whose meaning can differ between kernels. */
  readonly hostKernel = majorAndMinor(release());
  version: string;
  /** Even a patch release can change this. */
  snapshotFormat: string | undefined;
  readonly #find: () => Promise<Binaries>;
  #binaries: Binaries | undefined;

  /** The version and the format are those of `assumed` until `find` has succeeded. */
  constructor(find: () => Promise<Binaries>, assumed?: RuntimeKind) {
    this.#find = find;
    this.version = assumed?.version ?? 'unknown';
    this.snapshotFormat = assumed?.snapshotFormat;
  }

  async locate(): Promise<void> {
    await this.#located();
  }

  boot(spec: VmSpec, source: BootSource): Promise<Vm> {
    const inputs = { [FILES.kernel]: source.kernel, [FILES.initramfs]: source.initramfs };
    return this.#launch(spec, inputs, bootRequests(spec.resources, source.arguments));
  }

  restore(spec: VmSpec, state: VmState): Promise<Vm> {
    return this.#launch(spec, { [FILES.memoryIn]: state.memory, [FILES.devicesIn]: state.devices }, [LOAD]);
  }

  async adopt(spec: VmSpec, pid: number): Promise<Vm> {
    const api = new FirecrackerApi(spec.directory);
    await api.send('GET', '/');
    const lifeline = await connected(api);
    try {
      return new FirecrackerVm(spec, pid, { api, lifeline, output: new Console(spec.directory) });
    } catch (error) {
      lifeline.destroy();
      throw error;
    }
  }

  openFiles(pid: number): OpenFiles {
    return { disk: `/proc/${pid}/root/${FILES.disk}`, memory: `/proc/${pid}/root/${FILES.memoryIn}` };
  }

  async #located(): Promise<Binaries> {
    if (this.#binaries && existsSync(this.#binaries.firecracker)) return this.#binaries;
    const binaries = await this.#find();
    this.version = majorAndMinor(binaries.version);
    this.snapshotFormat = binaries.snapshotFormat;
    return (this.#binaries = binaries);
  }

  /** On failure, the caller ends whatever is left in the VM's control groups. */
  async #launch(spec: VmSpec, inputs: Record<string, string>, requests: readonly ApiRequest[]): Promise<Vm> {
    const files = {
      ...inputs,
      [FILES.root]: spec.root,
      [FILES.disk]: spec.disk,
      [FILES.memoryOut]: await createOutput(spec, FILES.memoryOut),
      [FILES.devicesOut]: await createOutput(spec, FILES.devicesOut),
    };
    const stamp = new DiskStamp();
    await stamp.renew(spec.disk);
    const output = Console.create(spec.directory);
    const api = new FirecrackerApi(spec.directory);
    try {
      const pid = await startJailed(await this.#located(), spec, files, output);
      await waitUntilListening(api);
      for (const request of requests) await api.send(...request);
      return new FirecrackerVm(spec, pid, { api, lifeline: await connected(api), output, stamp });
    } catch (cause) {
      const log = output.close().slice(-KEPT_LOG_CHARACTERS);
      const reason = cause instanceof OutkeyError ? cause.message : `${messageOf(cause)}. ${log}`;
      throw failedToStart('Firecracker', reason.replace(/\s+/g, ' ').trim(), cause);
    }
  }
}

function majorAndMinor(version: string): string {
  return version.match(/^\d+\.\d+/)?.[0] ?? version;
}

/** The socket's file appears a moment before it takes connections. */
async function waitUntilListening(api: FirecrackerApi): Promise<void> {
  for (let attempt = 1; ; attempt++, await sleep(LISTEN_RETRY_MS)) {
    try {
      return void (await connected(api)).destroy();
    } catch (error) {
      if (attempt === LISTEN_ATTEMPTS) throw error;
    }
  }
}

async function connected(api: FirecrackerApi): Promise<Socket> {
  const socket = api.connect();
  await once(socket, 'connect');
  return socket.on('error', () => {});
}
