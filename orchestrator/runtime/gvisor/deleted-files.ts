// gVisor saves a deleted file that is still open among its kernel's own objects, with an object for each byte.
import { readdir, readlink, stat } from 'node:fs/promises';
import { OutkeyError } from '../../../core/errors.ts';
import { printable } from '../../../core/text.ts';
import { MIB } from '../../../core/units.ts';

/** Saving took 18 bytes of memory for each byte of such a file. */
const MEMORY_PER_BYTE = 20;
/** The kernel and its gofer need this much besides. */
const RESERVE_BYTES = 128 * MIB;
const HOST_PATH = /^.*?\/disk\/upper| \(deleted\)$/g;

/** The host would kill a kernel that needed more than `freeBytes`. `disk` is any path on the guest's disk. */
export async function requireRoomForDeletedFiles(kernel: number, disk: string, freeBytes: number): Promise<void> {
  const { dev } = await stat(disk);
  const files = new Map<number, { link: string; size: number }>();
  for (const name of await readdir(`/proc/${kernel}/fd`)) {
    const link = `/proc/${kernel}/fd/${name}`;
    const file = await stat(link).catch(() => undefined);
    if (file?.dev === dev && file.nlink === 0 && file.isFile()) files.set(file.ino, { link, size: file.size });
  }
  const bytes = [...files.values()].reduce((sum, { size }) => sum + size, 0);
  const maxBytes = Math.max(0, freeBytes - RESERVE_BYTES) / MEMORY_PER_BYTE;
  if (bytes <= maxBytes) return;
  const { link } = [...files.values()].reduce((largest, each) => (each.size > largest.size ? each : largest));
  const path = printable((await readlink(link)).replace(HOST_PATH, ''));
  throw new OutkeyError(
    'too_large',
    `The guest has ${Math.ceil(bytes / MIB)} MiB of deleted files open, such as ${path}, and gVisor can save only ${Math.floor(maxBytes / MIB)} MiB of them now.`,
    'End the process that holds them, or have it keep them in /dev/shm.',
  );
}
