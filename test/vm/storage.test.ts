// A home on a small XFS file system of its own: one that can fill up, and that has reflinks.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readFileSync, rmSync, statfsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { assertNoLeaks } from '../support/leaks.ts';
import { makeVolume } from '../support/volume.ts';
import { DROP_CACHES, VMM, World } from '../support/world.ts';

const MIB = 2 ** 20;
const volume = makeVolume(2048, 'xfs');
const world = new World();

beforeAll(async () => {
  await world.open({}, volume.mount);
});
afterEach(() => {
  empty();
  return world.removeAll();
});
afterAll(() => volume.close(world));

function freeMiB() {
  const { bavail, bsize } = statfsSync(world.home.root);
  return (bavail * bsize) / MIB;
}

const filler = () => join(world.home.root, 'filler');

function empty() {
  for (const path of [filler(), `${filler()}.rest`]) rmSync(path, { force: true });
  // XFS frees a removed file's blocks in the background, unless it is asked.
  execFileSync('xfs_spaceman', ['-c', 'prealloc -s', world.home.root]);
}

function fill(leftMiB) {
  const path = filler();
  execFileSync('fallocate', ['-l', String(Math.floor((freeMiB() - leftMiB - 1) * MIB)), path]);
  // It writes until the very last block is gone.
  if (leftMiB === 0) spawnSync('dd', ['if=/dev/zero', `of=${path}.rest`, 'bs=4K']);
}

test('a full disk fails a pause, a checkpoint and a create, and the sandbox runs on', async () => {
  const id = await world.create();
  await world.remember(id, 'still here');
  await world.sh(id, 'head -c 30M /dev/urandom >/dev/shm/dirty');
  const { machine } = await world.get(id);

  // A checkpoint's plain copy fits in this, and its encrypted one does not.
  fill(VMM === 'gvisor' ? 50 : 60);
  await expect(world.post(id, 'checkpoints')).rejects.toThrow(/disk is full/);
  expect(existsSync(join(world.home.root, 'machines', machine, 'memory.mirror'))).toBe(false);
  empty();

  // With the least room, not even the intent fits.
  for (const leftMiB of [20, 0]) {
    fill(leftMiB);
    expect(await world.home.run(['pause', id])).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/disk is full.*still running/),
    });
    await expect(world.post(id, 'checkpoints')).rejects.toThrow(/disk is full/);
    await expect(world.create()).rejects.toMatchObject({ code: 'at_capacity' });
    expect(await world.get(id)).toMatchObject({ state: 'running', machine });
    // gVisor's guests are frozen until there is room.
    if (VMM === 'gvisor') empty();
    expect(await eventually(() => world.recall(id))).toBe('still here');
    empty();
  }
  await assertNoLeaks(world);
  await world.post(id, 'pause');
  expect(await world.recall(id)).toBe('still here');
});

test("a checkpoint's copy of the memory gives way when the disk runs low", async ({ skip }) => {
  skip(VMM !== 'qemu', 'only QEMU keeps such a copy');
  const id = await world.create();
  await world.post(id, 'checkpoints');
  const mirror = join(world.home.root, 'machines', (await world.get(id)).machine, 'memory.mirror');
  expect(existsSync(mirror)).toBe(true);
  fill(100);
  await eventually(() => expect(existsSync(mirror)).toBe(false));
});

test('a disk that is nearly full shows in the metrics and the log', async () => {
  fill(100);
  const [, bytes] = /^outkey_disk_free_bytes (\d+)$/m.exec(await text(await world.api.open('GET', '/metrics')));
  expect(Math.abs(bytes / MIB - 100)).toBeLessThan(10);
  await eventually(() => expect(readFileSync(world.home.daemonLog, 'utf8')).toMatch(/"freeMiB":\d+.*nearly full/));
});

test('a guest that writes to a full disk waits for room, and sees no error', async ({ skip }) => {
  skip(VMM === 'gvisor', 'its writes cannot wait, so it is frozen beforehand');
  const id = await world.create();
  const disk = join(world.home.root, 'machines', (await world.get(id)).machine, 'disk');
  fill(8);
  const before = statSync(disk).blocks;
  const writing = world.sh(id, 'yes | head -c 30M >large; sync large');
  await eventually(() => expect(statSync(disk).blocks).toBeGreaterThan(before + 8192));
  await sleep(2000);
  empty();
  await writing;
  expect(await world.sh(id, `${DROP_CACHES}; yes | head -c 30M | cmp - large && echo same`)).toBe('same');
});

test('a guest that writes below the reserve is frozen before the disk is full, and goes on when there is room', async ({
  skip,
}) => {
  skip(VMM === 'gvisor', 'all of its guests are frozen, which test/gvisor checks');
  const [id, quiet] = [await world.create(), await world.create()];
  fill(200);
  const writing = world.sh(id, 'yes | head -c 300M >large; sync large; stat -c %s large');
  await eventually(async () => expect((await world.get(id)).notice).toContain('frozen'));
  await expect(world.sh(id, 'true')).rejects.toThrow(/frozen, since the host's disk is nearly full/);
  expect([await world.sh(quiet, 'echo running'), freeMiB() > 20]).toEqual(['running', true]);
  empty();
  expect([await writing, (await world.get(id)).notice]).toEqual([`${300 * MIB}`, null]);
});

test.for(['a daemon', 'none'])(
  'a sandbox can be removed from a disk that is full to the last block, with %s running',
  async (daemon) => {
    const id = await world.create();
    await world.post(id, 'pause');
    await world.cli(['down']);
    // A new daemon starts a new write-ahead log, which has no room to spare.
    if (daemon !== 'none') await world.cli(['ls']);
    fill(0);
    await world.cli(['rm', id]);
    expect(await world.list()).toEqual([]);
  },
);

test("branches share their disk's blocks where there are reflinks", async () => {
  const parent = await world.create();
  await world.sh(parent, 'yes | head -c 30M >large; sync');
  for (const child of await world.branch(parent, 2)) {
    const disk = join(world.home.root, 'machines', (await world.get(child)).machine, 'disk');
    const extents = execFileSync('filefrag', ['-v', '-b1024', disk], { encoding: 'utf8' }).matchAll(
      /: +(\d+):(?: +\d+:)? +\S*shared/g,
    );
    expect([...extents].reduce((sum, [, length]) => sum + Number(length), 0)).toBeGreaterThan(30 * 1024);
    expect(await world.sh(child, `${DROP_CACHES}; yes | head -c 30M | cmp - large && echo same`)).toBe('same');
  }
});
