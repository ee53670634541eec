// Makes one commit of a work tree as it stands, and says what a copy of it will lack.
import { invalidInput } from '../../../core/errors.ts';
import { someOf } from '../../../core/text.ts';
import { type Git, nameOf } from './git.ts';
import { changesBetween, MODES } from './local.ts';
import { holdingSecrets, scannableObjects, type Sender } from './scan.ts';

const AUTHOR = ['-c', 'user.name=Outkey', '-c', 'user.email=outkey@outkey.invalid'];
const ADD = ['-c', 'core.safecrlf=false', '-c', 'core.splitIndex=false', 'add', '--all', '--sparse'];

export interface Start {
  /** This is HEAD, unless there are no commits. */
  readonly base: string | undefined;
  /** This commit is the base with the uncommitted work. */
  readonly start: string;
  readonly tree: string;
  /** These objects are known to hold no stored secret. */
  readonly scanned: ReadonlySet<string>;
}

interface TreeFile {
  readonly mode: string;
  readonly id: string;
  readonly size: number;
  readonly path: string;
}

/** `sender.git` must have an index and an object folder of its own. */
export async function commitWorkTree(sender: Sender, subfolder: string): Promise<Start> {
  const { git } = sender;
  const [base] = await Promise.all([
    git.textOrNothing(['rev-parse', '-q', '--verify', 'HEAD^{commit}']),
    stageAll(sender),
  ]);
  const baseTree = await git.text(base ? ['rev-parse', `${base}^{tree}`] : ['mktree']);
  const committed = await filesIn(git, baseTree);
  const [tree] = await Promise.all([treeWithoutSecrets(sender, baseTree), refuseSecrets(sender, base, committed)]);

  const files = tree === baseTree ? committed : await filesIn(git, tree);
  requireFiles(files, subfolder);
  await mentionGaps(sender, files);
  const scanned = new Set(committed.map(({ id }) => id));
  if (base && tree === baseTree) return { base, start: base, tree, scanned };
  const commit = ['commit-tree', '--no-gpg-sign', '-m', 'Uncommitted work, as sent to the sandbox', tree];
  return { base, start: await git.text([...AUTHOR, ...commit, ...(base ? ['-p', base] : [])]), tree, scanned };
}

async function stageAll({ git, notify }: Sender): Promise<void> {
  const [untracked, tracked, conflicts, merging] = await Promise.all([
    git.list(['ls-files', '-z', '--others', '--exclude-standard']),
    git.list(['ls-files', '-z', '-v']),
    git.text(['ls-files', '--unmerged']),
    git.textOrNothing(['rev-parse', '-q', '--verify', 'MERGE_HEAD']),
  ]);
  if (conflicts || merging)
    notify(
      'a merge or rebase is under way. The copy has its files as plain edits, so finish it here with `outkey diff`.',
    );
  const assumed = tracked.filter((line) => /^[a-z] /.test(line)).map((line) => nameOf(line.slice(2)));
  if (assumed.length > 0)
    notify(`any edits to these are left out, since they are marked --assume-unchanged: ${someOf(assumed)}.`);
  const nested = untracked.filter((path) => path.endsWith('/'));
  if (nested.length > 0)
    notify(`left out, as repositories of their own: ${someOf(nested.map(nameOf))}. Copy one with \`outkey cp\`.`);
  const wanted = ['.', ...nested.map((path) => `:(exclude,literal)${path}`)];
  await git.text([...ADD, '--pathspec-from-file=-', '--pathspec-file-nul'], wanted.join('\0'));
}

/** A changed file that holds a stored secret goes back to what was committed. */
async function treeWithoutSecrets(sender: Sender, baseTree: string): Promise<string> {
  const { git, notify } = sender;
  const tree = await git.text(['write-tree']);
  if (tree === baseTree) return tree;
  const before = new Map((await changesBetween(git, baseTree, tree)).map((change) => [change.path, change.before]));
  const changed = (await filesIn(git, tree)).filter(({ path }) => before.has(path));
  const paths = await pathsWithSecrets(sender, changed);
  if (paths.length === 0) return tree;
  notify(`left out, for holding the value of a stored secret: the changes to ${someOf(paths.map(nameOf))}.`);
  const entries = paths.map((path) => `${before.get(path)?.mode} ${before.get(path)?.id}\t${path}\0`);
  await git.text(['update-index', '-z', '--index-info'], entries.join(''));
  return git.text(['write-tree']);
}

/** The latest commit is sent even when its history is not. */
async function refuseSecrets(sender: Sender, base: string | undefined, committed: readonly TreeFile[]): Promise<void> {
  const commits = await scannableObjects(sender.git, base ? [base] : []);
  const messages = commits.map((commit) => ({ ...commit, mode: '', path: "the latest commit's message" }));
  const paths = await pathsWithSecrets(sender, [...messages, ...committed]);
  if (paths.length === 0) return;
  const message = `The value of a stored secret is committed in ${someOf(paths.map(nameOf))}, so the guest would get it.`;
  const fix = 'Commit its removal, and replace that key. If it is only a common word, give the secret a random value.';
  throw invalidInput(message, fix);
}

async function pathsWithSecrets(sender: Sender, files: readonly TreeFile[]): Promise<string[]> {
  const blobs = files.filter(({ mode }) => mode !== MODES.submodule);
  return (await holdingSecrets(sender, blobs)).map(({ path }) => path);
}

function requireFiles(files: readonly TreeFile[], subfolder: string): void {
  const start = subfolder && `${subfolder}/`;
  if (files.some(({ mode, path }) => mode !== MODES.submodule && nameOf(path).startsWith(start))) return;
  const message = `${subfolder || 'The repository'} has no files of its own that git does not ignore, so the copy would be empty.`;
  throw invalidInput(message, 'Add a file, such as a README, or name another folder with --repo.');
}

async function mentionGaps({ git, notify }: Sender, files: readonly TreeFile[]): Promise<void> {
  const submodules = files.filter(({ mode }) => mode === MODES.submodule).map(({ path }) => nameOf(path));
  if (submodules.length > 0) {
    const advice = 'Copy one in with `outkey cp`; changes to it are not pulled.';
    notify(`these submodules are empty in the copy: ${someOf(submodules)}. ${advice}`);
  }
  if (!files.some(({ path }) => path.endsWith('.gitattributes'))) return;
  const pointers = (await git.list(['ls-files', '-z', ':(attr:filter=lfs)'])).map(nameOf);
  const advice = 'Copy one in with `outkey cp`, outside the repository.';
  if (pointers.length > 0) notify(`these Git LFS files are only pointers in the copy: ${someOf(pointers)}. ${advice}`);
}

async function filesIn(git: Git, tree: string): Promise<TreeFile[]> {
  return (await git.list(['ls-tree', '-r', '-l', '-z', tree])).map((line) => {
    const [, mode = '', id = '', size = '', path = ''] = /^(\d+) \w+ (\w+) +(\S+)\t(.*)$/s.exec(line) ?? [];
    return { mode, id, size: Number(size), path };
  });
}
