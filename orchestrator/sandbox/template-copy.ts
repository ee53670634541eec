// Copies files of a build's context into its sandbox, through the screen for secrets that any upload passes.
import { posix } from 'node:path';
import { z } from 'zod';
import { codeOf, invalidInput } from '../../core/errors.ts';
import { ARCHIVE_ROOT } from '../runtime/guest/archive-header.ts';
import { type ArchiveEntry, writeArchive } from '../runtime/guest/archive.ts';
import { fileSchema } from '../runtime/guest/files.ts';
import type { Account } from '../templates/accounts.ts';
import type { ContextFile } from '../templates/context.ts';
import type { Copy } from '../templates/plan.ts';
import type { Progress } from '../templates/template.ts';
import { MAX_CONTEXT_FILES } from '../templates/spool.ts';
import { type Builder, run } from './template-steps.ts';

const PATHS_PER_COMMAND = 100;

const described = fileSchema.extend({
  details: z.object({ resolved: z.string().max(8192).optional(), resolvedType: z.string().optional() }).optional(),
});

interface Placed {
  /** This is the file's absolute path in the guest. */
  path: string;
  file: ContextFile;
  mode: number;
}

export async function copyIntoGuest(builder: Builder, copy: Copy, owner: Account, progress: Progress): Promise<void> {
  const { sources, destination } = copy;
  const [first] = sources;
  if (!first) return;
  const found = await stat(builder, destination);
  const path = posix.resolve('/', found?.details?.resolved ?? destination);
  const isFolder = destination.endsWith('/') || (found?.details?.resolvedType ?? found?.type) === 'directory';
  if (sources.length > 1 && !isFolder)
    throw invalidInput(`Several files cannot be copied to the one file ${path}.`, 'End the destination with a slash.');

  const isTree = isFolder || first.file.type === 'directory';
  const folder = isTree ? path : posix.dirname(path);
  const placed = new Map<string, Placed>();
  let count = 0;
  // Later sources replace the files of earlier ones, and a folder stays ahead of its contents.
  function place(path: string, file: ContextFile): void {
    if (++count > MAX_CONTEXT_FILES)
      throw invalidInput(`One step copies at most ${MAX_CONTEXT_FILES} files.`, 'Name each source once.');
    if (!path.startsWith(folder)) throw invalidInput(`${path} is outside ${folder}.`, 'Give the file a plain name.');
    placed.set(path, { path, file, mode: copy.mode ?? file.mode });
    if (file.type === 'directory') for (const [name, child] of file.children) place(posix.join(path, name), child);
  }
  for (const { name, file } of sources) {
    if (file.type !== 'directory') place(isTree ? posix.join(path, name) : path, file);
    else for (const [inner, child] of file.children) place(posix.join(path, inner), child);
  }

  const uncertain = await findUncertain(builder, folder, placed.values(), progress.signal);
  const bytes = writeArchive(entriesOf(folder, placed.values()));
  const target = { path: folder, name: '.', user: owner.name, privileged: true };
  await builder.files.unpack(builder.actor, builder.id, target, {
    bytes,
    signal: progress.signal,
    skipsSecrets: false,
    listsLosses: false,
  });
  await setOwnersAndModes(builder, uncertain, owner, progress);
}

function* entriesOf(folder: string, files: Iterable<Placed>): Generator<ArchiveEntry> {
  // The agent makes this folder if it is missing, and otherwise leaves it as it is.
  yield { header: { name: ARCHIVE_ROOT, type: 'directory', mode: 0o755 }, content: [] };
  for (const { path, file, mode } of files) {
    const header = { name: posix.join(ARCHIVE_ROOT, path.slice(folder.length)), mode, mtime: file.mtime };
    if (file.type === 'file') yield { header: { ...header, type: 'file', size: file.size }, content: file.read() };
    else if (file.type === 'symlink')
      yield { header: { ...header, type: 'symlink', linkname: file.linkname }, content: [] };
    else yield { header: { ...header, type: 'directory' }, content: [] };
  }
}

/** The agent leaves existing folders as they are, masks the modes of new ones, and sets no special bits. */
async function findUncertain(
  builder: Builder,
  root: string,
  files: Iterable<Placed>,
  signal: AbortSignal,
): Promise<Placed[]> {
  const uncertain: Placed[] = [];
  const existing = new Set([root]);
  for (const each of files) {
    const { path, file, mode } = each;
    signal.throwIfAborted();
    if (file.type === 'directory' && existing.has(posix.dirname(path)) && (await stat(builder, path)))
      existing.add(path);
    const unpacked = file.type === 'directory' ? (mode & 0o755) | 0o700 : mode & 0o777;
    if (file.type !== 'symlink' && (existing.has(path) || unpacked !== mode)) uncertain.push(each);
  }
  return uncertain;
}

/** Has the image's own programs set the owners and modes that the agent did not. */
async function setOwnersAndModes(
  builder: Builder,
  files: readonly Placed[],
  owner: Account,
  progress: Progress,
): Promise<void> {
  const pathsByCommand = new Map<string, string[]>();
  const add = (command: string, path: string): unknown =>
    pathsByCommand.get(command)?.push(path) ?? pathsByCommand.set(command, [path]);
  for (const { path, mode } of files) {
    progress.signal.throwIfAborted();
    const found = await stat(builder, path);
    if (!found || found.type === 'symlink') continue;
    if (found.uid !== owner.uid || found.gid !== owner.gid) add(`chown ${owner.uid}:${owner.gid}`, path);
    // With fewer than five digits, GNU chmod keeps a folder's special bits.
    if (found.mode !== mode) add(`chmod ${mode.toString(8).padStart(5, '0')}`, path);
  }
  for (const [words, paths] of pathsByCommand) {
    for (let start = 0; start < paths.length; start += PATHS_PER_COMMAND) {
      const command = [...words.split(' '), ...paths.slice(start, start + PATHS_PER_COMMAND)];
      if ((await run(builder, { command, user: 'root', cwd: '/', env: {} }, progress)) === 0) continue;
      const fix = 'Use an image that has chown and chmod, or copy into a new folder with --chmod=755.';
      throw invalidInput(`The copy needs \`${words} ${paths[start]}\`, which failed.`, fix);
    }
  }
}

async function stat({ files, actor, id }: Builder, path: string): Promise<z.output<typeof described> | undefined> {
  const request = { op: 'stat', path, user: 'root', detailed: true };
  try {
    return await files.inspect(actor, id, (agent) => agent.ask(request, described));
  } catch (error) {
    if (codeOf(error) === 'not_found') return undefined;
    throw error;
  }
}
