// Selects the local files that go into a guest. Files that git ignores are skipped unless they were named as the source.
import { type BigIntStats, existsSync, lstatSync, readFileSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { OutkeyError } from '../../../core/errors.ts';
import type { Loss } from '../../../orchestrator/runtime/guest/archive-header.ts';
import { fromBytes, hasRawBytes, toBytes } from '../../../orchestrator/runtime/guest/byte-names.ts';
import { cleanerOf } from './git-credentials.ts';
import { askGit, isWorkTree, upFrom } from './git.ts';
import { namesIn, unreadable } from './host-files.ts';
import { isStagingName } from './staging.ts';

export interface Selected {
  readonly path: string;
  /** The path below the root. */
  readonly inner: string;
  readonly type: 'file' | 'directory' | 'symlink';
  readonly mode: number;
  readonly size: number;
  readonly modifiedNs: bigint;
  /** Identifies a file that has several hard links. */
  readonly inode: string | undefined;
  /** Replacement content, if the file had credentials removed. */
  readonly content?: Buffer | undefined;
}

/** In `files`, a folder precedes its contents. The other lists have paths below the root. */
export interface Selection {
  readonly files: Selected[];
  readonly ignored: string[];
  /** Files that go in without the credentials that they hold. */
  readonly cleaned: string[];
  readonly lost: Loss[];
}

interface GitContext {
  readonly ignored: ReadonlySet<string>;
  /** The enclosing git directory, such as `.git`. */
  readonly gitFolder: string | undefined;
}

/** `root` must be a real path, without symbolic links. This throws if the root itself cannot be read. */
export async function selectTree(root: string): Promise<Selection> {
  const selection: Selection = { files: [], ignored: [], cleaned: [], lost: [] };
  const item = describe(root, '', selection);
  if (item?.type !== 'directory') return { ...selection, files: item ? [item] : [] };
  const above = upFrom(dirname(root));
  const top = isWorkTree(root) ? undefined : above.find(isWorkTree);
  const ignored = top === undefined ? new Set<string>() : await ignoredIn(top, root);
  await selectFolder(selection, item, { ignored, gitFolder: above.find(isGitFolder) });
  return selection;
}

async function selectFolder(selection: Selection, folder: Selected, outer: GitContext): Promise<void> {
  const { files, ignored, cleaned, lost } = selection;
  const before = { files: files.length, ignored: ignored.length };
  files.push(folder);
  const names = namesIn(folder.path);
  const here = {
    ignored: names.includes('.git') && isWorkTree(folder.path) ? await ignoredIn(folder.path) : outer.ignored,
    gitFolder: names.includes('HEAD') && isGitFolder(folder.path) ? folder.path : outer.gitFolder,
  };
  for (const name of names) {
    const [path, inner] = [join(folder.path, name), join(folder.inner, name)];
    if (here.ignored.has(path)) {
      ignored.push(inner);
      continue;
    }
    try {
      const item = describe(path, inner, selection);
      if (item?.type === 'directory') await selectFolder(selection, item, here);
      else if (item) {
        const content =
          item.type === 'file' && here.gitFolder ? await withoutCredentials(here.gitFolder, path) : undefined;
        if (content) cleaned.push(inner);
        files.push({ ...item, content });
      }
    } catch (error) {
      // Without git's answer, nothing says which files must stay out.
      if (error instanceof OutkeyError) throw error;
      lost.push({ path: inner, reason: unreadable(error) });
    }
  }
  // A folder that holds only ignored files is skipped and reported as one item.
  const isAllIgnored =
    ignored.length > before.ignored && files.slice(before.files).every(({ type }) => type === 'directory');
  if (!isAllIgnored || before.files === 0) return;
  files.length = before.files;
  ignored.length = before.ignored;
  ignored.push(folder.inner);
}

/** Gives undefined for what cannot be copied, which it adds to the losses. */
function describe(path: string, inner: string, { lost }: Selection): Selected | undefined {
  const info = lstatSync(toBytes(path), { bigint: true });
  const type = typeOf(info);
  if (type === 'pipe' || type === 'socket' || type === 'device')
    return void lost.push({ path: inner, reason: `it is a ${type}` });
  if (inner !== '' && isStagingName(basename(path)))
    return void lost.push({ path: inner, reason: "it is another copy's staging folder" });
  const inode = type === 'file' && info.nlink > 1n ? `${info.dev}:${info.ino}` : undefined;
  const size = type === 'file' ? Number(info.size) : 0;
  return { path, inner, type, mode: Number(info.mode) & 0o7777, size, modifiedNs: info.mtimeNs, inode };
}

function typeOf(info: BigIntStats): Selected['type'] | 'pipe' | 'socket' | 'device' {
  if (info.isFile()) return 'file';
  if (info.isDirectory()) return 'directory';
  if (info.isSymbolicLink()) return 'symlink';
  if (info.isFIFO()) return 'pipe';
  return info.isSocket() ? 'socket' : 'device';
}

/** Lists the files under `folder` that the repository at `top` ignores, or none if it ignores `folder` itself. */
async function ignoredIn(top: string, folder = top): Promise<Set<string>> {
  const inner = relative(top, folder);
  const isNamed =
    inner !== '' && (await askGit(top, ['check-ignore', '--no-index', '--stdin', '-z'], `./${inner}\0`)).length > 0;
  if (isNamed) return new Set();
  const listing = ['--literal-pathspecs', 'ls-files', '--others', '--ignored', '--exclude-standard', '-z'];
  // An argument must be UTF-8, so for any other name the whole repository is listed.
  const paths = await askGit(top, [...listing, '--', inner === '' || hasRawBytes(inner) ? '.' : inner]);
  return new Set(paths.map((path) => join(top, path.replace(/\/$/, ''))));
}

/** Returns the cleaned content, or undefined if the file holds no credentials. */
async function withoutCredentials(gitFolder: string, path: string): Promise<Buffer | undefined> {
  const clean = cleanerOf(relative(gitFolder, path));
  if (!clean) return undefined;
  const text = fromBytes(readFileSync(toBytes(path)));
  const cleaned = await clean(text);
  return cleaned === text ? undefined : toBytes(cleaned);
}

export function isGitFolder(folder: string): boolean {
  const has = (name: string): boolean => existsSync(toBytes(join(folder, name)));
  return basename(folder) === '.git' || (has('HEAD') && (has('objects') || has('commondir')));
}
