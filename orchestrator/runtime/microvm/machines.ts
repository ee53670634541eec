import { chown, link } from 'node:fs/promises';
import { join } from 'node:path';
import type { Cgroups, Limits } from '../../../core/cgroups.ts';
import { awaitedLater } from '../../../core/promises.ts';
import { stepDone } from '../../../core/step.ts';
import { MIB } from '../../../core/units.ts';
import type { Drafts } from '../../host/drafts.ts';
import { AGENT_SETTINGS } from '../../host/link.ts';
import { NetworkNamespace } from '../../host/namespace.ts';
import { kindOf, type RuntimeKind } from '../../snapshots/runtime-kind.ts';
import { type Place, Places } from '../places.ts';
import type { Gone, Resources } from '../runtime.ts';
import { BASE_MEMORY, MicroVm } from './instance.ts';
import type { Vm, Vmm, VmSpec, VmState } from './vmm.ts';

/** What a VMM may use beyond its guest's share. */
const OVERHEAD = { cores: 0.25, memoryMiB: 384, threads: 128 };
/** The host's page tables for a guest, and KVM's, grow with it. */
const PAGE_TABLE_SHARE = 1 / 64;

const KERNEL_ARGUMENTS = ['quiet', 'panic=-1', 'net.ifnames=0', 'cryptomgr.notests', 'audit=0', ...AGENT_SETTINGS];

/** What a guest runs on. */
export interface Hardware {
  resources: Resources;
  kernel: string;
  initramfs: string;
  root: string;
}

export interface VmSource {
  disk: string;
  /** Moves the disk instead of copying it. */
  consume?: boolean;
  /** Without one, the guest boots. With one, it is restored and left frozen. */
  state?: VmState;
}

/** Makes and finds this data directory's microVMs. */
export class Machines extends Places {
  readonly vmm: Vmm;

  constructor(vmm: Vmm, cgroups: Cgroups, directory: string, drafts: Drafts) {
    super(
      { name: vmm.name, openDisk: (pid) => vmm.openFiles(pid).disk, mountsDisk: false },
      cgroups,
      directory,
      drafts,
    );
    this.vmm = vmm;
  }

  /** The machine is a draft until the caller has entered it in the store. */
  async launch(hardware: Hardware, from: VmSource): Promise<MicroVm> {
    await this.vmm.locate();
    const place = await this.reserve();
    const network = NetworkNamespace.create(place.uid);
    const files = this.#placeFiles(place, from);
    const flushed = awaitedLater(files.then(() => this.flush(place)));
    const steps = [network, files, this.limit(place, limitsFor(hardware.resources))] as const;
    try {
      const [namespace] = await Promise.all(steps);
      const spec = { ...place, namespace, resources: hardware.resources, root: hardware.root };
      const vm = await (from.state
        ? this.vmm.restore(spec, from.state)
        : this.vmm.boot(spec, { ...hardware, arguments: KERNEL_ARGUMENTS }));
      stepDone('machine.start');
      const kind = kindOf(this.vmm);
      await this.writeNote(place, vm.pid, kind);
      await flushed;
      return this.#instanceOf(spec, vm, kind);
    } catch (error) {
      await Promise.allSettled([...steps, flushed, network.then((namespace) => namespace.close())]);
      await this.end(place.id);
      await this.remove(place.id);
      throw error;
    }
  }

  /** Takes over a machine that an earlier daemon left. If it throws, the VM may be sound, and it can be tried again. */
  async adopt(id: string, hardware: () => Promise<Hardware>): Promise<MicroVm | Gone> {
    const found = await this.find(id);
    if (typeof found === 'string') return found;
    // An older note does not say which program runs the guest, so its snapshots claim no format.
    const { place, pid, members, kind = { ...kindOf(this.vmm), snapshotFormat: undefined } } = found;
    if (!members.includes(pid)) throw new Error(`its control group does not hold process ${pid}`);
    const { resources, root } = await hardware();
    const spec = { ...place, namespace: NetworkNamespace.of(pid), resources, root };
    const vm = await this.vmm.adopt(spec, pid).catch((error: unknown) => {
      spec.namespace.close();
      throw error;
    });
    if (vm) return this.#instanceOf(spec, vm, kind);
    spec.namespace.close();
    return 'its guest was found shut down';
  }

  #instanceOf(spec: VmSpec, vm: Vm, kind: RuntimeKind): MicroVm {
    const host = { killAll: () => this.end(spec.id), cleanUp: () => this.remove(spec.id) };
    return new MicroVm(spec, vm, { ...host, kind, openFiles: this.vmm.openFiles(vm.pid) });
  }

  async #placeFiles(place: Place, { disk, consume, state }: VmSource): Promise<void> {
    await this.placeDisk(place, disk, consume);
    await chown(place.disk, place.uid, place.uid);
    if (state) await link(state.memory, join(place.directory, BASE_MEMORY));
  }
}

function limitsFor({ cpus, memoryMiB }: Resources): Limits {
  return {
    cores: cpus + OVERHEAD.cores,
    memoryBytes: (memoryMiB + OVERHEAD.memoryMiB + Math.ceil(memoryMiB * PAGE_TABLE_SHARE)) * MIB,
    threads: cpus + OVERHEAD.threads,
  };
}
