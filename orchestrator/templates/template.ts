import { existsSync, statSync } from 'node:fs';
import { readdir, readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { z } from 'zod';
import { messageOf, OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import type { Resources, TemplateFiles } from '../runtime/runtime.ts';
import { kindOf, type RuntimeKind, runtimeKindSchema } from '../snapshots/runtime-kind.ts';

export const MANIFEST_FILE = 'template.json';
/** In a fleet, this file names the object in the bucket that its folder is a copy of. */
export const ORIGIN_FILE = 'origin';
/** The name of the built-in image. */
export const BASE_TEMPLATE = 'base';

const storedSchema = z.object({
  version: z.literal(1),
  tenant: z.string(),
  trustedRoot: z.string().optional(),
  name: z.string().optional(),
  image: z.string(),
  shape: z.object({ cpus: z.int(), memoryMiB: z.int(), diskMiB: z.int() }),
  vmm: runtimeKindSchema,
});

export interface TemplateManifest {
  readonly tenant: string;
  /** This is the id of the imported root that the guest trusts. Without one, it trusts the tenant's own. */
  readonly trustedRoot?: string | undefined;
  /** A template of the base image has no name. */
  readonly name?: string | undefined;
  readonly image: string;
  readonly resources: Resources;
  readonly runtime: RuntimeKind;
}

/** A guest that booted once and was saved. It holds its tenant's CA certificate, and no sandbox's identity. */
export interface Template extends Omit<TemplateFiles, 'runtime'>, TemplateManifest {}

export function parseManifest(text: string): TemplateManifest {
  const { version: _, shape, vmm, ...rest } = storedSchema.parse(JSON.parse(text));
  return { ...rest, resources: shape, runtime: vmm };
}

/** The ids of the built-in image's templates are hashes of this, so the order of its keys must never change. */
export function storedFormOf({
  tenant,
  trustedRoot,
  name,
  image,
  resources,
  runtime,
}: TemplateManifest): z.input<typeof storedSchema> {
  const { cpus, memoryMiB, diskMiB } = resources;
  return { version: 1, tenant, trustedRoot, name, image, shape: { cpus, memoryMiB, diskMiB }, vmm: kindOf(runtime) };
}

/** Hears how a build goes, and can cancel it. */
export interface Progress {
  step(text: string): void;
  output(text: string): void;
  signal: AbortSignal;
}

/** Gives an id for a template that belongs to one build. The others are named by a hash of what went into them. */
export function newBuildId(tenant: string): string {
  return `${tenant}.${newId('tp')}`;
}

export function isBuildId(id: string): boolean {
  return id.includes('.tp-');
}

/** Whether the id is that of a built-in image, booted for this tenant. */
export function isBuiltInOf(tenant: string, id: string): boolean {
  return /^(.+)-[\da-f]{16}$/.exec(id)?.[1] === tenant;
}

export function templateAt(directory: string, manifest: TemplateManifest): Template {
  return { ...manifest, id: basename(directory), directory };
}

export async function readTemplate(directory: string): Promise<Template> {
  try {
    return templateAt(directory, parseManifest(await readFile(join(directory, MANIFEST_FILE), 'utf8')));
  } catch (cause) {
    const rebuild = isBuildId(basename(directory))
      ? 'run `outkey template build` again'
      : 'delete it and it is built again';
    const fix = `Put that folder back. Failing that, ${rebuild}, and boot its sandboxes with \`outkey resume --from-disk\`.`;
    throw new OutkeyError('corrupt_data', `The template in ${directory} cannot be read: ${messageOf(cause)}.`, fix, {
      cause,
    });
  }
}

/** Gives the runtimes that saved the templates in `directory`, the latest last. */
export async function runtimesOf(directory: string): Promise<RuntimeKind[]> {
  const found: { runtime: RuntimeKind; savedAt: number }[] = [];
  for (const id of existsSync(directory) ? await readdir(directory) : []) {
    const template = await readTemplate(join(directory, id)).catch(() => undefined);
    if (template)
      found.push({ runtime: template.runtime, savedAt: statSync(join(directory, id, MANIFEST_FILE)).mtimeMs });
  }
  return found.sort((a, b) => a.savedAt - b.savedAt).map(({ runtime }) => runtime);
}
