// A repository on this machine, as git describes it.
import { statSync } from 'node:fs';
import { resolve } from 'node:path';
import { invalidInput } from '../../../core/errors.ts';
import { Git, GitFailed, nameOf } from './git.ts';

export interface LocalRepository {
  readonly top: string;
  /** This runs at the top of the work tree. */
  readonly git: Git;
  /** The caller named this folder of the work tree. It is empty for the top. */
  readonly subfolder: string;
  readonly index: string;
  /** Another git that has these variables can read the repository's objects, and writes none there. */
  readonly borrowObjects: NodeJS.ProcessEnv;
  readonly isShallow: boolean;
}

/** One file's change between two trees. A file that is absent on one side has the mode 000000 there. */
export interface TreeChange {
  readonly path: string;
  readonly before: { mode: string; id: string };
  readonly after: { mode: string; id: string };
}

export const MODES = { absent: '000000', link: '120000', submodule: '160000' } as const;

export async function openRepository(given: string): Promise<LocalRepository> {
  const folder = resolve(given);
  if (!statSync(folder, { throwIfNoEntry: false })?.isDirectory())
    throw invalidInput(`There is no folder ${folder}.`, "Give a git repository's folder.");
  const git = await Git.in(folder);
  const paths = ['--show-toplevel', '--show-prefix', '--git-path', 'index', '--git-path', 'objects'];
  const facts = await git.text(['rev-parse', '--is-shallow-repository', ...paths]).catch((error: unknown) => {
    if (!(error instanceof GitFailed)) throw error;
    if (error.complaint.includes('not a git repository'))
      throw invalidInput(
        `${folder} is not in a git repository.`,
        'Go to one, name one with --repo, or run `git init`.',
      );
    throw invalidInput(
      `Git cannot work in ${folder}: ${error.complaint}.`,
      'Name a folder of a checked-out repository.',
    );
  });
  const [isShallow, top = '', prefix = '', index = '', objects = ''] = nameOf(facts).split('\n');
  return {
    top,
    git: git.with({ cwd: top }),
    subfolder: prefix.replace(/\/$/, ''),
    index: resolve(folder, index),
    // The quotes keep a colon in the path from splitting it.
    borrowObjects: { GIT_ALTERNATE_OBJECT_DIRECTORIES: `"${resolve(folder, objects).replace(/["\\]/g, '\\$&')}"` },
    isShallow: isShallow === 'true',
  };
}

export async function changesBetween(git: Git, before: string, after: string): Promise<TreeChange[]> {
  const fields = await git.list(['diff-tree', '-r', '-z', '--no-renames', '--ignore-submodules=none', before, after]);
  return Array.from({ length: fields.length / 2 }, (_, at) => {
    const [oldMode = '', mode = '', oldId = '', id = ''] = fields[2 * at]?.slice(1).split(' ') ?? [];
    return { path: fields[2 * at + 1] ?? '', before: { mode: oldMode, id: oldId }, after: { mode, id } };
  });
}
