// The tar archives in which trees go into and out of a guest, as a run of entries.
import { pipeline } from 'node:stream/promises';
import { extract, type Extract, pack, type Pack } from 'tar-stream';
import { invalidInput, messageOf, OutkeyError } from '../../../core/errors.ts';
import { decodeHeader, encodeHeader, type EntryHeader } from './archive-header.ts';

/** Each write costs a system call here and a wake-up in the guest, so headers and small files are sent together. */
const BATCH_BYTES = 128 * 1024;

export interface ArchiveEntry {
  readonly header: EntryHeader;
  /** The content must be read to its end before the next entry is asked for. */
  readonly content: AsyncIterable<Buffer> | Iterable<Buffer>;
}

/** Gives a parser whose headers suit `decodeHeader`. */
export function archiveParser(): Extract {
  // The library documents this option, and its types lack it.
  return extract({ filenameEncoding: 'latin1' } as Parameters<typeof extract>[0]);
}

export async function* readArchive(source: AsyncIterable<Buffer>): AsyncGenerator<ArchiveEntry, void> {
  const archive = archiveParser();
  // The loop below sees the failure.
  pipeline(source, archive).catch((error: Error) => archive.destroy(error));
  for await (const entry of explained(archive)) {
    const header = decodeHeader(entry.header);
    const isFile = header.type === 'file';
    if (!isFile) entry.resume();
    yield { header, content: isFile ? explained(entry as AsyncIterable<Buffer>) : [] };
  }
}

/** A failure of `entries` fails the result too, so no reader takes a part for the whole. */
export async function* writeArchive(
  entries: AsyncIterable<ArchiveEntry> | Iterable<ArchiveEntry>,
): AsyncGenerator<Buffer, void> {
  const archive = pack();
  async function fill(): Promise<void> {
    for await (const entry of entries) await addEntry(archive, entry);
    archive.finalize();
  }
  const filling = fill();
  filling.catch((error: Error) => archive.destroy(error));
  try {
    yield* batched(archive as AsyncIterable<Buffer>);
  } catch (error) {
    // The archive may have noticed first, and knows less of the cause.
    await filling;
    throw error;
  }
}

async function addEntry(archive: Pack, { header, content }: ArchiveEntry): Promise<void> {
  const encoded = encodeHeader(header);
  if (header.type !== 'file') return void archive.entry(encoded).on('error', () => {});
  if ((header.size ?? 0) > BATCH_BYTES) return pipeline(content, archive.entry(encoded));
  // Setting up a pipeline would take longer than a small file does.
  const chunks: Buffer[] = [];
  for await (const chunk of content) chunks.push(chunk);
  await new Promise<void>((resolve, reject) => {
    const sink = archive.entry(encoded, (error) => (error ? reject(error) : resolve()));
    sink.on('error', reject).end(Buffer.concat(chunks));
  });
}

async function* batched(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer, void> {
  let [held, bytes]: [Buffer[], number] = [[], 0];
  for await (const chunk of chunks) {
    held.push(chunk);
    if ((bytes += chunk.length) < BATCH_BYTES) continue;
    yield held.length === 1 ? chunk : Buffer.concat(held);
    [held, bytes] = [[], 0];
  }
  if (bytes > 0) yield Buffer.concat(held);
}

async function* explained<Item>(items: AsyncIterable<Item>): AsyncGenerator<Item, void> {
  try {
    yield* items;
  } catch (cause) {
    if (cause instanceof OutkeyError) throw cause;
    const message = `The archive is damaged or cut short: ${messageOf(cause)}.`;
    throw invalidInput(message, 'Send a whole tar archive.', { cause });
  }
}
