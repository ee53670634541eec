import { hash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Root } from '../../broker/pki/ca.ts';
import type { Drafts } from '../host/drafts.ts';
import { isTemporary, removeFolder } from '../host/durable.ts';
import type { Machine } from '../runtime/machine.ts';
import type { Resources, Runtime } from '../runtime/runtime.ts';
import { buildTemplate, captureTemplate, type TemplateRecipe } from './build.ts';
import type { RootImage } from './oci/import.ts';
import { readTemplate, storedFormOf, type Template, type TemplateManifest } from './template.ts';
import type { BuiltIn } from '../../guest-image/roots.ts';

/** A fleet's templates, of which a node's folders are copies. */
export interface TemplateStore {
  /** This fetches no files. */
  describe(id: string): Promise<TemplateManifest | undefined>;
  /** Makes `directory` a copy of the template of that name, if there is one. */
  fetch(directory: string): Promise<void>;
  /** Adds a folder that was made here. If another node was first, that one's takes its place. */
  publish(template: TemplateManifest, directory: string): Promise<void>;
}

export interface TemplateSources {
  directory: string;
  runtime: Runtime;
  drafts: Drafts;
  currentRoot: (tenant: string) => Promise<Root>;
  fleet?: TemplateStore | undefined;
}

/** The folders of a data directory's templates. */
export class Templates {
  readonly #sources: TemplateSources;
  readonly #known = new Map<string, Promise<Template>>();

  constructor(sources: TemplateSources) {
    this.#sources = sources;
  }

  /** Gives the template for new sandboxes of this size. The first caller boots it, and the others wait. */
  async ensure(tenant: string, resources: Resources, builtIn: BuiltIn = 'base'): Promise<Template> {
    const { id, recipe } = await this.#plan(tenant, resources, builtIn);
    return this.#remember(id, (directory) => this.#load(directory, () => this.#build(recipe, directory)));
  }

  /** Gives the id of what `ensure` would give. */
  async idOf(tenant: string, resources: Resources, builtIn: BuiltIn): Promise<string> {
    return (await this.#plan(tenant, resources, builtIn)).id;
  }

  /** Gives what `ensure` would, but only if that has been built. */
  async find(tenant: string, resources: Resources): Promise<Template | undefined> {
    // A data directory without templates may have no CA yet, and making one would call the KMS.
    if ((await this.present()).length === 0) return undefined;
    const { id } = await this.#plan(tenant, resources);
    return existsSync(join(this.#sources.directory, id)) ? this.get(id) : undefined;
  }

  get(id: string): Promise<Template> {
    return this.#remember(id, (directory) => this.#load(directory));
  }

  /** This fetches no files. */
  async describe(id: string): Promise<TemplateManifest> {
    return (await this.#sources.fleet?.describe(id)) ?? this.get(id);
  }

  folderOf(id: string): string {
    return join(this.#sources.directory, id);
  }

  /** Gives the ids of the folders that are here. */
  async present(): Promise<string[]> {
    if (!existsSync(this.#sources.directory)) return [];
    return (await readdir(this.#sources.directory)).filter((id) => !isTemporary(id));
  }

  /** Boots another root than the built-in one, and saves that as `id`. */
  async boot(id: string, tenant: string, resources: Resources, root: RootImage): Promise<Template> {
    const { manifest, caCertificate } = (await this.#plan(tenant, resources)).recipe;
    const image = hash('sha256', manifest.image + root.digest).slice(0, 16);
    const recipe = { manifest: { ...manifest, image }, caCertificate, root };
    this.#sources.drafts.add(id);
    await this.#build(recipe, this.folderOf(id));
    // Only one build uses it, so no other node needs it.
    return this.#remember(id, readTemplate);
  }

  /** Boots the built-in image as `id`, for one sandbox whose own template is lost. The caller enters it in the store. */
  async substitute(id: string, tenant: string, resources: Resources): Promise<Template> {
    const { recipe } = await this.#plan(tenant, resources);
    this.#sources.drafts.add(id);
    await this.#build(recipe, this.folderOf(id));
    return this.get(id);
  }

  /** Saves a machine that came from the template `from` as `id`, and leaves it frozen. */
  async capture(id: string, name: string, from: Template, machine: Machine): Promise<Template> {
    this.#sources.drafts.add(id);
    await captureTemplate(this.#sources.runtime, { machine, from, name }, this.folderOf(id));
    return this.get(id);
  }

  /** Says that a record now names the folder, which is then no longer a draft. */
  confirm(id: string): void {
    this.#sources.drafts.remove(id);
  }

  async remove(id: string): Promise<void> {
    this.#known.delete(id);
    await removeFolder(this.folderOf(id));
    this.#sources.drafts.remove(id);
  }

  #build(recipe: TemplateRecipe, directory: string): Promise<void> {
    return buildTemplate(this.#sources.runtime, recipe, directory);
  }

  async #plan(
    tenant: string,
    resources: Resources,
    builtIn: BuiltIn = 'base',
  ): Promise<{ id: string; recipe: TemplateRecipe }> {
    const { runtime, currentRoot } = this.#sources;
    await runtime.locate();
    const { id: trustedRoot, certificate: caCertificate } = await currentRoot(tenant);
    const name = builtIn === 'base' ? undefined : builtIn;
    const manifest = { tenant, trustedRoot, name, image: runtime.imageIdOf(builtIn), resources, runtime };
    const digest = hash('sha256', JSON.stringify([storedFormOf(manifest), caCertificate]));
    return { id: `${tenant}-${digest.slice(0, 16)}`, recipe: { manifest, caCertificate, root: builtIn } };
  }

  async #load(directory: string, build?: () => Promise<void>): Promise<Template> {
    const { fleet } = this.#sources;
    if (!existsSync(directory)) await fleet?.fetch(directory);
    if (!existsSync(directory)) await build?.();
    await fleet?.publish(await readTemplate(directory), directory);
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
