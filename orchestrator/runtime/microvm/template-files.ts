// The files of a microVM's template: a kernel, a read-only root, an ext4 disk, and raw memory that guests map.
import { hash } from 'node:crypto';
import { existsSync, statSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { MIB } from '../../../core/units.ts';
import { cloneFile, copyExtents, createSparseFile, linkOrClone, withFile } from '../../host/sparse.ts';
import type { Capture, SnapshotBase } from '../../snapshots/files.ts';
import { CorruptSnapshot } from '../../snapshots/manifest.ts';
import type { TemplateFiles } from '../runtime.ts';
import type { Hardware } from './machines.ts';
import type { VmState } from './vmm.ts';

const BOOT_PARTS = ['kernel', 'initramfs', 'root'] as const;

type BootParts = Pick<Hardware, (typeof BOOT_PARTS)[number]>;

export interface MicroVmFiles extends Hardware {
  id: string;
  disk: string;
  state: VmState;
}

export function filesOf({ id, directory, resources }: TemplateFiles): MicroVmFiles {
  const at = (name: string): string => join(directory, name);
  const parts = { kernel: at('vmlinux'), initramfs: at('initramfs'), root: at('root.erofs') };
  return { id, resources, ...parts, disk: at('disk'), state: { devices: at('devices'), memory: at('memory') } };
}

/** A template keeps its own hold on the image, so that clearing the cache strands no sandbox. */
export async function linkBootParts(from: BootParts, to: BootParts): Promise<void> {
  for (const part of BOOT_PARTS) await linkOrClone(from[part], to[part]);
}

export function hasBootParts(files: BootParts): boolean {
  return BOOT_PARTS.every((part) => existsSync(files[part]));
}

/** Only the guest's memory, devices and disk go in, and none of them says which sandbox it was. */
export async function writeSavedGuest({ disk, running }: Capture, to: MicroVmFiles): Promise<void> {
  if (!running) throw new Error('The capture has no memory.');
  await cloneFile(disk, to.disk);
  await cloneFile(running.devices, to.state.devices);
  if (running.baseMemory) await cloneFile(running.baseMemory, to.state.memory);
  else await createSparseFile(to.state.memory, to.resources.memoryMiB * MIB);
  await withFile(running.memory, 'r', (pages) =>
    withFile(to.state.memory, 'r+', (memory) => copyExtents(pages, memory, running.changed, running.memoryOffset)),
  );
}

export function snapshotBaseOf(
  { resources, state }: Pick<MicroVmFiles, 'resources' | 'state'>,
  copy = (to: string): Promise<void> => cloneFile(state.memory, to),
): SnapshotBase {
  const bytes = { disk: resources.diskMiB * MIB, memory: resources.memoryMiB * MIB };
  return {
    // A template that is built again keeps its id, but not its memory. Its registers tell the two apart.
    digest: async () => hash('sha256', await readFile(state.devices).catch(() => '')),
    createBlank: (file, path) => createSparseFile(path, bytes[file]),
    async copyMemory(path) {
      if (statSync(state.memory, { throwIfNoEntry: false })?.size !== bytes.memory)
        throw new CorruptSnapshot(`it lies over ${state.memory}, which is missing or cut short`);
      await copy(path);
    },
  };
}

/** Gives each of a template's files, with the least size that it has when whole. */
export function leastBytesOf(template: TemplateFiles): Record<string, number> {
  const { kernel, initramfs, root, disk, state, resources } = filesOf(template);
  const parts = { [kernel]: 1, [initramfs]: 1, [root]: 1 };
  return { ...parts, [disk]: resources.diskMiB * MIB, [state.devices]: 1, [state.memory]: resources.memoryMiB * MIB };
}
