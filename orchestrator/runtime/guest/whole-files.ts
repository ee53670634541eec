// Puts callers' files into a guest so that each is the old one or the new one, however the transfer ends.
// The current agent does that itself. An older one writes in place, so its files are written beside their path and then
// moved.
import { posix } from 'node:path';
import { z } from 'zod';
import { codeOf, invalidInput } from '../../../core/errors.ts';
import { newId } from '../../../core/ids.ts';
import { type Agent, done } from './agent.ts';
import {
  ARCHIVE_ROOT,
  attributesLost,
  formatTime,
  type Loss,
  lossIn,
  nanosecondsOf,
  pathBelowRoot,
} from './archive-header.ts';
import { type ArchiveEntry, writeArchive } from './archive.ts';
import { hasRawBytes } from './byte-names.ts';
import { fileSchema, type GuestPath, upload } from './files.ts';
import { OLDER_AGENT, type Repair, repair } from './older-trees.ts';
import { refuseLosses, withByteNames } from './pack-tree.ts';

type OnLoss = (loss: Loss) => void;

const followed = fileSchema.extend({ details: z.object({ resolved: z.string().max(8192).optional() }).optional() });

/** A file that exists keeps its mode, and a link is written through. */
export async function writeWhole(
  agent: Agent,
  place: GuestPath & { attributes?: Record<string, string> },
  source: AsyncIterable<Buffer>,
  signal: AbortSignal,
): Promise<void> {
  if (agent.has('whole-files')) return upload(agent, { ...place, op: 'write' }, source, signal);
  const old = await follow(agent, place);
  const { path, type = 'file', mode = 0o644 } = old;
  if (type !== 'file') throw invalidInput(`${path} is not a regular file.`, 'Name a file.');
  const header = { name: ARCHIVE_ROOT, type: 'file', mode, size: 0 } as const;
  const isMoved = await moveIntoPlace(agent, { ...place, path }, async (partial) => {
    const making = unpackOne(agent, partial, { header, content: [] }, signal).then(() => follow(agent, partial));
    const made = await (old.type ? making.catch(() => undefined) : making);
    if (old.type && (made?.uid !== old.uid || made?.gid !== old.gid)) return false;
    await upload(agent, { ...partial, op: 'write' }, source, signal);
    return true;
  });
  // The folder takes no new file, or a new file would have another owner.
  if (!isMoved) await upload(agent, { ...place, op: 'write' }, source, signal);
}

/**
 * `name` is what to call the archive's root if `place` is a folder. Whatever cannot be kept goes to `onLoss`. Without
 * that, the first loss fails the call.
 */
export async function unpackWhole(
  agent: Agent,
  place: GuestPath & { name: string },
  entries: AsyncIterable<ArchiveEntry>,
  signal: AbortSignal,
  onLoss: OnLoss = (loss) => refuseLosses([loss], ARCHIVE_ROOT),
): Promise<void> {
  const request = { ...withByteNames(agent, place), op: 'unpack' } as const;
  const kept = usableEntries(entries, agent.has('exact-trees'), onLoss);
  if (agent.has('exact-trees')) return upload(agent, request, writeArchive(kept), signal);
  const root = (await follow(agent, place)).type === 'directory' ? posix.join(place.path, place.name) : place.path;
  const repairs = await unpackEach(agent, { user: place.user, path: root }, kept, signal).finally(() => kept.return());
  (await repair(agent, place.user, repairs, signal)).forEach(onLoss);
}

async function* usableEntries(
  entries: AsyncIterable<ArchiveEntry>,
  takesByteNames: boolean,
  onLoss: OnLoss,
): AsyncGenerator<ArchiveEntry, void> {
  for await (const entry of entries) {
    const { name, linkname = '', attributes } = entry.header;
    const isUnnameable = !takesByteNames && (hasRawBytes(name) || hasRawBytes(linkname));
    const unusable = isUnnameable ? `its name or target is not UTF-8, and ${OLDER_AGENT}` : entry.header.unusable;
    const reason = unusable ?? lossIn(entry.header)?.reason ?? attributesLost(attributes);
    if (reason !== undefined) onLoss({ path: pathBelowRoot(name), reason });
    if (unusable === undefined) yield entry;
    else for await (const _ of entry.content);
  }
}

/** Gives an older agent one entry at a time, and returns what remains to be done, innermost first. */
async function unpackEach(
  agent: Agent,
  root: GuestPath,
  entries: AsyncIterator<ArchiveEntry, void>,
  signal: AbortSignal,
): Promise<Repair[]> {
  const [links, settings]: [Repair[], Repair[]] = [[], []];
  const next = async (): Promise<ArchiveEntry | undefined> => (await entries.next()).value ?? undefined;
  for (let entry = await next(); entry;) {
    const current = entry;
    const { header } = current;
    if (lossIn(header)) {
      for await (const _ of current.content);
      entry = await next();
      continue;
    }
    const [to, path] = [placeOf(root, header.name), pathBelowRoot(header.name)];
    const step = (what: string, ...command: string[]): Repair => ({
      command,
      loss: { path, reason: `${what} could not be set, since ${OLDER_AGENT}` },
    });
    const [mode, time] = [(header.mode ?? 0o755) & 0o7777, nanosecondsOf(header)];
    const chmod = step('its mode', 'chmod', '--', mode.toString(8).padStart(5, '0'), to.path);
    const touch = time === undefined ? [] : [step('its time', 'touch', '-hd', `@${formatTime(time)}`, '--', to.path)];
    if (header.type === 'link') {
      links.push(step('its hard link', 'ln', '-fT', '--', placeOf(root, header.linkname ?? '').path, to.path));
      entry = await next();
    } else if (header.type === 'directory') {
      const old = await follow(agent, to);
      // Its owner must be able to fill it, and the agent's umask is 022.
      const open = (mode | 0o700) & 0o755;
      if (old.type !== 'directory')
        await unpackOne(agent, to, { header: { ...header, mode: open }, content: [] }, signal);
      // A target that exists keeps its mode.
      if (path !== '' || !old.type) settings.push(...touch, ...(mode === (old.mode ?? open) ? [] : [chmod]));
      entry = await next();
    } else {
      const isMoved = await moveIntoPlace(agent, to, async (partial) => {
        await unpackOne(agent, partial, current, signal);
        entry = await next();
        return !entry || lossIn(entry.header)?.path !== path;
      });
      if (isMoved && header.type === 'symlink') settings.push(...touch);
      else if (isMoved && mode > 0o777) settings.push(chmod);
    }
  }
  return [...links, ...settings.reverse()];
}

function placeOf({ user, path }: GuestPath, name: string): GuestPath {
  const [top, ...rest] = posix.normalize(name).split('/');
  if (top === ARCHIVE_ROOT) return { user, path: posix.join(path, ...rest) };
  throw invalidInput(`The archive's entries must be under ${ARCHIVE_ROOT}.`, 'Rename its root.');
}

/** If `fill` gives false, the existing file is left as it is. */
async function moveIntoPlace(
  agent: Agent,
  place: GuestPath,
  fill: (partial: GuestPath) => Promise<boolean>,
): Promise<boolean> {
  const partial = { ...place, path: posix.join(posix.dirname(place.path), newId('.outkey-partial')) };
  let isMoved = false;
  try {
    if (!(await fill(partial))) return false;
    await agent.ask({ ...partial, op: 'move', destination: place.path }, done);
    return (isMoved = true);
  } finally {
    if (!isMoved) await agent.ask({ ...partial, op: 'remove' }, done).catch(() => {});
  }
}

function unpackOne(
  agent: Agent,
  place: GuestPath,
  { header, content }: ArchiveEntry,
  signal: AbortSignal,
): Promise<void> {
  const archive = writeArchive([{ header: { ...header, name: ARCHIVE_ROOT }, content }]);
  return upload(agent, { ...place, op: 'unpack', name: '.' }, archive, signal);
}

/** Describes the file at a path once links are followed. If there is none, only the path is given. */
async function follow(agent: Agent, place: GuestPath): Promise<{ path: string } & Partial<z.output<typeof followed>>> {
  const stat = (path: string): Promise<z.output<typeof followed>> =>
    agent.ask({ ...place, path, op: 'stat', detailed: true }, followed);
  try {
    const found = await stat(place.path);
    const path = found.details?.resolved;
    if (path !== undefined) return { ...(await stat(path)), path };
    return found.type === 'symlink' ? { path: place.path } : { ...found, path: place.path };
  } catch (error) {
    if (codeOf(error) === 'not_found') return { path: place.path };
    throw error;
  }
}
