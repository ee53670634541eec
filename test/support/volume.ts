// A small file system for a world's home, which a test can fill up.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const MKFS_OPTIONS = { ext4: ['-m0'], xfs: ['-m', 'reflink=1'] };

/** Pass `mount` to `world.open`, and end the world with `close`. */
export function makeVolume(sizeMiB, type = 'ext4') {
  const folder = mkdtempSync(join(tmpdir(), 'outkey-volume-'));
  const image = join(folder, type);
  writeFileSync(image, '');
  truncateSync(image, sizeMiB * 2 ** 20);
  execFileSync(`mkfs.${type}`, ['-q', ...MKFS_OPTIONS[type], image]);
  return {
    mount: ({ root }) => execFileSync('mount', ['-o', 'loop', image, root]),
    close: (world) =>
      world
        .close(() => execFileSync('umount', ['--lazy', world.home.root]))
        .finally(() => rmSync(folder, { recursive: true })),
  };
}
