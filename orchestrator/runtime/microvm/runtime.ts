import { requireBuilt } from '../../../guest-image/image.ts';
import type { BuiltIn } from '../../../guest-image/roots.ts';
import { formatDisk, measureDisk } from '../disk.ts';
import { requireTemplateOf } from '../families.ts';
import type { Images } from '../images.ts';
import type { Capture, SnapshotBase } from '../../snapshots/files.ts';
import type { Gone, Runtime, StartingPoint, TemplateFiles } from '../runtime.ts';
import type { MicroVm } from './instance.ts';
import type { Machines } from './machines.ts';
import type { MemoryPrefetch } from './memory-prefetch.ts';
import { filesOf, hasBootParts, linkBootParts, snapshotBaseOf, writeSavedGuest } from './template-files.ts';

/** Runs each guest under its own Linux kernel, in Firecracker or QEMU. */
export class MicroVmRuntime implements Runtime {
  readonly name: string;
  readonly isolation: Runtime['isolation'];
  readonly stallsOnFullDisk: boolean;
  readonly machines: Machines;
  readonly #images: Images;
  readonly #prefetch: MemoryPrefetch | undefined;

  constructor(machines: Machines, images: Images, prefetch?: MemoryPrefetch) {
    this.name = machines.vmm.name;
    this.isolation = machines.vmm.isolation;
    this.stallsOnFullDisk = machines.vmm.stallsOnFullDisk;
    this.machines = machines;
    this.#images = images;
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
    return this.#images.get(builtIn).id;
  }

  ensureImage(builtIn: BuiltIn): Promise<void> {
    return this.#images.ensure(builtIn);
  }

  async boot(template: TemplateFiles, root: BuiltIn | { path: string }): Promise<MicroVm> {
    const files = filesOf(template);
    const isBuiltIn = typeof root === 'string';
    const image = requireBuilt(this.#images.get(isBuiltIn ? root : 'base'));
    await linkBootParts(isBuiltIn ? image : { ...image, root: root.path }, files);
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

  requireAdoptable(ids: Iterable<string>): Promise<void> {
    return this.machines.requireAdoptable(ids);
  }

  isForeign(id: string): Promise<boolean> {
    return this.machines.isForeign(id);
  }

  kill(id: string): Promise<void> {
    return this.machines.kill(id);
  }

  leftDisk(id: string): { path: string; bytes: number | undefined } {
    return this.machines.leftDisk(id);
  }

  measureDisk(path: string): Promise<number> {
    return measureDisk(path);
  }

  discard(id: string): Promise<void> {
    return this.machines.discard(id);
  }

  async close(): Promise<void> {
    this.#images.close();
    await this.#prefetch?.close();
  }
}
