// Makes one build context of a recipe's uploads, each in a folder that is named by its hash. Nothing is unpacked here.
import { createReadStream } from 'node:fs';
import { pipeline } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { createGunzip } from 'node:zlib';
import { invalidInput } from '../../../../core/errors.ts';
import { MIB } from '../../../../core/units.ts';
import { type ArchiveEntry, readArchive } from '../../../runtime/guest/archive.ts';
import type { BuildContext, ContextFile } from '../../../templates/context.ts';
import { type Copy, locate } from '../../../templates/plan.ts';
import { CONTEXT_ENTRY, contextTooLarge, MAX_CONTEXT_BYTES } from '../../../templates/spool.ts';

const GZIP_SIGNATURE = Buffer.from([0x1f, 0x8b]);
const MAX_DEPTH = 256;
/** The SDKs' patterns have braces and groups besides the usual wildcards. */
const WILDCARD = /[*?[{(\\]/;

export interface Upload {
  hash: string;
  /** This is undefined if the files were not sent. */
  path: string | undefined;
  /** This names the first step that copies them. */
  origin: string;
}

export async function* contextOf(uploads: readonly Upload[], signal: AbortSignal): AsyncGenerator<ArchiveEntry> {
  const used = { bytes: 0 };
  for (const { hash, path, origin } of uploads) {
    try {
      if (!path) throw invalidInput('Its files were not uploaded.', 'Send them before the build starts.');
      yield* entriesUnder(`${CONTEXT_ENTRY}/${hash}`, readArchive(tarIn(path, used, signal)));
    } catch (error) {
      throw locate(origin, error);
    }
  }
}

/**
 * The SDK has matched the pattern already, and sent only that. So a path names one file or folder, and a pattern the
 * folder above its first wildcard. A link stays a link.
 */
export function sourcesIn(context: BuildContext, hash: string, pattern: string): Copy['sources'] {
  let [source] = context.find(hash);
  for (const name of partsOf(pattern)) {
    const children = source?.file.type === 'directory' ? source.file.children : new Map<string, ContextFile>();
    const file = children.get(name);
    if (!file && WILDCARD.test(name) && children.size > 0) {
      const [only, ...others] = Array.from(children, ([name, file]) => ({ name, file }));
      // As in Docker, a pattern that matches one file may give it a new name.
      if (others.length === 0 && only?.file.type !== 'directory') source = only;
      break;
    }
    if (!file) throw invalidInput(`The upload has no ${pattern}.`, 'Check the path, and that nothing ignores it.');
    source = { name, file };
  }
  return source ? [source] : [];
}

/** Nothing says whether an upload is compressed. The limit counts padding too, which holds no entry but takes time. */
async function* tarIn(path: string, used: { bytes: number }, signal: AbortSignal): AsyncGenerator<Buffer> {
  const isCompressed = GZIP_SIGNATURE.equals(await buffer(createReadStream(path, { end: 1 })));
  const file = createReadStream(path, { signal });
  for await (const chunk of (isCompressed ? pipeline(file, createGunzip(), () => {}) : file) as AsyncIterable<Buffer>) {
    if ((used.bytes += chunk.length) > MAX_CONTEXT_BYTES) throw contextTooLarge(`${MAX_CONTEXT_BYTES / MIB} MiB`);
    yield chunk;
  }
}

/** An upload lacks the folders above what was matched, and may have a path twice. */
async function* entriesUnder(root: string, entries: AsyncIterable<ArchiveEntry>): AsyncGenerator<ArchiveEntry> {
  const seen = new Set([root]);
  const folder = (name: string): ArchiveEntry => ({ header: { name, type: 'directory', mode: 0o755 }, content: [] });
  yield folder(root);
  for await (const { header, content } of entries) {
    const parts = partsOf(header.name);
    let name = root;
    for (const part of parts) {
      if (!seen.has(name)) yield folder(name);
      seen.add(name);
      name += `/${part}`;
    }
    const linkname = header.type === 'link' ? [root, ...partsOf(header.linkname ?? '')].join('/') : header.linkname;
    if (seen.has(name)) for await (const _ of content);
    else yield { header: { ...header, name, linkname }, content };
    seen.add(name);
  }
}

function partsOf(path: string): string[] {
  const parts = path.split('/').filter((part) => part !== '' && part !== '.');
  if (parts.length > MAX_DEPTH) throw contextTooLarge(`${MAX_DEPTH} folders in one path`);
  if (!parts.includes('..')) return parts;
  throw invalidInput(`${path.slice(0, 256)} leads out of the build's folder.`, 'Name only files inside it.');
}
