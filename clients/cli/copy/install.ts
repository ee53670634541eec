// Moves a staged tree into its place, without the entries that would endanger the host.
import { chmodSync, copyFileSync, mkdirSync, renameSync, symlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { codeOf, invalidInput } from '../../../core/errors.ts';
import { spellBytes, toBytes } from '../../../orchestrator/runtime/guest/byte-names.ts';
import { findHazards, type Incoming } from './git-hazards.ts';
import { attempt, causeOf, lookAt, setModified } from './host-files.ts';
import { safeTarget, type Tree } from './links.ts';
import type { CopyReport } from './report.ts';
import { isStagingName, makeStaging, removeStaging } from './staging.ts';

const OWNER_BITS = 0o700;
const OTHERS_WRITE_BITS = 0o022;

export interface Received extends Incoming {
  readonly mode: number;
  readonly time: { mtime: Date; nanoseconds: number };
  /** The file's or link's path in the staging folder. A link is made there only once it has been checked. */
  readonly staged: string;
  readonly linkname?: string;
}

/** `received` has the entries by their paths below the root. Every entry is checked before the target changes. */
export async function install(
  received: ReadonlyMap<string, Received>,
  report: CopyReport,
  staging: string,
): Promise<void> {
  const kept = withSafeModes(withSafeLinks(await withoutHazards(received, report), report), report);
  const opened: (() => void)[] = [];
  try {
    // All folders come first, so that no link is made unless the folders that it climbs through are real.
    for (const item of kept) if (item.type === 'directory') opened.push(openFolder(item, item === kept[0], report));
    for (const item of kept) if (item.type !== 'directory') moveIntoPlace(item, report);
  } finally {
    // Removing it later would change the target's time.
    removeStaging(staging);
    for (const close of opened.reverse()) close();
  }
}

async function withoutHazards(
  received: ReadonlyMap<string, Received>,
  report: CopyReport,
): Promise<Map<string, Received>> {
  const isHazard = await findHazards([...received.values()]);
  const leftOut = new Set<string>();
  const kept = [...received].filter(([inner, item]) => {
    const { path } = item;
    if (!leftOut.has(dirname(path))) {
      if (isStagingName(basename(path))) report.lose(path, "its name is that of a copy's staging folder");
      else if (!isHazard(item)) return true;
      // Every repository has hooks and configuration in .git. Anywhere else, they may be someone's work.
      else if (inner !== '' && path.split('/').includes('.git'))
        report.note(`left out: ${path} could make git on this host run the guest's code`);
      else report.lose(path, "it could make git on this host run the guest's code");
    }
    leftOut.add(path);
    return false;
  });
  return new Map(kept);
}

function withSafeLinks(entries: ReadonlyMap<string, Received>, report: CopyReport): Received[] {
  const tree: Tree = {
    isFolder: (path) => entries.get(path)?.type === 'directory',
    linkAt: (path) => entries.get(path)?.linkname,
  };
  return [...entries].flatMap(([inner, item]) => {
    if (item.linkname === undefined) return item;
    const linkname = safeTarget(tree, inner, item.linkname);
    if (linkname === undefined)
      report.lose(
        item.path,
        `it is a link to ${item.linkname}, which is outside the copy or cannot be followed within it`,
      );
    else if (linkname !== item.linkname)
      report.note(`${item.path} now links to ${linkname}, which is where ${item.linkname} leads`);
    return linkname === undefined ? [] : { ...item, linkname };
  });
}

/** A guest cannot let the host's other users write what the caller's umask keeps from them, or open a folder up. */
function withSafeModes(entries: readonly Received[], report: CopyReport): Received[] {
  const forbidden = process.umask() & OTHERS_WRITE_BITS;
  const narrowed: string[] = [];
  const safe = entries.map((item, index) => {
    if (item.type === 'symlink') return item;
    const old = item.type === 'directory' ? lookAt(item.path) : undefined;
    const mode = old?.isDirectory() ? item.mode & (old.mode | OWNER_BITS) : item.mode & ~forbidden;
    if (mode !== item.mode && !(old && index === 0)) narrowed.push(item.path);
    return { ...item, mode };
  });
  const others = narrowed.length > 1 ? ` and ${narrowed.length - 1} more` : '';
  if (narrowed[0] !== undefined)
    report.note(`narrowed the mode of ${narrowed[0]}${others}, to what your umask or the existing folder allows`);
  return safe;
}

/** Makes a folder ready to be filled, and returns the call that then gives it its mode and time. */
function openFolder(item: Received, isRoot: boolean, report: CopyReport): () => void {
  const old = lookAt(item.path);
  // This fails on a link or a file that is there already.
  if (!old?.isDirectory()) mkdirSync(toBytes(item.path), OWNER_BITS);
  // An earlier copy may have left it read-only. If this fails, so does the first write.
  else if (~old.mode & OWNER_BITS && ~item.mode & OWNER_BITS)
    attempt(() => chmodSync(toBytes(item.path), old.mode | OWNER_BITS));
  if (!isRoot || !old) return () => setModeAndTime(item.path, item, report);
  // The guest has no say in who may use a folder that the caller named.
  return () => {
    if (~old.mode & OWNER_BITS) attempt(() => chmodSync(toBytes(item.path), old.mode));
    attempt(() => setModified(item.path, item.time));
  };
}

/** Replaces only files and links, never a folder, device or pipe. */
function moveIntoPlace(item: Received, report: CopyReport): void {
  const { path, staged, linkname } = item;
  const old = lookAt(path);
  if (old && !old.isFile() && !old.isSymbolicLink()) {
    const message = `${spellBytes(path)} is in the way, and is not a file.`;
    throw invalidInput(message, 'Copy to another place.');
  }
  const moveFrom = (ready: string): void => {
    if (linkname !== undefined) symlinkSync(toBytes(linkname), toBytes(ready));
    else if (ready !== staged) copyFileSync(toBytes(staged), toBytes(ready));
    setModeAndTime(ready, item, report);
    renameSync(toBytes(ready), toBytes(path));
  };
  try {
    moveFrom(staged);
  } catch (error) {
    if (codeOf(error) !== 'EXDEV') throw error;
    // Another file system is mounted inside the target.
    if ((lookAt(staged)?.nlink ?? 1) > 1)
      report.lose(path, 'it arrived as a copy and not a hard link, since it is on another file system');
    const nearby = makeStaging(dirname(path));
    try {
      moveFrom(join(nearby, '0'));
    } finally {
      removeStaging(nearby);
    }
  }
}

function setModeAndTime(place: string, { path, type, mode, time }: Received, report: CopyReport): void {
  try {
    if (type !== 'symlink') chmodSync(toBytes(place), mode);
    setModified(place, time);
  } catch (error) {
    report.lose(path, `it arrived without its mode or its time: ${causeOf(error)}`);
  }
}
