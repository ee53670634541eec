// A fake guest's `pack` and `unpack`. It can read every file, so it never lists a loss.
import { posix } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { ARCHIVE_ROOT, lossIn, nanosecondsOf, splitTime } from '../../../orchestrator/runtime/guest/archive-header.ts';
import { type ArchiveEntry, readArchive, writeArchive } from '../../../orchestrator/runtime/guest/archive.ts';
import { fromBytes, toBytes } from '../../../orchestrator/runtime/guest/byte-names.ts';
import { Failure } from './connection.ts';
import type { Account, Files, Inode } from './files.ts';

export function pack(files: Files, root: string): Promise<Buffer> {
  const sent = new Map<Inode, string>();
  const entries = [root, ...files.under(root)].map((path): ArchiveEntry => {
    const inode = files.get(path);
    const { type, mode, data, modifiedMs } = inode;
    const name = posix.join(ARCHIVE_ROOT, path.slice(root.length));
    const header = { name, type, mode, ...splitTime(BigInt(modifiedMs) * 1_000_000n) };
    if (sent.has(inode)) return { header: { ...header, type: 'link', linkname: sent.get(inode) }, content: [] };
    sent.set(inode, name);
    const linkname = type === 'symlink' ? fromBytes(data) : undefined;
    return { header: { ...header, size: data.length, linkname }, content: [data] };
  });
  return buffer(writeArchive(entries));
}

export async function unpack(
  files: Files,
  { account, root }: { account: Account; root: string },
  archive: Buffer,
  whenRunning: () => Promise<void>,
): Promise<void> {
  const pathOf = (name: string): string => {
    const [top, ...rest] = posix.normalize(name).split('/');
    if (top !== ARCHIVE_ROOT) throw new Failure('invalid_input', `the archive's entries must be under ${ARCHIVE_ROOT}`);
    return posix.resolve(root, ...rest);
  };
  const entries = [];
  for await (const { header, content } of readArchive(Readable.from([archive]))) {
    const loss = lossIn(header);
    if (!loss) entries.push({ header, data: await buffer(Readable.from(content)) });
    else if (
      entries.at(-1)?.header.type === 'file' &&
      entries.at(-1).header.name === posix.join(ARCHIVE_ROOT, loss.path)
    )
      entries.pop();
  }
  for (const { header, data } of entries) {
    const { type, mode, linkname } = header;
    const path = pathOf(header.name);
    await whenRunning();
    if (type === 'link') files.link(account, pathOf(linkname), path);
    else if (type === 'file') files.create(account, path, { type, mode, data });
    else if (type === 'symlink') files.create(account, path, { type, mode: 0o777, data: toBytes(linkname) });
    else if (files.makeFolder(account, path) || path !== root) files.change(files.follow(path), { mode });
    files.change(path, { modifiedMs: Number(nanosecondsOf(header) / 1_000_000n) });
  }
}
