import { readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { z } from 'zod';
import { messageOf, OutkeyError } from '../../core/errors.ts';
import type { Hardware } from '../machines/machines.ts';
import type { VmState } from '../vmm/vmm.ts';

export const MANIFEST_FILE = 'template.json';

const shapeSchema = z.object({ cpus: z.int(), memoryMiB: z.int(), diskMiB: z.int() });

const manifestSchema = z.object({
  version: z.literal(1),
  tenant: z.string(),
  /** The id of the imported root that the guest trusts. Without one, it trusts the tenant's own. */
  trustedRoot: z.string().optional(),
  image: z.string(),
  shape: shapeSchema,
  vmm: z.object({ name: z.string(), version: z.string(), cpu: z.string() }),
});
export type TemplateManifest = z.infer<typeof manifestSchema>;

/** A guest that booted once and was saved. It holds its tenant's CA certificate, and nothing of any sandbox. */
export interface Template extends Hardware, TemplateManifest {
  id: string;
  disk: string;
  state: VmState;
}

export function templateAt(directory: string, manifest: TemplateManifest): Template {
  return {
    ...manifest,
    id: basename(directory),
    kernel: join(directory, 'vmlinux'),
    initramfs: join(directory, 'initramfs'),
    root: join(directory, 'root.erofs'),
    disk: join(directory, 'disk'),
    state: { devices: join(directory, 'devices'), memory: join(directory, 'memory') },
  };
}

export async function readTemplate(directory: string): Promise<Template> {
  try {
    return templateAt(
      directory,
      manifestSchema.parse(JSON.parse(await readFile(join(directory, MANIFEST_FILE), 'utf8'))),
    );
  } catch (cause) {
    throw new OutkeyError(
      'corrupt_data',
      `The template in ${directory} cannot be read: ${messageOf(cause)}.`,
      'Restore that folder from a backup. If no sandbox needs it, delete it and it is built again.',
      { cause },
    );
  }
}
