// The files of a template under gVisor: the agent, a read-only root, an ext4 disk, and a checkpoint.
import { hash } from 'node:crypto';
import { join } from 'node:path';
import { MIB } from '../../../core/units.ts';
import { cloneFile, copyExtents, createSparseFile, linkOrClone, readExactly, withFile } from '../../host/sparse.ts';
import type { Capture, RunningState } from '../../snapshots/files.ts';
import type { TemplateFiles } from '../runtime.ts';

/** The superblock of EROFS has the image's time of making and a random UUID. */
const SUPERBLOCK = { at: 1024, bytes: 128 };

interface BootParts {
  agent: string;
  root: string;
}

interface GVisorFiles extends BootParts {
  disk: string;
  state: RunningState;
  /** This file says that the saved guest has nothing but its disk. Booting that is quicker, and takes less memory. */
  bootsAfresh: string;
}

export function filesOf({ directory }: TemplateFiles): GVisorFiles {
  const at = (name: string): string => join(directory, name);
  const state = { devices: at('devices'), memory: at('memory') };
  return { agent: at('agent.erofs'), root: at('root.erofs'), disk: at('disk'), state, bootsAfresh: at('boots-afresh') };
}

/** A template keeps its own hold on the image, so that clearing the cache strands no sandbox's files. */
export async function linkBootParts(from: BootParts, to: BootParts): Promise<void> {
  for (const part of ['agent', 'root'] as const) await linkOrClone(from[part], to[part]);
}

/** Tells these images from any that were built again. It does not fail, since a missing one is reported where it is used. */
export async function digestOf({ agent, root }: BootParts): Promise<string> {
  const superblocks = await Promise.all(
    [agent, root].map(async (image) => {
      const bytes = Buffer.alloc(SUPERBLOCK.bytes);
      await withFile(image, 'r', (file) => readExactly(file, bytes, SUPERBLOCK.at)).catch(() => {});
      return bytes;
    }),
  );
  return hash('sha256', Buffer.concat(superblocks));
}

/** The memory is copied and not moved, since the kernel that saved it could still have that file open. */
export async function writeSavedGuest({ disk, running }: Capture, to: GVisorFiles): Promise<void> {
  if (!running) throw new Error('The capture has no memory.');
  await cloneFile(disk, to.disk);
  await cloneFile(running.devices, to.state.devices);
  await createSparseFile(to.state.memory, 0);
  await withFile(running.memory, 'r', (pages) =>
    withFile(to.state.memory, 'r+', (memory) => copyExtents(pages, memory, running.changed)),
  );
}

/** Gives each of a template's files, with the least size that it has when whole. */
export function leastBytesOf(template: TemplateFiles): Record<string, number> {
  const { agent, root, disk, state } = filesOf(template);
  return { [agent]: 1, [root]: 1, [disk]: template.resources.diskMiB * MIB, [state.devices]: 1, [state.memory]: 1 };
}
