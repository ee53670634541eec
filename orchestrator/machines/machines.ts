import { randomInt } from 'node:crypto';
import { chown, mkdir, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { newId } from '../../core/ids.ts';
import { LINK } from '../host/link.ts';
import { NetworkNamespace } from '../host/namespace.ts';
import { killProcess, listProcesses } from '../host/processes.ts';
import { cloneFile } from '../host/sparse.ts';
import type { Shape, Vm, Vmm, VmSpec, VmState } from '../vmm/vmm.ts';
import { Machine } from './machine.ts';

// A range that neither distributions nor systemd hand out. Drawing at random needs no agreement between homes.
const FIRST_UID = 0x7000_0000;
const UID_COUNT = 0x0f00_0000;

const KERNEL_ARGUMENTS = [
  ...['quiet', 'panic=-1', 'net.ifnames=0', 'cryptomgr.notests', 'audit=0'],
  ...[`outkey_guest=${LINK.guest}`, `outkey_gateway=${LINK.gateway}`, `outkey_port=${LINK.agentPort}`],
];

/** What a guest runs on. */
export interface Hardware {
  shape: Shape;
  kernel: string;
  initramfs: string;
  root: string;
}

/** Makes and finds this home's VMs. Each has a folder, made before anything else and removed last. */
export class Machines {
  readonly vmm: Vmm;
  readonly #directory: string;

  constructor(vmm: Vmm, directory: string) {
    this.vmm = vmm;
    this.#directory = directory;
  }

  /** Starts a guest from its kernel, on a copy of `disk`. */
  boot(hardware: Hardware, disk: string): Promise<Machine> {
    return this.#launch(hardware, disk, (spec) => this.vmm.boot(spec, { ...hardware, arguments: KERNEL_ARGUMENTS }));
  }

  /** Returns a frozen guest, on a copy of `disk`. */
  restore(hardware: Hardware, disk: string, state: VmState): Promise<Machine> {
    return this.#launch(hardware, disk, (spec) => this.vmm.restore(spec, state));
  }

  /** Removes whatever an earlier daemon left, but for the machines in `keep`. */
  async sweep(keep: ReadonlySet<string>): Promise<void> {
    await mkdir(this.#directory, { recursive: true, mode: 0o700 });
    const strays = (await readdir(this.#directory)).filter((id) => !keep.has(id));
    const processes = strays.length > 0 ? listProcesses() : [];
    for (const id of strays) {
      await Promise.all(processes.filter(({ argv }) => argv.includes(id)).map(({ pid }) => killProcess(pid, id)));
      await rm(join(this.#directory, id), { recursive: true, force: true });
    }
  }

  async #launch(hardware: Hardware, sourceDisk: string, start: (spec: VmSpec) => Promise<Vm>): Promise<Machine> {
    const id = newId('vm');
    const directory = join(this.#directory, id);
    const disk = join(directory, 'disk');
    const uid = FIRST_UID + randomInt(UID_COUNT);
    await mkdir(directory, { recursive: true, mode: 0o700 });

    const network = NetworkNamespace.create();
    const storage = cloneFile(sourceDisk, disk).then(() => chown(disk, uid, uid));
    const cleanUp = async (): Promise<void> => {
      await Promise.allSettled([network.then((namespace) => namespace.close()), storage]);
      await rm(directory, { recursive: true, force: true });
    };
    try {
      const [namespace] = await Promise.all([network, storage]);
      const spec = { id, directory, uid, disk, namespace, shape: hardware.shape, root: hardware.root };
      return new Machine(spec, await start(spec), cleanUp);
    } catch (error) {
      await cleanUp();
      throw error;
    }
  }
}
