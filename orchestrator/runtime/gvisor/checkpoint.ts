// runsc saves a guest as three files. A snapshot holds them as one row of pages, and a note of where each ends.
import { createReadStream, createWriteStream } from 'node:fs';
import { link, mkdir, readFile, stat, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { z } from 'zod';
import { OutkeyError } from '../../../core/errors.ts';
import { parseJson } from '../../../core/text.ts';
import type { CapturedState, RunningState } from '../../snapshots/files.ts';
import { PAGE_BYTES } from '../../snapshots/page-map.ts';

const PAGES = 'pages.img';
/** These follow the pages. runsc reads the pages by offset, so it does not mind what comes after them. */
const APPENDED = ['pages_meta.img', 'checkpoint.img'] as const;

const count = z.int().nonnegative();
const noteSchema = z.object({
  version: z.literal(1),
  build: z.string().regex(/^[\da-f]{16}$/),
  life: count,
  appended: z.record(z.enum(APPENDED), z.object({ start: count, bytes: count.positive() })),
});

/** Says which runsc a guest runs under, and how many restores it has been through. */
export type Origin = Pick<z.infer<typeof noteSchema>, 'build' | 'life'>;

/** `folder` is one that `runsc checkpoint` has filled. The kernel may have been taken over, so its sizes are bounded. */
export async function packCheckpoint(folder: string, origin: Origin, maxBytes: number): Promise<CapturedState> {
  const [memory, devices] = [join(folder, PAGES), join(folder, 'devices')];
  let end = wholePages((await stat(memory)).size);
  const appended: Record<string, { start: number; bytes: number }> = {};
  for (const name of APPENDED) {
    const bytes = (await stat(join(folder, name))).size;
    if (bytes === 0 || end + bytes > maxBytes)
      throw new OutkeyError('host_failure', 'gVisor saved a state of an impossible size.', 'Remove the sandbox.');
    const source = createReadStream(join(folder, name), { end: bytes - 1 });
    await pipeline(source, createWriteStream(memory, { flags: 'r+', start: end }));
    appended[name] = { start: end, bytes };
    end = wholePages(end + bytes);
  }
  await truncate(memory, end);
  await writeFile(devices, JSON.stringify({ version: 1, ...origin, appended }));
  return { memory, devices, changed: [{ start: 0, end }], baseMemory: undefined };
}

/** Makes a folder for `runsc restore`. */
export async function unpackCheckpoint({ memory, devices }: RunningState, folder: string): Promise<Origin> {
  const note = noteSchema.safeParse(parseJson(await readFile(devices, 'utf8'))).data;
  if (!note)
    throw new OutkeyError('host_failure', `gVisor did not start: ${devices} is damaged.`, 'Run `outkey doctor`.');
  await mkdir(folder);
  await link(memory, join(folder, PAGES));
  await Promise.all(
    Object.entries(note.appended).map(([name, { start, bytes }]) =>
      pipeline(createReadStream(memory, { start, end: start + bytes - 1 }), createWriteStream(join(folder, name))),
    ),
  );
  return { build: note.build, life: note.life };
}

function wholePages(bytes: number): number {
  return Math.ceil(bytes / PAGE_BYTES) * PAGE_BYTES;
}
