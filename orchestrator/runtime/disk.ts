// A guest's disk under any runtime: a sparse file that holds ext4.
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { runProgram } from '../../core/program.ts';
import { MIB } from '../../core/units.ts';
import { type Extent, union } from '../host/extents.ts';
import { cloneFile, copyWithin, createSparseFile, withFile } from '../host/sparse.ts';
import type { Capture } from '../snapshots/files.ts';
import type { CaptureOrder } from './runtime.ts';

/** Outkey formats every disk with blocks of this size. */
const EXT4_BLOCK_BYTES = 4096;
/** The superblock starts at byte 1,024, and its second field counts the blocks. */
const EXT4_BLOCK_COUNT_AT = 1024 + 4;
const STAT_BLOCK_BYTES = 512;

/** `owner` is the user and group of the disk's top folder. */
export async function formatDisk(disk: string, diskMiB: number, owner = 0): Promise<void> {
  await createSparseFile(disk, diskMiB * MIB);
  // Holes already read as zeros, so nothing needs wiping, and the file stays a few hundred kilobytes.
  const options = `lazy_itable_init=1,lazy_journal_init=1,root_owner=${owner}:${owner}`;
  await runProgram('mkfs.ext4', [
    '-q',
    '-F',
    `-b${EXT4_BLOCK_BYTES}`,
    '-m1',
    '-O',
    '^resize_inode',
    '-E',
    options,
    disk,
  ]);
}

/** The result covers both the guest's file system and every block that the file has. */
export async function measureDisk(disk: string): Promise<number> {
  const blockCount = Buffer.alloc(4);
  await withFile(disk, 'r', (file) => file.read(blockCount, 0, 4, EXT4_BLOCK_COUNT_AT));
  return Math.max(statSync(disk).size, EXT4_BLOCK_BYTES * blockCount.readUInt32LE());
}

export function diskUsageBytes(disk: string): number {
  return STAT_BLOCK_BYTES * (statSync(disk, { throwIfNoEntry: false })?.blocks ?? 0);
}

export interface DiskSource {
  path: string;
  /** Gives the blocks that may have changed since the last call or the restore, or undefined if any may have. */
  takeChanges(): Promise<Extent[] | undefined>;
}

/** A capture that outlasts a thaw copies while the guest runs, and again, once it is frozen, what changed meanwhile. */
export async function captureDisk(
  source: DiskSource,
  folder: string,
  { outlastsThaw, isIncremental, freeze }: CaptureOrder,
): Promise<Pick<Capture, 'disk' | 'diskSinceParent'>> {
  const sinceParent = (): Promise<Extent[] | undefined> =>
    source.takeChanges().then((changes) => (isIncremental ? changes : undefined));
  if (!outlastsThaw) {
    await freeze();
    return { disk: source.path, diskSinceParent: await sinceParent() };
  }

  const disk = join(folder, 'disk');
  const copy = (changes: Extent[] | undefined): Promise<void> =>
    changes ? copyWithin(source.path, disk, changes) : cloneFile(source.path, disk);
  await createSparseFile(disk, statSync(source.path).size);
  const early = await sinceParent();
  await copy(early);
  await freeze();
  const late = await source.takeChanges();
  await copy(late);
  return { disk, diskSinceParent: early && late && union(early, late) };
}
