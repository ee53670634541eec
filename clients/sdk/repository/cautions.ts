// Finds the changed files that a developer's machine or a CI service would act on without being asked to.
import { relative, resolve } from 'node:path';
import { GitFailed, nameOf } from './git.ts';
import { type LocalRepository, MODES, type TreeChange } from './local.ts';
import { runnerOf } from './runners.ts';

const BY_MODE: Readonly<Record<string, string>> = {
  [MODES.link]: 'link',
  [MODES.submodule]: 'submodule, whose files are not included',
};

/** Gives the reason to look closely at each change, if there is one. The user's own repository adds two. */
export async function cautionsFor(
  changes: readonly TreeChange[],
  local: LocalRepository | undefined,
): Promise<(string | undefined)[]> {
  const added = changes.filter(({ before }) => before.mode === MODES.absent).map(({ path }) => path);
  const [hooksPath, isIgnored] = await Promise.all([local?.git.hooksPath(), local && findIgnored(local, added)]);
  const hooks = local && hooksPath && relative(local.top, resolve(local.top, hooksPath));
  return changes.map(({ path, after }) =>
    isIgnored?.(path)
      ? 'ignored here, so a checkout overwrites your own'
      : (runnerOf(nameOf(path), hooks) ?? BY_MODE[after.mode]),
  );
}

async function findIgnored({ git }: LocalRepository, paths: readonly string[]): Promise<(path: string) => boolean> {
  if (paths.length === 0) return () => false;
  // The "./" keeps a name that starts with a colon from being read as a pattern.
  const asked = paths.map((path) => `./${path}\0`).join('');
  try {
    const ignored = new Set(await git.list(['check-ignore', '--no-index', '-z', '--stdin'], asked));
    return (path) => ignored.has(`./${path}`);
  } catch (error) {
    if (!(error instanceof GitFailed)) throw error;
    // Git exits with 1 if none is ignored. It gives up at a path beyond a link, and any of them may then be.
    const suspects = new Set(error.exitCode === 1 ? [] : paths);
    return (path) => suspects.has(path);
  }
}
