import { z } from 'zod';
import { OutkeyError } from '../../core/errors.ts';
import { runtimeKindSchema } from './runtime-kind.ts';

export const MANIFEST_FILE = 'manifest.json';
const LATEST_VERSION = 2;

/**
 * In version 1, a block is matched by its place, and the disk is one that a guest's own kernel wrote. In version 2,
 * memory is matched by content, and only the host's kernel has written the disk. Neither disk suits the other's runtime.
 */
export type SnapshotVersion = 1 | 2;

export type ImageKind = 'disk' | 'memory';

const id = z.string().regex(/^[a-z0-9-]{1,64}$/);
const count = z.int().nonnegative();

const layerSchema = z.object({
  id,
  /** The layer's key is wrapped by the tenant's key, and bound to the layer's id. */
  key: z.base64(),
  /** These count the blocks in each of the layer's files. */
  disk: count,
  memory: count,
});

const manifestSchema = z.object({
  version: z.literal([1, 2]),
  id,
  tenant: z.string(),
  parent: id.nullable(),
  createdAt: z.string(),
  template: z.string(),
  /** This identifies the build of the template whose memory is the snapshot's base. */
  templateBoot: z.string(),
  /** This identifies the guest's kernel and root file system. */
  image: z.string(),
  vmm: runtimeKindSchema,
  /** This is the base of the memory's blocks, or null if only the disk was saved. The disk's base is zeros. */
  memoryBase: z.enum(['template', 'zeros']).nullable(),
  /** The snapshot's own layer comes first, then the earlier layers whose blocks it uses. */
  layers: z.tuple([layerSchema], layerSchema),
});

export type Layer = z.infer<typeof layerSchema>;
export type Manifest = z.infer<typeof manifestSchema>;

/** A snapshot is damaged or does not fit this host. `Snapshots` adds its name and the fix. */
export class CorruptSnapshot extends Error {}

export function parseManifest(text: string, expected: Pick<Manifest, 'id' | 'tenant'>): Manifest {
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch {
    throw new CorruptSnapshot('its manifest is corrupt');
  }
  const version = z.object({ version: z.int() }).safeParse(json).data?.version ?? 0;
  if (version > LATEST_VERSION) {
    throw new OutkeyError(
      'snapshot_unusable',
      `Snapshot ${expected.id} has format ${version}, which is newer than this Outkey.`,
      'Upgrade Outkey.',
    );
  }
  const manifest = manifestSchema.safeParse(json).data;
  if (!manifest) throw new CorruptSnapshot('its manifest is corrupt');
  if (manifest.id !== expected.id || manifest.tenant !== expected.tenant)
    throw new CorruptSnapshot(`it was swapped for ${manifest.id}`);
  return manifest;
}
