// Packs selected local files as a tar archive. A file that cannot be read is reported, and the rest go on.
import { closeSync, constants, fstatSync, openSync, readlinkSync, readSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import {
  ARCHIVE_ROOT,
  attributesLost,
  type EntryHeader,
  headerOfLoss,
  splitTime,
} from '../../../orchestrator/runtime/guest/archive-header.ts';
import { type ArchiveEntry, writeArchive } from '../../../orchestrator/runtime/guest/archive.ts';
import { fromBytes, toBytes } from '../../../orchestrator/runtime/guest/byte-names.ts';
import { attributesOf, unreadable } from './host-files.ts';
import type { CopyReport } from './report.ts';
import type { Selected } from './select.ts';

const CHUNK_BYTES = 1024 * 1024;
/** A link or a pipe may have taken the file's place since it was selected. */
const OPEN_FLAGS = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;

const scratch = Buffer.alloc(CHUNK_BYTES);

/** Packs the files under the root name that the guest agent expects. `source` is the root as the user named it. */
export function packFiles(source: string, files: readonly Selected[], report: CopyReport): Readable {
  const regular = files.filter(({ type }) => type !== 'directory');
  const sizes = new Map(regular.map(({ path, inode, size }) => [inode ?? path, size]));
  report.expect(
    regular.length,
    [...sizes.values()].reduce((sum, size) => sum + size, 0),
  );
  return Readable.from(writeArchive(entriesOf(source, files, report)), { objectMode: false });
}

function* entriesOf(source: string, files: readonly Selected[], report: CopyReport): Generator<ArchiveEntry, void> {
  /** The names under which files with several links were first sent. */
  const sent = new Map<string | undefined, string>();
  for (const file of files) {
    const { path, inner, type, mode, modifiedNs, inode, content } = file;
    const header: EntryHeader = { name: join(ARCHIVE_ROOT, inner), type, mode, ...splitTime(modifiedNs) };
    const first = sent.get(inode);
    let reason: string | undefined;
    try {
      if (type === 'directory') yield { header, content: [] };
      else if (type === 'symlink')
        yield { header: { ...header, linkname: fromBytes(readlinkSync(toBytes(path), 'buffer')) }, content: [] };
      else if (content) yield { header: { ...header, size: content.length }, content: [content] };
      else if (first !== undefined) yield { header: { ...header, type: 'link', linkname: first }, content: [] };
      else reason = yield* fileEntries(file, header, report);
    } catch (error) {
      reason = unreadable(error);
    }
    if (reason === undefined && inode !== undefined && !content && first === undefined) sent.set(inode, header.name);
    reason ??= attributesLost(attributesOf(path));
    if (reason !== undefined) report.lose(join(source, inner), reason);
    if (type !== 'directory') report.advance(1, 0);
  }
}

/** Returns the reason if the file is lost. A large file that grows meanwhile is cut at the size that its header states. */
function* fileEntries(
  { path, inner }: Selected,
  header: EntryHeader,
  report: CopyReport,
): Generator<ArchiveEntry, string | undefined> {
  const file = openSync(toBytes(path), OPEN_FLAGS);
  let reason: string | undefined;
  function* chunks(start: Buffer, size: number): Generator<Buffer, void> {
    for (let [chunk, left] = [start, size]; ;) {
      report.advance(0, chunk.length);
      yield chunk;
      if ((left -= chunk.length) === 0) return;
      // After a failure these zeros are padding, since the header has promised the size.
      chunk = Buffer.alloc(Math.min(left, CHUNK_BYTES));
      try {
        if (reason === undefined && fill(file, chunk) < chunk.length) reason = 'it shrank while it was being copied';
      } catch (error) {
        reason = unreadable(error);
      }
    }
  }
  try {
    const info = fstatSync(file);
    if (!info.isFile()) return 'it was replaced while it was being copied';
    // A small file's size is what was read, since it may have changed, and the files of /proc and /sys misstate theirs.
    const start = Buffer.from(scratch.subarray(0, fill(file, scratch)));
    const size = start.length < CHUNK_BYTES ? start.length : info.size;
    if (size < start.length) return 'it holds more than its stated size';
    yield { header: { ...header, size }, content: chunks(start, size) };
    if (reason !== undefined) yield { header: headerOfLoss({ path: inner, reason }), content: [] };
    return reason;
  } finally {
    closeSync(file);
  }
}

/** Reads until the buffer is full or the file ends. */
function fill(file: number, buffer: Buffer): number {
  let filled = 0;
  for (let count = 1; count > 0 && filled < buffer.length; filled += count)
    count = readSync(file, buffer, filled, buffer.length - filled, null);
  return filled;
}
