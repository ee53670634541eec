import { randomInt } from 'node:crypto';
import { chown, link, mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import type { Cgroups, Limits } from '../../../core/cgroups.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { newId } from '../../../core/ids.ts';
import { isRunning } from '../../../core/processes.ts';
import { awaitedLater } from '../../../core/promises.ts';
import { stepDone } from '../../../core/step.ts';
import type { Drafts } from '../../host/drafts.ts';
import { flush } from '../../host/durable.ts';
import { LINK } from '../../host/link.ts';
import { NetworkNamespace } from '../../host/namespace.ts';
import { cloneFile } from '../../host/sparse.ts';
import type { Vm, Vmm, VmSpec, VmState } from './vmm.ts';
import { Custody, DISK_FILE } from './custody.ts';
import { kindOf, type RuntimeKind, runtimeKindSchema } from '../../snapshots/runtime-kind.ts';
import type { Gone, Resources } from '../runtime.ts';
import { BASE_MEMORY, MicroVm } from './instance.ts';

// A range that neither distributions nor systemd hand out. Drawing at random needs no agreement between data directories.
const FIRST_UID = 0x7000_0000;
const UID_COUNT = 0x0f00_0000;

/** What a VMM may use beyond its guest's share. */
const OVERHEAD = { cores: 0.25, memoryMiB: 384, threads: 128 };
/** The host's page tables for a guest, and KVM's, grow with it. */
const PAGE_TABLE_SHARE = 1 / 64;

const KERNEL_ARGUMENTS = [
  ...['quiet', 'panic=-1', 'net.ifnames=0', 'cryptomgr.notests', 'audit=0'],
  ...[`outkey_guest=${LINK.guest}`, `outkey_gateway=${LINK.gateway}`, `outkey_port=${LINK.agentPort}`],
];

/** What a later daemon needs in order to adopt a machine. */
const NOTE_FILE = 'machine.json';
const noteSchema = z.object({
  version: z.literal(1),
  vmm: z.string(),
  pid: z.int(),
  uid: z.int(),
  kind: runtimeKindSchema.optional(),
});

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

/** Makes and finds this data directory's VMs. Each has a folder, made before anything else and removed last. */
export class Machines {
  readonly vmm: Vmm;
  readonly #cgroups: Cgroups;
  readonly #directory: string;
  readonly #drafts: Drafts;
  readonly #custody: Custody;

  constructor(vmm: Vmm, cgroups: Cgroups, directory: string, drafts: Drafts) {
    this.vmm = vmm;
    this.#cgroups = cgroups;
    this.#directory = directory;
    this.#drafts = drafts;
    this.#custody = new Custody(vmm, cgroups, directory);
  }

  /** The machine is a draft until the caller has entered it in the store. */
  async launch(hardware: Hardware, from: VmSource): Promise<MicroVm> {
    await this.vmm.locate();
    const id = newId('vm');
    const uid = FIRST_UID + randomInt(UID_COUNT);
    const directory = join(this.#directory, id);
    this.#drafts.add(id);
    await mkdir(directory, { recursive: true, mode: 0o700 });
    const network = NetworkNamespace.create(uid);
    const files = this.#placeFiles(id, uid, from);
    // After a power cut the guest boots from this disk, so it must be whole even if the guest never synced.
    const flushed = awaitedLater(
      files.then(() => Promise.all([this.diskOf(id), directory, this.#directory].map(flush))),
    );
    const steps = [
      network,
      files,
      this.#cgroups.create(id, limitsFor(hardware.resources)).then(() => stepDone('cgroup.create')),
    ] as const;
    try {
      const [namespace] = await Promise.all(steps);
      const spec = this.#specOf(id, uid, namespace, hardware);
      const vm = await (from.state
        ? this.vmm.restore(spec, from.state)
        : this.vmm.boot(spec, { ...hardware, arguments: KERNEL_ARGUMENTS }));
      stepDone('machine.start');
      const kind = kindOf(this.vmm);
      await writeFile(
        join(directory, NOTE_FILE),
        JSON.stringify({ version: 1, vmm: kind.name, pid: vm.pid, uid, kind }),
      );
      await flushed;
      return this.#instanceOf(spec, vm, kind);
    } catch (error) {
      await Promise.allSettled([...steps, flushed, network.then((namespace) => namespace.close())]);
      await this.#cgroups.killAll(id);
      await this.#removeRemains(id);
      throw error;
    }
  }

  /** Takes over a machine that an earlier daemon left. If it throws, the VM may be sound, and it can be tried again. */
  async adopt(id: string, hardware: () => Promise<Hardware>): Promise<MicroVm | Gone> {
    if (await this.isForeign(id)) return 'its VM belongs to another copy of this data directory';
    const members = await this.#cgroups.members(id);
    if (members.length === 0) return 'its VMM was found dead';
    // An older note does not say which program runs the guest, so its snapshots claim no format.
    const { pid, uid, kind = { ...kindOf(this.vmm), snapshotFormat: undefined } } = await this.#readNote(id);
    if (!members.includes(pid)) throw new Error(`its control group does not hold process ${pid}`);
    await this.#custody.claim(id).catch(() => {});
    const known = await hardware();
    const spec = this.#specOf(id, uid, NetworkNamespace.of(pid), known);
    const vm = await this.vmm.adopt(spec, pid).catch((error: unknown) => {
      spec.namespace.close();
      throw error;
    });
    if (vm) return this.#instanceOf(spec, vm, kind);
    spec.namespace.close();
    return 'its guest was found shut down';
  }

  /** Throws if one of these still runs under another VMM. This driver could not adopt it, and would take it for dead. */
  async requireAdoptable(ids: Iterable<string>): Promise<void> {
    for (const id of ids) {
      const note = await this.#readNote(id).catch(() => undefined);
      if (!note || note.vmm === this.vmm.name || !isRunning(note.pid, id)) continue;
      throw new OutkeyError(
        'invalid_config',
        `Sandboxes of this data directory still run under ${note.vmm}, and the daemon would now use ${this.vmm.name}.`,
        `Write \`vmm: ${note.vmm}\` in config.yaml until they are paused or removed.`,
      );
    }
  }

  /** Whether its VM runs for another copy of this data directory. One whose own copy was deleted is taken back first. */
  async isForeign(id: string): Promise<boolean> {
    if (await this.#custody.isForeign(id)) await this.#custody.reclaim(id);
    return this.#custody.isForeign(id);
  }

  diskOf(id: string): string {
    return join(this.#directory, id, DISK_FILE);
  }

  /** Ends every process of a machine that we have no hold on, unless they are another copy's of this data directory. */
  async kill(id: string): Promise<void> {
    if (!(await this.#custody.isForeign(id))) await this.#cgroups.killAll(id);
  }

  async discard(id: string): Promise<void> {
    if (await this.#custody.isForeign(id)) return this.#removeFolder(id);
    await this.#cgroups.killAll(id);
    await this.#removeRemains(id);
  }

  #instanceOf(spec: VmSpec, vm: Vm, kind: RuntimeKind): MicroVm {
    const { id } = spec;
    const host = { killAll: () => this.#cgroups.killAll(id), cleanUp: () => this.#removeRemains(id) };
    return new MicroVm(spec, vm, { ...host, kind, openFiles: this.vmm.openFiles(vm.pid) });
  }

  async #readNote(id: string): Promise<z.infer<typeof noteSchema>> {
    return noteSchema.parse(JSON.parse(await readFile(join(this.#directory, id, NOTE_FILE), 'utf8')));
  }

  async #placeFiles(id: string, uid: number, { disk, consume, state }: VmSource): Promise<void> {
    await this.#custody.claim(id);
    await (consume ? rename(disk, this.diskOf(id)) : cloneFile(disk, this.diskOf(id)));
    await chown(this.diskOf(id), uid, uid);
    if (state) await link(state.memory, join(this.#directory, id, BASE_MEMORY));
  }

  #specOf(id: string, uid: number, namespace: NetworkNamespace, { resources, root }: Hardware): VmSpec {
    const directory = join(this.#directory, id);
    return {
      id,
      uid,
      namespace,
      resources,
      root,
      directory,
      disk: this.diskOf(id),
      cgroups: this.#cgroups.procsFiles(id),
    };
  }

  async #removeRemains(id: string): Promise<void> {
    await this.#cgroups.remove(id);
    stepDone('cgroup.remove');
    await this.#removeFolder(id);
  }

  async #removeFolder(id: string): Promise<void> {
    await rm(join(this.#directory, id), { recursive: true, force: true });
    this.#drafts.remove(id);
  }
}

function limitsFor({ cpus, memoryMiB }: Resources): Limits {
  return {
    cores: cpus + OVERHEAD.cores,
    memoryBytes: (memoryMiB + OVERHEAD.memoryMiB + Math.ceil(memoryMiB * PAGE_TABLE_SHARE)) * 1024 * 1024,
    threads: cpus + OVERHEAD.threads,
  };
}
