// Has the daemon look for stored secrets in git's objects. It cannot see them in a bundle, which is compressed.
import { Readable } from 'node:stream';
import { queryOf, type Transport } from '../transport.ts';
import type { Git } from './git.ts';

/** With an empty format, git puts one line feed before each object and one after it. */
const SEPARATOR_BYTES = 2;

/** What packing a repository works with. */
export interface Sender {
  readonly daemon: Transport;
  readonly git: Git;
  /** The sandbox's subject, whose own secrets are looked for too. */
  readonly subject: string | undefined;
  /** Hears of each thing that the copy lacks, with what to do about it. */
  readonly notify: (notice: string) => void;
}

/** With `guessable`, the host's owner is also told of short secrets, which an ordinary file may hold by chance. */
export async function holdingSecrets<GitObject extends { id: string; size: number }>(
  { daemon, git, subject }: Sender,
  objects: readonly GitObject[],
  { guessable }: { guessable: boolean },
): Promise<GitObject[]> {
  if (objects.length === 0) return [];
  const contents = git.stream(['cat-file', '--batch=', '--buffer'], objects.map(({ id }) => `${id}\n`).join(''));
  const { offsets } = await daemon.call<{ offsets: number[] }>('POST', `/v1/scans?${queryOf({ guessable, subject })}`, {
    bytes: Readable.from(contents),
  });
  const pending = offsets.toSorted((a, b) => b - a);
  const found = new Set<GitObject>();
  let end = 0;
  for (const object of objects) {
    end += object.size + SEPARATOR_BYTES;
    for (; (pending.at(-1) ?? Infinity) < end; pending.pop()) found.add(object);
  }
  return [...found];
}
