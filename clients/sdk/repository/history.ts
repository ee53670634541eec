// How much of a branch's history goes into a guest: what has been scanned, unless it holds a stored secret.
import type { Git } from './git.ts';
import { exceeds, type GitObject, placeOfSecret, scannableObjects, type Sender } from './scan.ts';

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

interface Commits {
  readonly ids: ReadonlySet<string>;
  /** These have parents that are left out. */
  readonly cut: readonly string[];
  readonly roots: readonly string[];
}

export async function chooseHistory(sender: Sender, { base, isShallow, scanned }: Branch): Promise<History> {
  if (!base) return { tags: [], ends: [] };
  const { git, notify } = sender;
  const onlyLatest = (obstacle: string): History => {
    notify(`the copy has only the latest commit, since ${obstacle}`);
    return { tags: [], ends: [base] };
  };

  for (let count = MAX_SCANNED_COMMITS; count > 0; count >>= 1) {
    const { ids, cut, roots } = await newestCommits(git, base, count);
    const objects = await objectsOf(git, ids, scanned);
    if (!objects) return onlyLatest('this is a partial clone. For more, run `git fetch --refetch --no-filter` here.');
    if (exceeds(objects, MAX_SCANNED_MIB)) continue;
    const place = await placeOfSecret(sender, objects);
    if (place) return onlyLatest(`its history holds a stored secret, ${place}. Replace that key.`);

    if (cut.length > 0)
      notify(`the copy has only the newest ${ids.size} commits, since no more are scanned for secrets.`);
    const tags = await unlessSecret(sender, base, await tagsOn(git, base, ids));
    return { tags, ends: isShallow ? [...cut, ...roots] : cut };
  }
  return onlyLatest('its history is too large to scan for secrets.');
}

async function newestCommits(git: Git, base: string, count: number): Promise<Commits> {
  const lines = await git.lines(['rev-list', '--parents', `--max-count=${count}`, base]);
  const newest = new Map(lines.map((line) => line.split(' ')).map(([id = '', ...parents]) => [id, parents]));
  const cut = new Set<string>();
  const roots: string[] = [];
  for (const [id, parents] of newest) {
    const older = parents.filter((parent) => !newest.has(parent));
    if (parents.length === 0) roots.push(id);
    else if (older.length === parents.length) cut.add(id);
    // Git cuts off all of a commit's parents or none, so the merge of an old branch brings that branch's tip.
    else for (const parent of older) cut.add(parent);
  }
  return { ids: new Set([...newest.keys(), ...cut]), cut: [...cut], roots };
}

/** Gives the commits and their files, or undefined if the repository lacks some. */
async function objectsOf(
  git: Git,
  commits: ReadonlySet<string>,
  scanned: ReadonlySet<string>,
): Promise<GitObject[] | undefined> {
  const listing = ['rev-list', '--objects', '--no-object-names', '--missing=print', '--no-walk=unsorted', '--stdin'];
  const ids = (await git.lines(listing, [...commits].join('\n'))).filter((id) => !scanned.has(id));
  return ids.some((id) => id.startsWith('?')) ? undefined : scannableObjects(git, ids);
}

/** A tag on any other commit would bring that commit along. */
async function tagsOn(git: Git, base: string, commits: ReadonlySet<string>): Promise<string[]> {
  const format = '--format=%(objectname) %(refname)';
  const tags = await git.lines(['for-each-ref', `--merged=${base}`, format, 'refs/tags']);
  const peeled = tags.map((tag) => `${idOf(tag)}^{}`).join('\n');
  const targets = await git.lines(['cat-file', '--batch-check=%(objectname)', '--buffer'], peeled);
  return tags.filter((_, index) => commits.has(targets[index] ?? ''));
}

/** An annotated tag has a message, which can hold a secret as a commit's can. */
async function unlessSecret(sender: Sender, base: string, tags: readonly string[]): Promise<readonly string[]> {
  const { git, notify } = sender;
  const beyondBase = [...tags.map(idOf), `^${base}`].join('\n');
  const ids = await git.lines(['rev-list', '--objects', '--no-object-names', '--stdin'], beyondBase);
  const place = await placeOfSecret(sender, await scannableObjects(git, ids));
  if (!place) return tags;
  notify(`the copy has no tags, since one holds a stored secret, ${place}. Replace that key.`);
  return [];
}

function idOf(tag: string): string {
  return tag.slice(0, tag.indexOf(' '));
}
