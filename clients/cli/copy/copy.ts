// `outkey cp`. As with cp -r: into a folder that exists, the source keeps its name; otherwise it takes the target's.
import { accessSync, constants, mkdirSync, readFileSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { invalidInput, OutkeyError } from '../../../core/errors.ts';
import { holdsSecret } from '../../../core/secret.ts';
import { someOf } from '../../../core/text.ts';
import { fromBytes, hasRawBytes, spellBytes, toBytes } from '../../../orchestrator/runtime/guest/byte-names.ts';
import type { Unpacked } from '../../../orchestrator/sandbox/files.ts';
import { queryOf, route, type Transport } from '../../sdk/transport.ts';
import { screenHistories } from './git-history.ts';
import { attempt, causeOf, realPath } from './host-files.ts';
import { packFiles } from './pack.ts';
import { CopyReport } from './report.ts';
import { type Selection, selectTree } from './select.ts';
import { unpackTree } from './unpack.ts';

const MAX_NAMED = 50;
const REPLACEMENT = '\ufffd';

export interface GuestPath {
  sandbox: string;
  path: string;
  user: string;
}

/** Node reads its arguments as UTF-8, and replaces any other byte. The kernel still has them as they were typed. */
export function asTyped(argument: string): string {
  if (!argument.includes(REPLACEMENT) || process.platform !== 'linux') return argument;
  const typed = fromBytes(readFileSync('/proc/self/cmdline')).split('\0');
  const exact = typed.findLast((each) => toBytes(each).toString() === argument);
  if (exact !== undefined && hasRawBytes(exact)) return exact;
  const path = argument.replace(/^[\w.-]+:/, '');
  // A launcher that is itself a Node program, such as npx, has already replaced the bytes.
  if (process.env.npm_command === undefined || attempt(() => realPath(path))) return argument;
  const message = `${argument} seems to have had bytes that are not UTF-8, which npm does not pass on.`;
  throw invalidInput(message, 'Run outkey without npm or npx, or copy the folder that holds it.');
}

export function copyIn(daemon: Transport, from: string, to: GuestPath): Promise<void> {
  const report = new CopyReport();
  return report.conclude(send(daemon, from, to, report));
}

async function send(daemon: Transport, from: string, to: GuestPath, report: CopyReport): Promise<void> {
  const { files: selected, ignored, cleaned, lost } = await selectSource(from);
  const { files, holding, unfinished, lost: unscanned } = await screenHistories(daemon, to.sandbox, selected);
  if (holding.includes('')) throw holdsSecret(spellBytes(from));
  for (const { path, reason } of [...lost, ...unscanned]) report.lose(join(from, path), reason);
  const shown = (paths: readonly string[], most = MAX_NAMED): string => {
    const names = paths.map((each) => join(from, each));
    return someOf(names, most);
  };
  if (unfinished.length > 0)
    report.note(`left out, as the remains of an interrupted git command: ${shown(unfinished)}`);
  if (files.length === 0) return;
  const name = nameOf(from);
  const place = to.path.endsWith('/') && name !== '.' ? { path: `${to.path}${name}`, name: '.' } : { name };
  const unpacked = await daemon.call<Unpacked>('PUT', `${archiveRoute({ ...to, ...place })}&secrets=skip`, {
    bytes: packFiles(from, files, report),
  });
  const { leftOut } = unpacked;
  if (leftOut.includes('')) throw holdsSecret(spellBytes(from));
  // The daemon repeats the losses of files that were withdrawn.
  const known = new Set(report.losses);
  for (const { path, reason } of unpacked.lost)
    if (!known.has(`${join(from, path)}: ${reason}`)) report.lose(join(from, path), reason);
  report.loseUnnamed(unpacked.lostCount - unpacked.lost.length);
  if (leftOut.length > 0)
    report.note(`left out, for holding the value of a stored secret: ${shown(leftOut, Infinity)}`);
  if (holding.length > 0)
    report.note(`left out, since the history in it holds a stored secret: ${shown(holding)}. Replace that key`);
  if (ignored.length > 0) report.note(`left out, since git ignores them: ${shown(ignored)}. To copy one, name it`);
  if (cleaned.length > 0)
    report.note(`left out the credentials in ${shown(cleaned)}. To copy a file unchanged, name it`);
}

async function selectSource(from: string): Promise<Selection> {
  try {
    // A source that is itself a link is followed, as cp does.
    const root = realPath(from);
    accessSync(toBytes(root), constants.R_OK);
    return await selectTree(root);
  } catch (cause) {
    if (cause instanceof OutkeyError) throw cause;
    const message = `Cannot read ${spellBytes(from)}: ${causeOf(cause)}.`;
    throw invalidInput(message, 'Check the path.', { cause });
  }
}

/** Aborting `signal` cancels the transfer, and leaves no partial files. */
export async function copyOut(daemon: Transport, from: GuestPath, to: string, signal?: AbortSignal): Promise<void> {
  const found = attempt(() => statSync(toBytes(to)));
  if (found && !found.isFile() && !found.isDirectory()) {
    const fix = `To stream a file, run \`outkey exec ${from.sandbox} -- cat PATH\`.`;
    throw invalidInput(`${spellBytes(to)} is not a file or a folder.`, fix);
  }
  // The unpacking replaces links, but one that the caller names, such as /dev/stdout, must stay.
  const place = found ? realPath(to) : to;
  const archive = await daemon.open('GET', archiveRoute(from), { signal });
  const isFolder = to.endsWith('/') || found?.isDirectory();
  const folder = isFolder ? to : dirname(place);
  mkdirSync(toBytes(folder), { recursive: true });
  const target = join(realPath(folder), isFolder ? nameOf(from.path) : basename(place));
  const report = new CopyReport();
  await report.conclude(unpackTree(archive, target, report));
}

function archiveRoute({ sandbox, path, user, name }: GuestPath & { name?: string }): string {
  const encoding = hasRawBytes(path) || hasRawBytes(name ?? '') ? 'latin1' : undefined;
  const encode = (text?: string): string | undefined => text && toBytes(text).toString(encoding);
  const query = queryOf({ path: encode(path), name: encode(name), user, encoding, losses: 'list' });
  return `${route`/v1/sandboxes/${sandbox}/files/archive`}?${query}`;
}

/** "." stands for a folder's contents, which go straight into the target. */
function nameOf(path: string): string {
  const name = basename(path);
  return name === '' || name === '..' ? '.' : name;
}
