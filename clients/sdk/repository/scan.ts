// Has the daemon look for stored secrets in git's objects. It cannot see them in a bundle, which is compressed.
import { Readable } from 'node:stream';
import { codeOf } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import { queryOf, type Transport } from '../transport.ts';
import { type Git, GitFailed } from './git.ts';

/** With an empty format, git puts one line feed before each object and one after it. */
const SEPARATOR_BYTES = 2;

export interface Scanner {
  readonly daemon: Transport;
  readonly git: Git;
  /** The sandbox's subject, whose own secrets are looked for too. */
  readonly subject: string | undefined;
}

/** What packing a repository works with. */
export interface Sender extends Scanner {
  /** Hears of each thing that the copy lacks, with what to do about it. */
  readonly notify: (notice: string) => void;
}

export interface GitObject {
  readonly id: string;
  readonly size: number;
}

export function exceeds(items: readonly { size: number }[], limitMiB: number): boolean {
  return items.reduce((sum, { size }) => sum + size, 0) > limitMiB * MIB;
}

/** Leaves out trees, which hold only names. */
export async function scannableObjects(git: Git, ids: readonly string[] | 'all'): Promise<GitObject[]> {
  const [flags, input] = ids === 'all' ? [['--batch-all-objects', '--unordered'], ''] : [[], ids.join('\n')];
  const lines = await git.lines(['cat-file', '--batch-check', '--buffer', ...flags], input);
  return lines.flatMap((line) => {
    const [id = '', type, size] = line.split(' ');
    // Git reports a damaged object in its output, and succeeds.
    if (size === undefined) throw new GitFailed('git', `the object ${id} is damaged or missing`, 0);
    return type === 'tree' ? [] : { id, size: Number(size) };
  });
}

/** Only the host's owner is told of secrets that a person could have chosen. */
export async function holdingSecrets<Item extends GitObject>(
  { daemon, git, subject }: Scanner,
  objects: readonly Item[],
): Promise<Item[]> {
  if (objects.length === 0) return [];
  const contents = git.stream(['cat-file', '--batch=', '--buffer'], objects.map(({ id }) => `${id}\n`).join(''));
  const query = queryOf({ guessable: true, subject });
  const { offsets } = await daemon.call<{ offsets: number[] }>('POST', `/v1/scans?${query}`, {
    bytes: Readable.from(contents),
  });
  const pending = offsets.toSorted((a, b) => b - a);
  const found = new Set<Item>();
  let end = 0;
  for (const object of objects) {
    end += object.size + SEPARATOR_BYTES;
    for (; (pending.at(-1) ?? Infinity) < end; pending.pop()) found.add(object);
  }
  if (pending.length > 0) throw new GitFailed('git', 'its objects are longer than it said', 0);
  return [...found];
}

/** Says in words where the objects hold a stored secret, or gives undefined if they hold none. */
export async function placeOfSecret(scanner: Scanner, objects: readonly GitObject[]): Promise<string | undefined> {
  try {
    const [found] = await holdingSecrets(scanner, objects);
    return found && `in the object ${found.id.slice(0, 12)}`;
  } catch (error) {
    if (codeOf(error) !== 'too_large') throw error;
    return 'in more places than are counted';
  }
}
