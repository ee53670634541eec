// A guest's small system files, read and written as root with no help from its programs.
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pack } from 'tar-stream';
import { codeOf } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import { REPLY_DEADLINE_MS, type Agent } from './agent.ts';
import { ARCHIVE_ROOT } from './archive-header.ts';
import { download, statFile, upload } from './files.ts';

const MAX_BYTES = 16 * MIB;
/** This encoding keeps every byte, whatever the file's own encoding is. */
const ENCODING = 'latin1';

export async function exists(agent: Agent, path: string): Promise<boolean> {
  return (await unlessAbsent(statFile(agent, { path, user: 'root' }))) !== undefined;
}

export async function readSystemFile(agent: Agent, path: string, maxBytes = MAX_BYTES): Promise<string | undefined> {
  const limits = { maxBytes, signal: AbortSignal.timeout(REPLY_DEADLINE_MS) };
  return (await unlessAbsent(buffer(download(agent, { op: 'read', path, user: 'root' }, limits))))?.toString(ENCODING);
}

/** Joins the parts, each of which ends its last line. */
export function writeSystemFile(agent: Agent, path: string, ...parts: string[]): Promise<void> {
  const text = parts.map((part) => (part === '' || part.endsWith('\n') ? part : `${part}\n`)).join('');
  return writeAsRoot(agent, path, Buffer.from(text, ENCODING));
}

export function writeAsRoot(agent: Agent, path: string, bytes: Buffer): Promise<void> {
  const source = Readable.from([bytes]);
  return upload(agent, { op: 'write', path, user: 'root' }, source, AbortSignal.timeout(REPLY_DEADLINE_MS));
}

/** The agent makes links only from an archive. */
export function linkSystemFile(agent: Agent, path: string, target: string): Promise<void> {
  const archive = pack();
  archive.entry({ name: ARCHIVE_ROOT, type: 'symlink', linkname: target });
  archive.finalize();
  const source = Readable.from(archive, { objectMode: false });
  return upload(agent, { op: 'unpack', path, user: 'root' }, source, AbortSignal.timeout(REPLY_DEADLINE_MS));
}

function unlessAbsent<T>(call: Promise<T>): Promise<T | undefined> {
  return call.catch((error: unknown) => {
    if (codeOf(error) === 'not_found') return undefined;
    throw error;
  });
}
