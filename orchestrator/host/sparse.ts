// Copies of large, mostly empty files: guest memory and guest disks.
import { constants } from 'node:fs';
import { copyFile, link, open, type FileHandle } from 'node:fs/promises';
import { codeOf } from '../../core/errors.ts';
import { EVERYTHING, type Extent, union } from './extents.ts';
import { seek } from './libc.ts';

const SLICE_BYTES = 2 * 1024 * 1024;
const COPIES_IN_FLIGHT = 4;

export async function withFile<T>(path: string, flags: string, use: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await open(path, flags, 0o644);
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

/** Yields the parts of a file that are not holes. It looks no further than `ranges` make necessary. */
export function* dataExtents(file: FileHandle, ranges: readonly Extent[] = EVERYTHING): Generator<Extent> {
  let data: Extent | undefined = { start: 0, end: 0 };
  for (const range of ranges) {
    for (let at = range.start; at < range.end; at = data.end) {
      if (data.end <= at) data = nextData(file, at);
      if (!data) return;
      if (data.start >= range.end) break;
      yield { start: Math.max(data.start, at), end: Math.min(data.end, range.end) };
    }
  }
}

function nextData({ fd }: FileHandle, from: number): Extent | undefined {
  try {
    const start = seek(fd, from, 'data');
    return { start, end: seek(fd, start, 'hole') };
  } catch (error) {
    if (codeOf(error) === 'ENXIO') return undefined;
    throw error;
  }
}

export async function createSparseFile(path: string, bytes: number): Promise<void> {
  await withFile(path, 'w', (file) => file.truncate(bytes));
}

/** Makes a reflink where the file system has them, and else copies all but the holes. */
export async function cloneFile(from: string, to: string): Promise<void> {
  try {
    return await copyFile(from, to, constants.COPYFILE_FICLONE_FORCE);
  } catch {
    // This file system has no reflinks. Any other fault shows again below.
  }
  await withFile(from, 'r', async (source) => {
    await createSparseFile(to, (await source.stat()).size);
    await withFile(to, 'r+', (target) => copyExtents(source, target, dataExtents(source)));
  });
}

/** This is for a file that never changes. */
export function linkOrClone(from: string, to: string): Promise<void> {
  return link(from, to).catch(() => cloneFile(from, to));
}

/** Makes `to` the same as `from` within the extents. What is a hole in both costs nothing. */
export function copyWithin(from: string, to: string, extents: readonly Extent[]): Promise<void> {
  return withFile(from, 'r', (source) =>
    withFile(to, 'r+', (target) => {
      const data = union(dataExtents(source, extents), dataExtents(target, extents));
      return copyExtents(source, target, data);
    }),
  );
}

/** Copies extents to the same offsets in `target`. In the source, offsets count from `sourceOffset`. */
export function copyExtents(
  source: FileHandle,
  target: FileHandle,
  extents: Iterable<Extent>,
  sourceOffset = 0,
): Promise<void> {
  const queue = slices(extents);
  return severalAtOnce(async () => {
    const buffer = Buffer.allocUnsafeSlow(SLICE_BYTES);
    for (const { start, end } of queue) {
      const bytes = buffer.subarray(0, end - start);
      await readExactly(source, bytes, sourceOffset + start);
      await writeExactly(target, bytes, start);
    }
  });
}

/** Keeps the thread pool busy. It settles only when all of the work has stopped, so the caller can close its files. */
export async function severalAtOnce(work: () => Promise<void>): Promise<void> {
  const results = await Promise.allSettled(Array.from({ length: COPIES_IN_FLIGHT }, work));
  for (const result of results) if (result.status === 'rejected') throw result.reason;
}

export async function readExactly(file: FileHandle, into: Buffer, position: number): Promise<void> {
  for (let done = 0; done < into.length;) {
    const { bytesRead } = await file.read(into, done, into.length - done, position + done);
    if (bytesRead === 0) throw new RangeError(`The file ends at byte ${position + done}.`);
    done += bytesRead;
  }
}

export async function writeExactly(file: FileHandle, bytes: Buffer, position: number): Promise<void> {
  for (let done = 0; done < bytes.length;) {
    done += (await file.write(bytes, done, bytes.length - done, position + done)).bytesWritten;
  }
}

function* slices(extents: Iterable<Extent>): Generator<Extent> {
  for (const { start, end } of extents) {
    for (let at = start; at < end; at += SLICE_BYTES) yield { start: at, end: Math.min(end, at + SLICE_BYTES) };
  }
}
