// Runs git on a host repository as its owner, without starting any program that its configuration names.
import { execFile } from 'node:child_process';
import { closeSync, existsSync, openSync, readFileSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { SEARCH_PATH } from '../../../core/program.ts';
import { fromBytes, hasRawBytes, spellBytes, toBytes } from '../../../orchestrator/runtime/guest/byte-names.ts';
import { NO_FETCH, ownerOf, RUN_NOTHING } from '../../sdk/repository/git.ts';

const MAX_OUTPUT_BYTES = 512 * 1024 * 1024;
const TIMEOUT_MS = 300_000;

/** Some tools leave an empty `.git` file to stop git's search, and a submodule that was moved has one that leads nowhere. */
export function isWorkTree(folder: string): boolean {
  const marker = join(folder, '.git');
  const isFile = statSync(toBytes(marker), { throwIfNoEntry: false })?.isFile();
  const gitFolder = isFile ? /^gitdir: ([^\r\n]+)/.exec(fromBytes(readFileSync(toBytes(marker))))?.[1] : marker;
  return gitFolder !== undefined && existsSync(toBytes(resolve(folder, gitFolder, 'HEAD')));
}

/** Lists `path` and each folder above it. */
export function upFrom(path: string): string[] {
  return dirname(path) === path ? [path] : [path, ...upFrom(dirname(path))];
}

/**
 * Returns git's output, split at NULs. Without `top`, git reads no repository. Exit code 1 means no results.
 * An explicit --git-dir skips git's ownership check, which is safe because git runs as the owner.
 */
export function askGit(top: string | undefined, args: readonly string[], input = ''): Promise<string[]> {
  return inFolder(top ?? '/', async (cwd) => {
    const tree = cwd === top ? top : '.';
    const where = top === undefined ? [] : [`--git-dir=${join(tree, '.git')}`, `--work-tree=${tree}`];
    try {
      const { variables, ...ids } = await ownerOf(top && cwd);
      const env = { PATH: SEARCH_PATH, ...variables, ...NO_FETCH };
      const options = { ...ids, env, cwd, maxBuffer: MAX_OUTPUT_BYTES, timeout: TIMEOUT_MS };
      const running = promisify(execFile)('git', [...RUN_NOTHING, ...where, ...args], {
        ...options,
        encoding: 'buffer',
      });
      running.child.stdin?.on('error', () => {}).end(toBytes(input));
      return fromBytes((await running).stdout)
        .split('\0')
        .slice(0, -1);
    } catch (cause) {
      const { code, stderr } = cause as { code?: unknown; stderr?: Buffer };
      if (code === 1) return [];
      const message = `Git cannot read ${spellBytes(top ?? "a repository's configuration")}: ${stderr?.toString().trim() || messageOf(cause)}`;
      throw new OutkeyError('host_failure', message, 'Install git or repair the repository, or copy single files.', {
        cause,
      });
    }
  });
}

/** Node passes only UTF-8 to a program, so a folder with any other name is entered through a descriptor. */
export async function inFolder<Result>(folder: string, use: (cwd: string) => Promise<Result>): Promise<Result> {
  if (!hasRawBytes(folder)) return use(folder);
  const opened = openSync(toBytes(folder), 'r');
  try {
    return await use(`/proc/self/fd/${opened}`);
  } finally {
    closeSync(opened);
  }
}
