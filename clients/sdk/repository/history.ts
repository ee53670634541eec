// How much of a branch's history goes into a guest: what has been scanned, unless it holds a stored secret.
import { MIB } from '../../../core/units.ts';
import type { Git } from './git.ts';
import { holdingSecrets, type Sender } from './scan.ts';

/** Scanning unpacks every version of every file, so it covers only the newest part of a long history. */
const MAX_SCANNED_COMMITS = 10_000;
const MAX_SCANNED_MIB = 512;

export interface History {
  /** Each is an object's id and a ref, as in a bundle's header. */
  readonly tags: readonly string[];
  /** The guest gets these commits without their parents. */
  readonly ends: readonly string[];
}

interface Branch {
  readonly base: string | undefined;
  readonly isShallow: boolean;
  readonly scanned: ReadonlySet<string>;
}

interface GitObject {
  readonly id: string;
  readonly size: number;
}

export async function chooseHistory(sender: Sender, { base, isShallow, scanned }: Branch): Promise<History> {
  if (!base) return { tags: [], ends: [] };
  const { git, notify } = sender;
  const onlyLatest = (obstacle: string): History => {
    notify(`the copy has only the latest commit, since ${obstacle}`);
    return { tags: [], ends: [base] };
  };

  for (let count = MAX_SCANNED_COMMITS; count > 0; count >>= 1) {
    const objects = await newestObjects(git, base, count, scanned);
    if (!objects) return onlyLatest('this is a partial clone. For more, run `git fetch --refetch --no-filter` here.');
    if (objects.reduce((sum, { size }) => sum + size, 0) > MAX_SCANNED_MIB * MIB) continue;
    const [found] = await holdingSecrets(sender, objects, { guessable: false });
    if (found)
      return onlyLatest(`its history holds a stored secret, in the object ${found.id.slice(0, 12)}. Replace that key.`);

    const commits = await newestCommits(git, base, count);
    const having = (test: (parents: string[]) => boolean): string[] =>
      [...commits].flatMap(([id, parents]) => (test(parents) ? id : []));
    const cut = having((parents) => parents.some((parent) => !commits.has(parent)));
    if (cut.length > 0)
      notify(`the copy has at most the newest ${count} commits, since no more are scanned for secrets.`);
    const roots = isShallow ? having((parents) => parents.length === 0) : [];
    return { tags: await unlessSecret(sender, base, await tagsOn(git, base, commits)), ends: [...cut, ...roots] };
  }
  return onlyLatest('its history is too large to scan for secrets.');
}

/** Gives the commits and files of the newest `count` commits, or undefined if the repository lacks some. */
async function newestObjects(
  git: Git,
  base: string,
  count: number,
  scanned: ReadonlySet<string>,
): Promise<GitObject[] | undefined> {
  const newest = ['--objects', '--no-object-names', '--missing=print', `--max-count=${count}`, base];
  const ids = linesOf(await git.text(['rev-list', ...newest])).filter((id) => !scanned.has(id));
  return ids.some((id) => id.startsWith('?')) ? undefined : withoutTrees(git, ids);
}

async function withoutTrees(git: Git, ids: readonly string[]): Promise<GitObject[]> {
  return linesOf(await git.text(['cat-file', '--batch-check', '--buffer'], ids.join('\n')))
    .map((line) => line.split(' '))
    .flatMap(([id = '', type, size]) => (type === 'tree' ? [] : { id, size: Number(size) }));
}

/** Gives each of the newest `count` commits with its parents. */
async function newestCommits(git: Git, base: string, count: number): Promise<Map<string, string[]>> {
  const lines = linesOf(await git.text(['rev-list', '--parents', `--max-count=${count}`, base]));
  return new Map(lines.map((line) => line.split(' ')).map(([id = '', ...parents]) => [id, parents]));
}

/** A tag on any other commit would bring that commit along. */
async function tagsOn(git: Git, base: string, commits: ReadonlyMap<string, unknown>): Promise<string[]> {
  const format = '--format=%(objectname) %(refname)';
  const tags = linesOf(await git.text(['for-each-ref', `--merged=${base}`, format, 'refs/tags']));
  const peeled = tags.map((tag) => `${idOf(tag)}^{}`).join('\n');
  const targets = linesOf(await git.text(['cat-file', '--batch-check=%(objectname)', '--buffer'], peeled));
  return tags.filter((_, index) => commits.has(targets[index] ?? ''));
}

/** An annotated tag has a message, which can hold a secret as a commit's can. */
async function unlessSecret(sender: Sender, base: string, tags: readonly string[]): Promise<readonly string[]> {
  const { git, notify } = sender;
  const beyondBase = [...tags.map(idOf), `^${base}`].join('\n');
  const ids = linesOf(await git.text(['rev-list', '--objects', '--no-object-names', '--stdin'], beyondBase));
  const [found] = await holdingSecrets(sender, await withoutTrees(git, ids), { guessable: false });
  if (!found) return tags;
  notify(`the copy has no tags, since the tag ${found.id.slice(0, 12)} holds a stored secret. Replace that key.`);
  return [];
}

function idOf(tag: string): string {
  return tag.slice(0, tag.indexOf(' '));
}

function linesOf(text: string): string[] {
  return text === '' ? [] : text.split('\n');
}
