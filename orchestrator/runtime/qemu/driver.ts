import { once } from 'node:events';
import { closeSync, existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { runProgram } from '../../../core/program.ts';
import { spawnJailed } from '../../host/jail.ts';
import { listenOnPath } from '../../host/libc.ts';
import { killProcess } from '../../../core/processes.ts';
import { MIB } from '../../../core/units.ts';
import { createSparseFile } from '../../host/sparse.ts';
import { failedToStart } from '../failures.ts';
import { atSocket, createOutput, DEVICES_OUT } from '../microvm/vmm-files.ts';
import type { BootSource, OpenFiles, Vm, Vmm, VmSpec, VmState } from '../microvm/vmm.ts';
import { BINARY, bootCommand, FILES, restoreCommand } from './command.ts';
import { Monitor } from './monitor.ts';
import { QemuVm } from './vm.ts';

const MONITOR_SOCKET = 'monitor';
const KEPT_STDERR_BYTES = 2048;
const ENDED_STATES = ['shutdown', 'guest-panicked', 'internal-error'];
const LOAD_POLL_MS = 2;
const LOAD_DEADLINE_MS = scaledTimeout(60_000);

/** QEMU's microvm machine under software emulation, for hosts without KVM. */
export class Qemu implements Vmm {
  readonly name = 'qemu';
  readonly isolation = 'emulation';
  readonly cpu = 'emulated';
  readonly stallsOnFullDisk = true;
  version: string;
  readonly #tools: string;
  #isLocated = false;

  /** `tools` is the unpacked tree that holds QEMU and its libraries. `version` is assumed until QEMU has been found. */
  constructor(tools: string, version = 'unknown') {
    this.#tools = tools;
    this.version = version;
  }

  async locate(): Promise<void> {
    if (!existsSync(join(this.#tools, BINARY))) {
      this.#isLocated = false;
      throw new OutkeyError('not_set_up', `QEMU is not in ${dirname(this.#tools)}.`, 'Run `outkey setup`.');
    }
    if (this.#isLocated) return;
    const banner = await runProgram('chroot', [this.#tools, BINARY, '--version']);
    // Point releases keep the migration format, and an emulated guest's state holds nothing of the host's kernel.
    this.version = banner.toString().match(/version (\d+\.\d+)/)?.[1] ?? 'unknown';
    this.#isLocated = true;
  }

  async boot(spec: VmSpec, source: BootSource): Promise<Vm> {
    // Mapping an empty file makes a booted guest like a restored one: what it wrote is what changed.
    const memory = join(spec.directory, 'empty-memory');
    await createSparseFile(memory, spec.resources.memoryMiB * MIB);
    const files = { [FILES.memory]: memory, [FILES.kernel]: source.kernel, [FILES.initramfs]: source.initramfs };
    return this.#launch(spec, bootCommand(spec, source.arguments), files);
  }

  async restore(spec: VmSpec, { memory, devices }: VmState): Promise<Vm> {
    const command = restoreCommand(spec, await readFile(devices));
    return this.#launch(spec, command, { [FILES.memory]: memory, [FILES.devicesIn]: devices });
  }

  async adopt(spec: VmSpec, pid: number): Promise<Vm | undefined> {
    const monitor = connectMonitor(spec);
    const vm = new QemuVm(spec, pid, monitor);
    try {
      await monitor.execute('qmp_capabilities');
      const { status } = await monitor.execute<{ status: string }>('query-status');
      // Only the earlier daemon knew which pages its copy holds.
      await vm.dropCopy();
      if (!ENDED_STATES.includes(status)) return vm;
    } catch (error) {
      // QEMU serves one client at a time, so this connection must close before the next try.
      monitor.close();
      throw error;
    }
    monitor.close();
    return undefined;
  }

  openFiles(pid: number): OpenFiles {
    return { disk: `/proc/${pid}/root${FILES.disk}`, memory: `/proc/${pid}/root${FILES.memory}` };
  }

  async #launch(spec: VmSpec, command: string[], inputs: Record<string, string>): Promise<Vm> {
    const devicesOut = await createOutput(spec, DEVICES_OUT);

    const descriptors: number[] = [];
    let child;
    try {
      descriptors.push(spec.namespace.openTap());
      descriptors.push(atSocket(spec.directory, MONITOR_SOCKET, listenOnPath));
      const files = {
        readOnly: { ...inputs, [FILES.root]: spec.root },
        writable: { [FILES.disk]: spec.disk, [FILES.devicesOut]: devicesOut },
      };
      child = spawnJailed(
        { ...spec, ...files, tools: this.#tools, maxFileBytes: spec.resources.diskMiB * MIB, descriptors },
        command,
      );
    } finally {
      descriptors.forEach((fd) => closeSync(fd));
    }

    let stderr = '';
    child.stderr
      ?.setEncoding('utf8')
      .on('data', (text: string) => (stderr = (stderr + text).slice(-KEPT_STDERR_BYTES)));
    const closed = once(child, 'close').catch((error: unknown) => (stderr = messageOf(error)));
    const monitor = connectMonitor(spec);
    let pid: number | undefined;
    try {
      pid = ((await json(child.stdio.at(-1) as Readable)) as { 'child-pid': number })['child-pid'];
      const vm = new QemuVm(spec, pid, monitor);
      await monitor.execute('qmp_capabilities');
      await waitUntilLoaded(monitor);
      // A guest that boots is already writing, so only a restored one can be tracked from its start.
      if (FILES.devicesIn in inputs) await vm.tracker.start();
      return vm;
    } catch (cause) {
      if (pid !== undefined) await killProcess(pid, spec.id);
      monitor.close();
      await closed;
      throw failedToStart('QEMU', stderr.trim() || messageOf(cause), cause);
    }
  }
}

function connectMonitor({ directory }: VmSpec): Monitor {
  return new Monitor(atSocket(directory, MONITOR_SOCKET, (path) => connect(path)));
}

async function waitUntilLoaded(monitor: Monitor): Promise<void> {
  const deadline = Date.now() + LOAD_DEADLINE_MS;
  while ((await monitor.execute<{ status: string }>('query-status')).status === 'inmigrate') {
    if (Date.now() > deadline) throw new Error('it never finished loading the saved state');
    await sleep(LOAD_POLL_MS);
  }
}
