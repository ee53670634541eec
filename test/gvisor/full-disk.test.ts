// A guest's writes wait in the host's cache, and cannot wait for room as QEMU's do.
import { execFileSync, spawnSync } from 'node:child_process';
import { rmSync, statfsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { makeVolume } from '../support/volume.ts';
import { World } from '../support/world.ts';

const MIB = 2 ** 20;
const volume = makeVolume(2048);
const world = await new World().open({}, volume.mount);
afterAll(() => volume.close(world));

const filler = join(world.home.root, 'filler');
const empty = () => [filler, `${filler}.rest`].forEach((path) => rmSync(path, { force: true }));

function fill(leftMiB) {
  onTestFinished(empty);
  const { bavail, bsize } = statfsSync(world.home.root);
  execFileSync('fallocate', ['-l', String(bavail * bsize - (leftMiB + 1) * MIB), filler]);
  if (leftMiB === 0) spawnSync('dd', ['if=/dev/zero', `of=${filler}.rest`, 'bs=4K']);
}

test('a guest is frozen before what it has written would fill the disk, and loses nothing', async () => {
  const id = await world.create({ memoryMiB: 2048 });
  fill(400);
  const writing = world.sh(id, 'yes | head -c 600M >large; sync large');
  await eventually(async () => expect((await world.get(id)).notice).toContain('frozen'));
  // This makes the host write out all that it has cached, which fails if that does not fit.
  execFileSync('sync', ['--file-system', `/proc/${(await world.vmmOf(id)).keeper}/root/run/disk`]);
  empty();
  await writing;
  expect(await world.sh(id, 'yes | head -c 600M | cmp - large && echo same')).toBe('same');
  await world.removeAll();
});

test('if something else fills the disk under its unsynced writes, it boots again with its synced files, and says so', async () => {
  const id = await world.create();
  await world.sh(id, 'echo kept >note; sync; yes | head -c 100M >unsynced');
  const { keeper } = await world.vmmOf(id);
  fill(0);
  expect(spawnSync('sync', ['--file-system', `/proc/${keeper}/root/run/disk`]).status).toBe(1);
  // The daemon looks at the free space every two seconds.
  await sleep(5000);
  empty();
  await eventually(async () => {
    expect(await world.get(id)).toMatchObject({ state: 'running', notice: expect.stringContaining('could not write') });
  });
  expect(await world.sh(id, 'echo again >more; sync; cat note more')).toBe('kept\nagain');
});
