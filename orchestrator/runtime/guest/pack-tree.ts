// Reads a guest's tree as a tar archive that either holds everything, lists what it lacks, or fails.
import { posix } from 'node:path';
import { invalidInput } from '../../../core/errors.ts';
import type { Agent } from './agent.ts';
import { headerOfLoss, type Loss, pathBelowRoot } from './archive-header.ts';
import { type ArchiveEntry, readArchive, writeArchive } from './archive.ts';
import { hasRawBytes, spellBytes, toBytes } from './byte-names.ts';
import { download, type GuestPath, statFile } from './files.ts';
import { type Details, OLDER_AGENT, surveyTree } from './older-trees.ts';

const MAX_NAMED = 10;

export async function* packTree(
  agent: Agent,
  { path, user, listsLosses }: GuestPath & { listsLosses: boolean },
  limits: { maxBytes: number; signal: AbortSignal },
): AsyncGenerator<Buffer> {
  const request = { ...withByteNames(agent, { path, user }), op: 'pack', listsLosses } as const;
  if (agent.has('exact-trees')) return yield* download(agent, request, limits);
  // This explains a missing path better than a failed survey does.
  await statFile(agent, { path, user });
  const { details, losses } = await surveyTree(agent, { path, user }, limits.signal);
  const report = (loss: Loss): ArchiveEntry => {
    if (!listsLosses) refuseLosses([loss], path);
    return { header: headerOfLoss(loss), content: [] };
  };
  async function* entries(): AsyncGenerator<ArchiveEntry, void> {
    // These come first, since one that followed its file would withdraw it.
    yield* losses.map(report);
    yield* completed(readArchive(download(agent, request, limits)), details, report);
  }
  yield* writeArchive(entries());
}

/** Gives an older agent's entries their hard links, special mode bits and exact times. */
async function* completed(
  entries: AsyncIterable<ArchiveEntry>,
  details: ReadonlyMap<string, Details>,
  report: (loss: Loss) => ArchiveEntry,
): AsyncGenerator<ArchiveEntry, void> {
  const sent = new Map<string | undefined, string>();
  for await (const { header, content } of entries) {
    const path = pathBelowRoot(header.name);
    const { specialBits = 0, time, inode } = details.get(path) ?? {};
    // A file may have changed since the survey.
    const isCurrent = Math.abs(Number(time?.mtime) - Number(header.mtime)) <= 1000;
    const exact = { ...header, ...(isCurrent && time), mode: (header.mode ?? 0) | specialBits };
    const first = sent.get(inode);
    if (header.unusable !== undefined || first !== undefined) for await (const _ of content);
    if (header.unusable !== undefined) yield report({ path, reason: header.unusable });
    else if (first !== undefined) yield { header: { ...exact, type: 'link', linkname: first }, content: [] };
    else {
      if (inode !== undefined) sent.set(inode, header.name);
      yield { header: exact, content };
    }
  }
}

/** Adds the fields that carry a path or a name which is not UTF-8. */
export function withByteNames<Place extends GuestPath & { name?: string }>(agent: Agent, place: Place): Place {
  const { path, name = '' } = place;
  if (!hasRawBytes(path) && !hasRawBytes(name)) return place;
  if (agent.has('exact-trees'))
    return { ...place, pathBytes: toBytes(path).toString('base64'), nameBytes: toBytes(name).toString('base64') };
  const message = `${spellBytes(hasRawBytes(path) ? path : name)} is not UTF-8, and ${OLDER_AGENT}.`;
  throw invalidInput(message, 'Use another name, or a new sandbox.');
}

export function refuseLosses(losses: readonly Loss[], root: string): void {
  if (losses.length === 0) return;
  const named = losses.slice(0, MAX_NAMED).map(({ path, reason }) => `${posix.join(root, path)}: ${reason}`);
  const more = losses.length > MAX_NAMED ? '; and more' : '';
  const message = spellBytes(`Not everything can be kept. ${named.join('; ')}${more}.`);
  throw invalidInput(message, 'Leave those out, or add &losses=list to accept the rest.');
}
