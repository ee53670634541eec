import type { BuiltIn } from '../../../guest-image/roots.ts';
import { formatDisk } from '../disk.ts';
import { requireTemplateOf } from '../families.ts';
import { HostRuntime } from '../host-runtime.ts';
import type { Images } from '../images.ts';
import type { Capture, SnapshotBase } from '../../snapshots/files.ts';
import type { Gone, Runtime, StartingPoint, TemplateFiles } from '../runtime.ts';
import type { MicroVm } from './instance.ts';
import type { Machines } from './machines.ts';
import type { MemoryPrefetch } from './memory-prefetch.ts';
import { filesOf, hasBootParts, linkBootParts, snapshotBaseOf, writeSavedGuest } from './template-files.ts';

/** Runs each guest under its own Linux kernel, in Firecracker or QEMU. */
export class MicroVmRuntime extends HostRuntime<Machines> implements Runtime {
  readonly name: string;
  readonly isolation: Runtime['isolation'];
  readonly stallsOnFullDisk: boolean;
  readonly #prefetch: MemoryPrefetch | undefined;

  constructor(machines: Machines, images: Images, prefetch?: MemoryPrefetch) {
    super(machines, images);
    this.name = machines.vmm.name;
    this.isolation = machines.vmm.isolation;
    this.stallsOnFullDisk = machines.vmm.stallsOnFullDisk;
    this.#prefetch = prefetch;
  }

  get version(): string {
    return this.machines.vmm.version;
  }

  get cpu(): string {
    return this.machines.vmm.cpu;
  }

  get snapshotFormat(): string | undefined {
    return this.machines.vmm.snapshotFormat;
  }

  get hostKernel(): string | undefined {
    return this.machines.vmm.hostKernel;
  }

  locate(): Promise<void> {
    return this.machines.vmm.locate();
  }

  imageIdOf(builtIn: BuiltIn): string {
    return this.images.get(builtIn).id;
  }

  async boot(template: TemplateFiles, root: BuiltIn | { path: string }): Promise<MicroVm> {
    const files = filesOf(template);
    await linkBootParts(this.imageWith(root), files);
    await formatDisk(files.disk, files.resources.diskMiB);
    return this.launch(template, { from: 'template disk' });
  }

  async saveTemplate(capture: Capture, from: TemplateFiles, to: TemplateFiles): Promise<void> {
    if (from.directory !== to.directory) await linkBootParts(filesOf(from), filesOf(to));
    await writeSavedGuest(capture, filesOf(to));
  }

  canBoot(template: TemplateFiles): boolean {
    requireTemplateOf(this.name, template);
    return hasBootParts(filesOf(template));
  }

  snapshotBase(template: TemplateFiles): SnapshotBase {
    const [files, prefetch] = [filesOf(template), this.#prefetch];
    return snapshotBaseOf(files, prefetch && ((to) => prefetch.copy(files, to)));
  }

  async forgetTemplate(id: string): Promise<void> {
    await this.#prefetch?.drop(id);
  }

  async launch(template: TemplateFiles, start: StartingPoint): Promise<MicroVm> {
    requireTemplateOf(this.name, template);
    const files = filesOf(template);
    if (start.from === 'snapshot') return this.machines.launch(files, { ...start.files, consume: start.consume });
    return this.machines.launch(files, start.from === 'template' ? files : { disk: files.disk });
  }

  adopt(id: string, template: () => Promise<TemplateFiles>): Promise<MicroVm | Gone> {
    return this.machines.adopt(id, () => template().then(filesOf));
  }

  override async close(): Promise<void> {
    await super.close();
    await this.#prefetch?.close();
  }
}
