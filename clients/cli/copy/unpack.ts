// Unpacks what a hostile guest sent, with the caller's rights. Nothing is written outside the target, or through a link.
import { randomUUID } from 'node:crypto';
import { lstat, mkdir, open, rename, rm, symlink, unlink, utimes, writeFile as store } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import { extract, type ExtractEvents } from 'tar-stream';
import { codeOf, messageOf, OutkeyError } from '../../../core/errors.ts';

type Entry = ExtractEvents['entry'][1];

/** An archive holds one file or tree, always under this name, so that the guest never picks a name at the top. */
export const ARCHIVE_ROOT = 'item';

/** `target` is what the archive's root becomes. `onSkip` hears of each link that was left out. */
export async function unpackTree(source: Readable, target: string, onSkip: (reason: string) => void): Promise<void> {
  const archive = extract();
  source.on('error', (error) => archive.destroy(error)).pipe(archive);
  /** Real folders that this archive has named. Only they can hold its other entries. */
  const folders = new Set<string>();
  let entries = 0;
  try {
    for await (const entry of archive) {
      const { name, type, linkname } = entry.header;
      const [root, ...segments] = name.replace(/\/$/, '').split('/');
      const plain = root === ARCHIVE_ROOT && segments.every((segment) => !/^\.{0,2}$|\0/.test(segment));
      const placed =
        entries++ === 0 ? segments.length === 0 : segments.length > 0 && folders.has(segments.slice(0, -1).join('/'));
      if (!plain || !placed) throw hostile(`an entry named "${name}", which is not in the tree`);
      const path = join(target, ...segments);

      if (type === 'directory') {
        await makeFolder(path, entry);
        folders.add(segments.join('/'));
      } else if (type === 'file') {
        await writeFile(path, entry);
      } else if (type !== 'symlink') {
        throw hostile(`"${name}" as a ${type}`);
      } else if (staysInside(linkname ?? '', segments.length - 1)) {
        await clear(path);
        await symlink(linkname ?? '', path);
      } else {
        onSkip(`${path} is a link to ${linkname}, which is outside the copy`);
      }
      entry.resume();
    }
    if (entries === 0) throw hostile('an empty archive');
  } catch (error) {
    if (error instanceof OutkeyError) throw error;
    const local = error instanceof Error && 'path' in error;
    const fix = local
      ? 'Copy to another place.'
      : 'See daemon.log in the home folder, which has the cause if the guest gave one.';
    throw new OutkeyError(local ? 'invalid_input' : 'guest_failure', `The copy broke off: ${messageOf(error)}.`, fix);
  } finally {
    source.destroy();
  }
}

/** Going up is allowed only at the start, where the folders are known to be real ones. */
function staysInside(link: string, depth: number): boolean {
  const segments = link.split('/').filter((segment) => segment !== '.');
  const ups = segments.filter((segment) => segment === '..').length;
  return (
    link !== '' && !link.startsWith('/') && ups <= depth && segments.slice(0, ups).every((segment) => segment === '..')
  );
}

async function makeFolder(path: string, { header }: Entry): Promise<void> {
  if ((await lstat(path).catch(() => undefined))?.isDirectory()) return;
  // Fails on a link or a file that is there already.
  await mkdir(path, { mode: ((header.mode ?? 0) & 0o777) | 0o700 });
}

async function writeFile(path: string, entry: Entry): Promise<void> {
  const { mode = 0o644, mtime = new Date() } = entry.header;
  const old = await lstat(path).catch(() => undefined);
  if (old && !old.isFile() && !old.isSymbolicLink())
    throw new OutkeyError('invalid_input', `${path} is in the way, and is not a file.`, 'Copy to another place.');
  // The old file stays until the new one is whole.
  const partial = join(dirname(path), `.outkey-${randomUUID()}`);
  // Without set-user-id bits, and under the caller's umask.
  const file = await open(partial, 'wx', mode & 0o777);
  try {
    await store(file, entry as AsyncIterable<Buffer>);
    await rename(partial, path);
  } catch (error) {
    await rm(partial);
    throw error;
  } finally {
    await file.close();
  }
  await utimes(path, mtime, mtime).catch(() => {});
}

/** Removes a file or link that is in the way. A folder is never removed, and a device or a pipe is not ours to remove. */
async function clear(path: string): Promise<void> {
  const info = await lstat(path).catch((error: unknown) =>
    codeOf(error) === 'ENOENT' ? undefined : Promise.reject(error),
  );
  if (info?.isFile() || info?.isSymbolicLink()) await unlink(path);
}

function hostile(what: string): OutkeyError {
  return new OutkeyError(
    'guest_failure',
    `The guest sent ${what}.`,
    'Its agent is not the real one. Remove the sandbox.',
  );
}
