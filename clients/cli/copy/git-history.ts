// Keeps a git folder out of a copy if its history holds a stored secret, which the daemon cannot see in compressed files.
import { basename, dirname } from 'node:path';
import { MIB } from '../../../core/units.ts';
import type { Loss } from '../../../orchestrator/runtime/guest/archive-header.ts';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { Git, GitFailed } from '../../sdk/repository/git.ts';
import { holdingSecrets, type Scanner, scannableObjects } from '../../sdk/repository/scan.ts';
import { route, type Transport } from '../../sdk/transport.ts';
import { inFolder } from './git.ts';
import { isGitFolder, type Selected } from './select.ts';

/** Scanning unpacks every version of every file. */
const MAX_SCANNED_MIB = 4096;
const TOO_LARGE = `its history is over ${MAX_SCANNED_MIB} MiB, too large to scan for secrets. Send it with --repo`;

/** Paths are below the root, which is itself the empty path. */
export interface ScreenedHistories {
  readonly files: readonly Selected[];
  readonly holding: readonly string[];
  /** These git folders could not be scanned, so they stay out too. */
  readonly lost: readonly Loss[];
}

export async function screenHistories(
  daemon: Transport,
  sandbox: string,
  selected: readonly Selected[],
): Promise<ScreenedHistories> {
  const stores = selected.filter(
    ({ type, path }) => type === 'directory' && basename(path) === 'objects' && isGitFolder(dirname(path)),
  );
  if (stores.length === 0) return { files: selected, holding: [], lost: [] };
  const subject = (await daemon.call<SandboxView>('GET', route`/v1/sandboxes/${sandbox}`)).subject ?? undefined;
  const holding: string[] = [];
  const lost: Loss[] = [];
  for (const store of stores) {
    const path = dirname(store.inner).replace(/^\.$/, '');
    const stored = selected.filter(({ inner }) => isWithin(store.inner, inner));
    const outcome = isTooLarge(stored) ? { reason: TOO_LARGE } : await scan({ daemon, subject }, dirname(store.path));
    if (outcome === 'holds a secret') holding.push(path);
    else if (outcome !== 'clean') lost.push({ path, ...outcome });
  }
  const leftOut = [...holding, ...lost.map(({ path }) => path)];
  return { files: selected.filter(({ inner }) => !leftOut.some((path) => isWithin(path, inner))), holding, lost };
}

function scan(
  scanner: Omit<Scanner, 'git'>,
  gitFolder: string,
): Promise<'clean' | 'holds a secret' | { reason: string }> {
  return inFolder(gitFolder, async (cwd) => {
    const git = (await Git.in(cwd)).with({ env: { GIT_DIR: '.' } });
    try {
      const objects = await scannableObjects(git, 'all');
      if (isTooLarge(objects)) return { reason: TOO_LARGE };
      return (await holdingSecrets({ ...scanner, git }, objects)).length > 0 ? 'holds a secret' : 'clean';
    } catch (error) {
      if (!(error instanceof GitFailed)) throw error;
      return { reason: `git cannot read its history, to scan it for secrets: ${error.complaint}` };
    }
  });
}

function isTooLarge(items: readonly { size: number }[]): boolean {
  return items.reduce((sum, { size }) => sum + size, 0) > MAX_SCANNED_MIB * MIB;
}

function isWithin(folder: string, path: string): boolean {
  return folder === '' || path === folder || path.startsWith(`${folder}/`);
}
