// Receives a build's context. The files' bytes go end to end into one file of the host, and are never unpacked there.
import { createReadStream } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import { MIB } from '../../core/units.ts';
import { freeBytes } from '../host/disk-space.ts';
import type { ArchiveEntry } from '../runtime/guest/archive.ts';
import { BuildContext, type ContextFile } from './context.ts';

/** In a request's archive, the recipe comes first, and the context is a folder after it. */
export const RECIPE_ENTRY = 'recipe.json';
export const CONTEXT_ENTRY = 'context';

export const MAX_CONTEXT_FILES = 200_000;
export const MAX_CONTEXT_BYTES = 4096 * MIB;
const MAX_NAME_CHARACTERS = 4096;
const MAX_ALL_NAMES_CHARACTERS = 32 * MIB;
/** These are the signatures of gzip, bzip2, xz, zstd and tar, in hexadecimal. */
const ARCHIVE = /^(1f8b08|425a68|fd377a585a00|28b52ffd|.{514}7573746172)/;
const SIGNATURE_BYTES = 262;

export function contextTooLarge(limit: string): OutkeyError {
  const fix = 'Leave out what the build does not need, in .dockerignore.';
  return new OutkeyError('too_large', `The context has more than ${limit}.`, fix);
}

/** The result can be read for as long as `folder` is there. */
export async function spoolContext(
  entries: AsyncIterable<ArchiveEntry> | Iterable<ArchiveEntry>,
  folder: string,
): Promise<BuildContext> {
  const context = new BuildContext();
  const path = join(folder, 'context');
  const maxBytes = Math.min(MAX_CONTEXT_BYTES, freeBytes(folder) / 2);
  const used = { files: 0, characters: 0, bytes: 0, spooledBytes: 0 };
  const filesByName = new Map<string, ContextFile>();
  const spool = await open(path, 'ax', 0o600);

  function count(size: number): void {
    if ((used.bytes += size) <= maxBytes) return;
    const reason = maxBytes < MAX_CONTEXT_BYTES ? ", half of the host's free space" : '';
    throw contextTooLarge(`${Math.floor(maxBytes / MIB)} MiB${reason}`);
  }

  async function receive({ header, content }: ArchiveEntry): Promise<ContextFile> {
    const { type, name, size = 0, linkname } = header;
    const common = { mode: (header.mode ?? 0o644) & 0o7777, mtime: header.mtime ?? new Date() };
    if (type === 'directory') return { ...common, type, children: new Map() };
    if (type === 'symlink' && linkname && size === 0) return { ...common, type, linkname };
    // A hard link becomes a copy, so it counts as one.
    const linked = type === 'link' && filesByName.get(linkname ?? '');
    if (linked) {
      if (linked.type === 'file') count(linked.size);
      return linked;
    }
    if (type !== 'file') throw invalidInput(`${name} is not a file, a folder or a symbolic link.`, 'Leave it out.');
    count(size);
    const start = used.spooledBytes;
    used.spooledBytes += size;
    const looksLikeArchive = ARCHIVE.test((await append(spool, content)).toString('hex'));
    return { ...common, type, size, looksLikeArchive, read: readerOf(path, start, size) };
  }

  try {
    for await (const entry of entries) {
      const { name, linkname } = entry.header;
      if (Math.max(name.length, linkname?.length ?? 0) > MAX_NAME_CHARACTERS)
        throw contextTooLarge(`${MAX_NAME_CHARACTERS} characters in one path`);
      if ((used.characters += name.length + (linkname?.length ?? 0)) > MAX_ALL_NAMES_CHARACTERS)
        throw contextTooLarge(`${MAX_ALL_NAMES_CHARACTERS / MIB} MiB of paths`);
      if (used.files++ > MAX_CONTEXT_FILES) throw contextTooLarge(`${MAX_CONTEXT_FILES} files`);
      const [top, ...names] = name.replace(/\/$/, '').split('/');
      if (top !== CONTEXT_ENTRY)
        throw invalidInput(`The archive has an entry ${name}.`, `Put the files under ${CONTEXT_ENTRY}/.`);
      const file = await receive(entry);
      if (file.type !== 'directory') filesByName.set(name, file);
      if (names.length > 0 || file.type !== 'directory') context.add(names.join('/'), file);
    }
    return context;
  } finally {
    await spool.close();
  }
}

/** Returns the content's first bytes. */
async function append(spool: FileHandle, content: ArchiveEntry['content']): Promise<Buffer> {
  let head = Buffer.alloc(0);
  for await (const chunk of content) {
    if (head.length < SIGNATURE_BYTES) head = Buffer.concat([head, chunk.subarray(0, SIGNATURE_BYTES)]);
    await spool.appendFile(chunk);
  }
  return head;
}

function readerOf(path: string, start: number, size: number): () => ArchiveEntry['content'] {
  return async function* () {
    if (size > 0) yield* createReadStream(path, { start, end: start + size - 1 });
  };
}
