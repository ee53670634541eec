import { hash } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { createOutput, failedToStart } from '../shared.ts';
import type { BootSource, Vm, Vmm, VmSpec, VmState } from '../vmm.ts';
import { FirecrackerApi, type ApiRequest } from './api.ts';
import type { Binaries } from './binaries.ts';
import { Console } from './console.ts';
import { startJailed } from './jailer.ts';
import { bootRequests, FILES, LOAD } from './requests.ts';
import { FirecrackerVm } from './vm.ts';

/** Microcode can take these away from a guest that uses them. Other flags come and go with the host's kernel. */
const INSTRUCTION_SETS = /^(sse|ssse|avx|amx|xsave|bmi|fma|sha|v?aes|v?pclmul|gfni|adx|rdrand|rdseed|rtm|hle|pku|la57)/;
const KEPT_LOG_CHARACTERS = 2000;
const LISTEN_ATTEMPTS = 500;
const LISTEN_RETRY_MS = 2;

/** Firecracker under its jailer, for hosts with KVM. */
export class Firecracker implements Vmm {
  readonly name = 'firecracker';
  readonly isolation = 'hardware';
  readonly version: string;
  readonly cpu = describeCpu();
  readonly #binaries: Binaries;

  constructor(binaries: Binaries) {
    this.#binaries = binaries;
    // Patch releases keep the snapshot format.
    this.version = binaries.version.split('.', 2).join('.');
  }

  boot(spec: VmSpec, source: BootSource): Promise<Vm> {
    const inputs = { [FILES.kernel]: source.kernel, [FILES.initramfs]: source.initramfs };
    return this.#launch(spec, inputs, bootRequests(spec.shape, source.arguments));
  }

  restore(spec: VmSpec, state: VmState): Promise<Vm> {
    return this.#launch(spec, { [FILES.memoryIn]: state.memory, [FILES.devicesIn]: state.devices }, [LOAD]);
  }

  async adopt(spec: VmSpec, pid: number): Promise<Vm> {
    const api = new FirecrackerApi(spec.directory);
    await api.send('GET', '/');
    return new FirecrackerVm(spec, pid, api, new Console(spec.directory));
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
    const output = Console.create(spec.directory);
    const api = new FirecrackerApi(spec.directory);
    try {
      const pid = await startJailed(this.#binaries, spec, files, output);
      await waitUntilListening(api);
      for (const request of requests) await api.send(...request);
      return new FirecrackerVm(spec, pid, api, output);
    } catch (cause) {
      const log = output.close().slice(-KEPT_LOG_CHARACTERS);
      const reason = cause instanceof OutkeyError ? cause.message : `${messageOf(cause)}. ${log}`;
      throw failedToStart('Firecracker', reason.replace(/\s+/g, ' ').trim(), cause);
    }
  }
}

/** The socket's file appears a moment before it takes connections. */
async function waitUntilListening(api: FirecrackerApi): Promise<void> {
  for (let attempt = 1; ; attempt++, await sleep(LISTEN_RETRY_MS)) {
    const socket = api.connect();
    try {
      return void (await once(socket, 'connect'));
    } catch (error) {
      if (attempt === LISTEN_ATTEMPTS) throw error;
    } finally {
      socket.destroy();
    }
  }
}

/** A guest has seen the host's own CPU, and Firecracker would restore it on another with only a warning. */
function describeCpu(): string {
  const info = readFileSync('/proc/cpuinfo', 'utf8');
  const field = (name: string): string | undefined => info.match(new RegExp(`^${name}\\s*: (.*)`, 'm'))?.[1];
  const instructions = field('flags')
    ?.split(' ')
    .filter((flag) => INSTRUCTION_SETS.test(flag))
    .sort();
  const model = ['cpu family', 'model', 'stepping'].map(field).join('/');
  return `${field('vendor_id')} ${model} ${hash('sha256', String(instructions)).slice(0, 8)}`;
}
