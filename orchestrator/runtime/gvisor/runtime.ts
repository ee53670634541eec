import { hash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { invalidInput } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import type { BuiltIn } from '../../../guest-image/roots.ts';
import { describeCpu } from '../../host/cpu.ts';
import { createSparseFile } from '../../host/sparse.ts';
import type { Capture, SnapshotBase } from '../../snapshots/files.ts';
import { kindOf } from '../../snapshots/runtime-kind.ts';
import { formatDisk } from '../disk.ts';
import { requireTemplateOf } from '../families.ts';
import { HostRuntime } from '../host-runtime.ts';
import type { Images } from '../images.ts';
import type { Gone, Runtime, StartingPoint, TemplateFiles } from '../runtime.ts';
import { RELEASE, requireRunsc, type Runsc } from './binary.ts';
import { GUEST_IDS } from './bundle.ts';
import type { GVisorInstance } from './instance.ts';
import type { GVisorMachines } from './machines.ts';
import { digestOf, filesOf, linkBootParts, writeSavedGuest } from './template-files.ts';

/** Runs each guest on the host's CPU, under a kernel of its own in user space. */
export class GVisorRuntime extends HostRuntime<GVisorMachines> implements Runtime {
  readonly name = 'gvisor';
  readonly version = RELEASE;
  readonly cpu = describeCpu();
  readonly isolation = 'software';
  readonly stallsOnFullDisk = false;
  readonly snapshotVersion = 2;
  readonly #cache: string;
  #runsc: Runsc | undefined;

  constructor(machines: GVisorMachines, images: Images, cache: string) {
    super(machines, images);
    this.#cache = cache;
  }

  async locate(): Promise<void> {
    await this.#located();
  }

  /** Another build of runsc gets templates of its own. */
  imageIdOf(builtIn: BuiltIn): string {
    return hash('sha256', `${this.images.get(builtIn).id} ${this.#runsc?.build}`).slice(0, 16);
  }

  override async ensureImage(builtIn: BuiltIn): Promise<void> {
    if (builtIn !== 'docker') return super.ensureImage(builtIn);
    const fix = 'Use a host with KVM, or write `vmm: qemu` in config.yaml.';
    throw invalidInput('The template "docker" does not run under gVisor.', fix);
  }

  async boot(template: TemplateFiles, root: BuiltIn | { path: string }): Promise<GVisorInstance> {
    const files = filesOf(template);
    await linkBootParts(this.imageWith(root), files);
    await formatDisk(files.disk, template.resources.diskMiB, GUEST_IDS.first);
    if (root === 'base') await writeFile(files.bootsAfresh, '');
    return this.launch(template, { from: 'template disk' });
  }

  async saveTemplate(capture: Capture, from: TemplateFiles, to: TemplateFiles): Promise<void> {
    if (from.directory !== to.directory) await linkBootParts(filesOf(from), filesOf(to));
    await writeSavedGuest(capture, filesOf(to));
  }

  canBoot(template: TemplateFiles): boolean {
    requireTemplateOf(this.name, template);
    const { agent, root } = filesOf(template);
    return existsSync(agent) && existsSync(root);
  }

  /** A snapshot holds all of its guest's memory. It still needs the very root that the guest has open. */
  snapshotBase(template: TemplateFiles): SnapshotBase {
    return {
      digest: () => digestOf(filesOf(template)),
      createBlank: (_, path) => createSparseFile(path, template.resources.diskMiB * MIB),
    };
  }

  /** Nothing is prepared ahead. */
  async forgetTemplate(): Promise<void> {}

  async launch(template: TemplateFiles, start: StartingPoint): Promise<GVisorInstance> {
    requireTemplateOf(this.name, template);
    const { state, bootsAfresh, ...files } = filesOf(template);
    const restores = start.from === 'template' && !existsSync(bootsAfresh);
    const own = start.from === 'snapshot' ? { ...start.files, consume: start.consume } : {};
    const source = { ...files, resources: template.resources, ...(restores && { state }), ...own };
    return this.machines.launch(source, await this.#located(), kindOf(this));
  }

  adopt(id: string, template: () => Promise<TemplateFiles>): Promise<GVisorInstance | Gone> {
    return this.machines.adopt(id, async () => (await template()).resources);
  }

  async #located(): Promise<Runsc> {
    if (!this.#runsc || !existsSync(this.#runsc.path)) this.#runsc = await requireRunsc(this.#cache);
    return this.#runsc;
  }
}
