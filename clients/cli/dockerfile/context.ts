// Selects the files of a build's context. No link is followed here, so nothing outside the folder is ever read.
import { constants, type Stats } from 'node:fs';
import { lstat, open, readdir, readlink } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { invalidInput, messageOf, OutkeyError } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import type { ArchiveEntry } from '../../../orchestrator/runtime/guest/archive.ts';
import { hasWildcard, nameMatcher } from '../../../orchestrator/templates/glob.ts';
import {
  CONTEXT_ENTRY,
  contextTooLarge,
  MAX_CONTEXT_BYTES,
  MAX_CONTEXT_FILES,
} from '../../../orchestrator/templates/spool.ts';
import type { IgnoreRules } from './ignore.ts';

export interface Selected {
  /** This path is relative to the context. */
  path: string;
  info: Stats;
}

/** Gives the files that `sources` may name, each folder before its contents. The source `.` names them all. */
export async function selectContext(root: string, rules: IgnoreRules, sources: readonly string[]): Promise<Selected[]> {
  const patterns = sources.map((source) =>
    posix
      .resolve('/', source)
      .split('/')
      .filter(Boolean)
      .map((part) => (hasWildcard(part) ? nameMatcher(part) : (name: string) => name === part)),
  );
  const selected: Selected[] = [];
  let [bytes, namesLink] = [0, false];

  /** `wanted` holds what is left of each pattern that leads to this folder. An empty one wants everything. */
  async function visit(folder: string, wanted: typeof patterns): Promise<void> {
    for (const name of (await readdir(join(root, folder))).sort()) {
      const path = join(folder, name);
      const matching = wanted.filter(([first]) => first?.(name) ?? true);
      if (matching.length === 0) continue;
      const isIgnored = rules.ignores(path);
      if (isIgnored && !rules.mayKeepInside(path)) continue;
      const info = await lstat(join(root, path));
      if (info.isSocket() || (isIgnored && !info.isDirectory())) continue;
      if (!info.isFile() && !info.isDirectory() && !info.isSymbolicLink())
        throw invalidInput(`${join(root, path)} is a pipe or a device.`, 'Leave it out, in .dockerignore.');
      namesLink ||= info.isSymbolicLink() && matching.some((parts) => parts.length > 0);
      const count = selected.push({ path, info });
      if (count > MAX_CONTEXT_FILES) throw contextTooLarge(`${MAX_CONTEXT_FILES} files`);
      if (info.isFile() && (bytes += info.size) > MAX_CONTEXT_BYTES)
        throw contextTooLarge(`${MAX_CONTEXT_BYTES / MIB} MiB`);
      const rest = matching.map((parts) => parts.slice(1));
      if (info.isDirectory()) await visit(path, rest);
      if (isIgnored && selected.length === count) selected.pop();
    }
  }

  await visit('', patterns).catch(unreadable);
  // The daemon follows a link that is a source, within the context, so its target could be any file.
  return namesLink ? selectContext(root, rules, ['.']) : selected;
}

export async function* contextEntries(root: string, files: readonly Selected[]): AsyncGenerator<ArchiveEntry, void> {
  for (const { path, info } of files) {
    const header = { name: join(CONTEXT_ENTRY, path), mode: info.mode & 0o7777, mtime: info.mtime };
    if (info.isFile())
      yield { header: { ...header, type: 'file', size: info.size }, content: contentOf(join(root, path), info) };
    else if (info.isDirectory()) yield { header: { ...header, type: 'directory' }, content: [] };
    else {
      const linkname = await readlink(join(root, path)).catch(unreadable);
      yield { header: { ...header, type: 'symlink', linkname }, content: [] };
    }
  }
}

async function* contentOf(path: string, seen: Stats): AsyncGenerator<Buffer, void> {
  if (seen.size === 0) return;
  const file = await open(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK).catch(unreadable);
  try {
    // A folder on the way may have become a link since the file was selected.
    const { dev, ino, size } = await file.stat();
    if (dev !== seen.dev || ino !== seen.ino || size !== seen.size)
      throw invalidInput(`${path} changed while it was being sent.`, 'Build again, or leave it out in .dockerignore.');
    yield* file.createReadStream({ end: size - 1, autoClose: false });
  } finally {
    await file.close();
  }
}

function unreadable(cause: unknown): never {
  if (cause instanceof OutkeyError) throw cause;
  const fix = 'Make it readable, with a name in UTF-8, or leave it out in .dockerignore.';
  throw invalidInput(`Cannot read the context: ${messageOf(cause)}.`, fix, { cause });
}
