import { hash } from 'node:crypto';
import { existsSync, renameSync } from 'node:fs';
import { mkdir, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Root } from '../../broker/authority/ca.ts';
import { newId } from '../../core/ids.ts';
import type { GuestImage } from '../../guest-image/image.ts';
import type { SharedTemplates } from '../fleet/shared/templates.ts';
import type { Machine } from '../machines/machine.ts';
import type { Machines } from '../machines/machines.ts';
import type { Shape } from '../vmm/vmm.ts';
import { buildTemplate, captureTemplate, type TemplateRecipe } from './build.ts';
import type { RootImage } from './oci/import.ts';
import { isBuildId, readTemplate, type Template, type TemplateManifest } from './template.ts';

export interface TemplateSources {
  directory: string;
  image: GuestImage;
  machines: Machines;
  currentRoot: (tenant: string) => Promise<Root>;
  /** In a fleet, the folders are copies of these. */
  shared?: SharedTemplates | undefined;
}

/** The folders of a home's templates. */
export class Templates {
  readonly #sources: TemplateSources;
  readonly #known = new Map<string, Promise<Template>>();

  constructor(sources: TemplateSources) {
    this.#sources = sources;
  }

  /** The template for new sandboxes of this size. The first caller boots it, and the others wait. */
  async ensure(tenant: string, shape: Shape): Promise<Template> {
    const { id, recipe } = await this.#plan(tenant, shape);
    return this.#remember(id, (directory) =>
      this.#load(directory, () => buildTemplate(this.#sources.machines, recipe, directory)),
    );
  }

  /** What `ensure` would call it. */
  async idOf(tenant: string, shape: Shape): Promise<string> {
    return (await this.#plan(tenant, shape)).id;
  }

  /** The same as `ensure`, but only if it has been built. */
  async find(tenant: string, shape: Shape): Promise<Template | undefined> {
    // A home without templates may have no CA yet, and making one would call the KMS.
    if ((await readdir(this.#sources.directory)).length === 0) return undefined;
    const { id } = await this.#plan(tenant, shape);
    return existsSync(join(this.#sources.directory, id)) ? this.get(id) : undefined;
  }

  get(id: string): Promise<Template> {
    return this.#remember(id, (directory) => this.#load(directory));
  }

  /** Fetches no files. */
  async describe(id: string): Promise<TemplateManifest> {
    return (await this.#sources.shared?.describe(id)) ?? this.get(id);
  }

  folderOf(id: string): string {
    return join(this.#sources.directory, id);
  }

  /** The ids of the folders that are here. */
  async present(): Promise<string[]> {
    if (!existsSync(this.#sources.directory)) return [];
    return (await readdir(this.#sources.directory)).filter((id) => !id.endsWith('.partial'));
  }

  /** Boots another root than the built-in one, and saves that as `id`. */
  async boot(id: string, tenant: string, shape: Shape, root: RootImage): Promise<Template> {
    const { directory, machines } = this.#sources;
    const { manifest, image, caCertificate } = (await this.#plan(tenant, shape)).recipe;
    const recipe = {
      manifest: { ...manifest, image: hash('sha256', image.id + root.digest).slice(0, 16) },
      image: { ...image, root: root.path },
      caCertificate,
      imageEnvironment: root.environment,
    };
    await buildTemplate(machines, recipe, join(directory, id));
    // Only one build uses it, so no other node needs it.
    return this.#remember(id, readTemplate);
  }

  /** Saves a machine that came from the template `from` as `id`, and leaves it frozen. */
  async capture(id: string, name: string, from: Template, machine: Machine): Promise<Template> {
    const { tenant, trustedRoot, image, shape, vmm } = from;
    const manifest: TemplateManifest = { version: 1, tenant, trustedRoot, name, image, shape, vmm };
    await captureTemplate(machine, from, manifest, join(this.#sources.directory, id));
    return this.get(id);
  }

  async remove(id: string): Promise<void> {
    this.#known.delete(id);
    const [folder, doomed] = [
      join(this.#sources.directory, id),
      join(this.#sources.directory, `${newId('gone')}.partial`),
    ];
    if (!existsSync(folder)) return;
    // In one step, since a caller may ask for this size again at any moment.
    renameSync(folder, doomed);
    await rm(doomed, { recursive: true, force: true });
  }

  /** At start-up: drops what is half built, and the builds and earlier images that nothing in `used` needs. */
  async sweep(used: ReadonlySet<string>): Promise<void> {
    const { directory, image } = this.#sources;
    await mkdir(directory, { recursive: true, mode: 0o700 });
    for (const id of await readdir(directory)) {
      if (used.has(id)) continue;
      const template = await readTemplate(join(directory, id)).catch(() => undefined);
      if (id.endsWith('.partial') || isBuildId(id) || template?.image !== image.id) await this.remove(id);
    }
  }

  async #plan(tenant: string, { cpus, memoryMiB, diskMiB }: Shape): Promise<{ id: string; recipe: TemplateRecipe }> {
    const { image, machines } = this.#sources;
    const vmm = { name: machines.vmm.name, version: machines.vmm.version, cpu: machines.vmm.cpu };
    const { id: trustedRoot, certificate: caCertificate } = await this.#sources.currentRoot(tenant);
    const manifest: TemplateManifest = {
      version: 1,
      tenant,
      trustedRoot,
      image: image.id,
      shape: { cpus, memoryMiB, diskMiB },
      vmm,
    };
    const digest = hash('sha256', JSON.stringify([manifest, caCertificate]));
    return { id: `${tenant}-${digest.slice(0, 16)}`, recipe: { manifest, image, caCertificate } };
  }

  async #load(directory: string, build?: () => Promise<void>): Promise<Template> {
    const { shared } = this.#sources;
    if (!existsSync(directory)) await shared?.fetch(directory);
    if (!existsSync(directory)) await build?.();
    await shared?.share(await readTemplate(directory), directory);
    return readTemplate(directory);
  }

  #remember(id: string, load: (directory: string) => Promise<Template>): Promise<Template> {
    let template = this.#known.get(id);
    if (!template) {
      template = load(join(this.#sources.directory, id));
      this.#known.set(id, template);
      template.catch(() => this.#known.delete(id));
    }
    return template;
  }
}
