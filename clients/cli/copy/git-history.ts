// Keeps a git folder out of a copy if its history holds a stored secret, which the daemon cannot see in compressed files.
import { existsSync } from 'node:fs';
import { relative } from 'node:path';
import { groupBy } from '../../../core/group.ts';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import type { Loss } from '../../../orchestrator/runtime/guest/archive-header.ts';
import { toBytes } from '../../../orchestrator/runtime/guest/byte-names.ts';
import { Git, GitFailed } from '../../sdk/repository/git.ts';
import { exceeds, placeOfSecret, type Scanner, scannableObjects } from '../../sdk/repository/scan.ts';
import { route, type Transport } from '../../sdk/transport.ts';
import { inFolder } from './git.ts';
import { isGitFolder, type Selected } from './select.ts';

/** Scanning unpacks every version of every file. */
const MAX_SCANNED_MIB = 4096;
const TOO_LARGE = `its history is over ${MAX_SCANNED_MIB} MiB, too large to scan for secrets. Send it with --repo`;
/** These match paths below `objects`. */
const LOOSE_OR_PACK = /^([\da-f]{2}\/[\da-f]{38,62}|pack\/[^/]+\.pack)$/;
const TEMPORARY = /^([\da-f]{2}\/|pack\/)?(tmp_(obj|pack|idx|rev)|\.tmp-|incoming-\w{6}\/)/;

/** Paths are below the root, which is itself the empty path. */
export interface ScreenedHistories {
  readonly files: readonly Selected[];
  readonly holding: readonly string[];
  /** An interrupted git left these. It does not read them, so they cannot be scanned. */
  readonly unfinished: readonly string[];
  /** These git folders could not be scanned, so they stay out too. */
  readonly lost: readonly Loss[];
}

interface ObjectFile extends Selected {
  readonly gitFolder: string;
  readonly isUnfinished: boolean;
}

/** The first of `selected` is the root. */
export async function screenHistories(
  daemon: Transport,
  sandbox: string,
  selected: readonly Selected[],
): Promise<ScreenedHistories> {
  const objectFiles = selected.flatMap((item) => asObjectFile(item) ?? []);
  if (objectFiles.length === 0) return { files: selected, holding: [], unfinished: [], lost: [] };
  const subject = (await daemon.call<SandboxView>('GET', route`/v1/sandboxes/${sandbox}`)).subject ?? undefined;
  const unfinished = objectFiles.filter(({ isUnfinished }) => isUnfinished).map(({ inner }) => inner);
  const finished = objectFiles.filter(({ isUnfinished }) => !isUnfinished);
  const holding: string[] = [];
  const lost: Loss[] = [];
  for (const [gitFolder, stored] of groupBy(finished, (file) => file.gitFolder)) {
    const root = selected[0]?.path ?? '';
    const path = isWithin(gitFolder, root) ? '' : relative(root, gitFolder);
    const outcome = exceeds(stored, MAX_SCANNED_MIB)
      ? { reason: TOO_LARGE }
      : await scan({ daemon, subject }, gitFolder);
    if (outcome === 'holds a secret') holding.push(path);
    else if (outcome !== 'clean') lost.push({ path, ...outcome });
  }
  const [folders, leftovers] = [[...holding, ...lost.map(({ path }) => path)], new Set(unfinished)];
  const files = selected.filter(({ inner }) => !leftovers.has(inner) && !folders.some((path) => isWithin(path, inner)));
  return { files, holding, unfinished, lost };
}

function asObjectFile(item: Selected): ObjectFile | undefined {
  const [, gitFolder, name = ''] = /^(.*)\/objects\/(.+)$/s.exec(item.path) ?? [];
  if (item.type !== 'file' || gitFolder === undefined) return undefined;
  const isTemporary = TEMPORARY.test(name);
  if (!(isTemporary || LOOSE_OR_PACK.test(name)) || !isGitFolder(gitFolder)) return undefined;
  const lacksIndex = name.endsWith('.pack') && !existsSync(toBytes(item.path.replace(/pack$/, 'idx')));
  return { ...item, gitFolder, isUnfinished: isTemporary || lacksIndex };
}

function scan(
  scanner: Omit<Scanner, 'git'>,
  gitFolder: string,
): Promise<'clean' | 'holds a secret' | { reason: string }> {
  return inFolder(gitFolder, async (cwd) => {
    // A removed submodule's folder names a work tree that is gone.
    const git = (await Git.in(cwd)).with({ env: { GIT_DIR: '.', GIT_WORK_TREE: '.' } });
    try {
      const objects = await scannableObjects(git, 'all');
      if (exceeds(objects, MAX_SCANNED_MIB)) return { reason: TOO_LARGE };
      return (await placeOfSecret({ ...scanner, git }, objects)) ? 'holds a secret' : 'clean';
    } catch (error) {
      if (!(error instanceof GitFailed)) throw error;
      return { reason: `git cannot read its history, to scan it for secrets: ${error.complaint}` };
    }
  });
}

function isWithin(folder: string, path: string): boolean {
  return folder === '' || path === folder || path.startsWith(`${folder}/`);
}
