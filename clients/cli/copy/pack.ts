// A local file or tree as a tar archive, under the root name that the guest agent expects.
import { createReadStream } from 'node:fs';
import { lstat, readdir, readlink, realpath } from 'node:fs/promises';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { pack, type Pack } from 'tar-stream';
import { ARCHIVE_ROOT } from './unpack.ts';

/** It follows a link at the top, as cp does, and leaves out sockets, pipes and devices. */
export async function packTree(path: string): Promise<Readable> {
  const root = await realpath(path);
  const archive = pack();
  add(archive, root, ARCHIVE_ROOT).then(
    () => archive.finalize(),
    (error: Error) => archive.destroy(error),
  );
  return Readable.from(archive, { objectMode: false });
}

async function add(archive: Pack, path: string, name: string): Promise<void> {
  const info = await lstat(path);
  const header = { name, mode: info.mode & 0o777, mtime: info.mtime };
  if (info.isFile()) {
    // A file that grows meanwhile is cut at the size that its header states.
    const content = info.size > 0 ? createReadStream(path, { end: info.size - 1 }) : Readable.from([]);
    await pipeline(content, archive.entry({ ...header, size: info.size }));
  } else if (info.isSymbolicLink()) {
    archive.entry({ ...header, type: 'symlink', linkname: await readlink(path) });
  } else if (info.isDirectory()) {
    archive.entry({ ...header, type: 'directory' });
    for (const child of await readdir(path)) await add(archive, join(path, child), `${name}/${child}`);
  }
}
