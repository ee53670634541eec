// The snapshot format, on real files and with real keys, against plain buffers as the model.
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, describe, expect, test } from 'vitest';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { union } from '../../orchestrator/host/extents.ts';
import { Snapshots } from '../../orchestrator/snapshots/snapshots.ts';
import { createTestHome } from '../support/home.ts';
import { snapshotBaseOf } from '../../orchestrator/runtime/microvm/template-files.ts';

const PAGE = 4096;
const PAGES = 256;
const VMM = { name: 'qemu', version: '10.0', cpu: 'emulated' };

async function openHome() {
  const home = createTestHome();
  const database = openDatabase(home);
  afterAll(() => database.destroy().then(() => home.remove()));
  return { home, keys: (await Authority.open({ home, config: loadConfig(home), database })).keys };
}

const { home, keys } = await openHome();
const stranger = await openHome();
const shelf = join(home.root, 'snapshots');
const snapshots = new Snapshots(shelf, keys, VMM);
const folder = () => fs.mkdtempSync(join(home.root, 'work-'));
const fileOf = (id, name) => join(shelf, 'default', id, name);
const manifestOf = (id) => JSON.parse(fs.readFileSync(fileOf(id, 'manifest.json'), 'utf8'));

/** Writes only the pages that are not zero, so that the rest are holes. */
function writeSparse(path, bytes) {
  const fd = fs.openSync(path, 'w');
  fs.ftruncateSync(fd, bytes.length);
  for (let at = 0; at < bytes.length; at += PAGE) {
    if (bytes.compare(Buffer.alloc(PAGE), 0, PAGE, at, at + PAGE) !== 0) fs.writeSync(fd, bytes, at, PAGE, at);
  }
  fs.closeSync(fd);
  return path;
}

const templateMemory = Buffer.concat([randomBytes(64 * PAGE)], PAGES * PAGE);
const templateState = {
  memory: writeSparse(join(home.root, 'template'), templateMemory),
  devices: writeSparse(join(home.root, 'boot'), randomBytes(PAGE)),
};
const originOf = (state) => ({
  ...{ id: 'template', tenant: 'default', image: 'image' },
  base: snapshotBaseOf({ resources: { memoryMiB: 1, diskMiB: 1 }, state }),
});
const template = originOf(templateState);

const extentsOf = (units, bytes = PAGE) =>
  union(
    [...units].map((unit) => ({ start: unit * bytes, end: (unit + 1) * bytes })),
    [],
  );

/** A guest as a VMM shows it: a base, the pages written since, and a disk. */
class Guest {
  memory = Buffer.from(templateMemory);
  disk = Buffer.alloc(PAGES * PAGE);
  baseMemory = templateState.memory;
  dirty = new Set();
  recent = { memory: new Set(), disk: new Set() };
  head = null;
  /** The snapshot that `recent` counts from. */
  latest;

  write(kind, page, count, fill) {
    const end = Math.min(PAGES, page + count);
    this[kind].fill(fill, page * PAGE, end * PAGE);
    for (let each = page; each < end; each++) {
      this.recent[kind].add(each);
      if (kind === 'memory') this.dirty.add(each);
    }
    return this;
  }

  /** With `crashes`, the guest is captured and the snapshot is never written. */
  async save({ crashes = false } = {}) {
    const work = folder();
    const take = async ({ id, parent }) => {
      const capture = this.capture(work, parent === this.latest);
      this.latest = id;
      if (crashes) throw new Error('crash');
      return capture;
    };
    this.head = (
      await snapshots.save(template, this.head, take).finally(() => fs.rmSync(work, { recursive: true }))
    ).id;
    return this.head;
  }

  /** What is outside the changed parts must not be read, so it is noise. */
  capture(work, isIncremental) {
    const [changed, sinceParent] = [extentsOf(this.dirty), extentsOf(this.recent.memory)];
    const diskChanges = extentsOf(
      [...this.recent.disk].map((page) => page >> 2),
      4 * PAGE,
    );
    this.recent = { memory: new Set(), disk: new Set() };
    const only = (extents, bytes) => {
      const copy = Buffer.alloc(PAGES * PAGE, 0xee);
      for (const { start, end } of extents) bytes.copy(copy, start, start, end);
      return copy;
    };
    const [disk, memory, devices] = ['disk', 'pages', 'devices'].map((name) => join(work, name));
    writeSparse(disk, isIncremental ? only(diskChanges, this.disk) : this.disk);
    fs.writeFileSync(memory, only(changed, this.memory));
    fs.writeFileSync(devices, 'registers');
    const running = { memory, devices, changed, baseMemory: this.baseMemory };
    return isIncremental
      ? { disk, diskSinceParent: diskChanges, running: { ...running, sinceParent } }
      : { disk, running };
  }

  /** Goes on from the latest snapshot, and says which parts came back as they were. */
  async restore() {
    const { disk, state } = await snapshots.unpack(template, this.head, folder());
    this.baseMemory = state.memory;
    this.dirty.clear();
    return {
      disk: fs.readFileSync(disk).equals(this.disk),
      memory: fs.readFileSync(state.memory).equals(this.memory),
      devices: fs.readFileSync(state.devices, 'utf8') === 'registers',
    };
  }
}

const WHOLE = { disk: true, memory: true, devices: true };
const busyGuest = () => new Guest().write('memory', 60, 40, 1).write('disk', 0, 40, 2);

test('any history of writes, discards, crashes, checkpoints and restores comes back byte for byte', async () => {
  // A write of zeros to the disk leaves a hole, as a discard does.
  const write = fc.tuple(
    fc.constantFrom('memory', 'disk'),
    fc.nat(PAGES - 1),
    fc.integer({ min: 1, max: 100 }),
    fc.nat(3),
  );
  const step = fc.constantFrom('checkpoint', 'restore', 'crash');
  const rounds = fc.array(fc.tuple(fc.array(write, { maxLength: 5 }), step), { minLength: 4, maxLength: 10 });
  const property = fc.asyncProperty(rounds, async (history) => {
    const guest = new Guest();
    const outcomes = [];
    for (const [writes, then] of [...history, [[], 'restore']]) {
      for (const each of writes) guest.write(...each);
      await (then === 'crash' ? guest.save({ crashes: true }).catch(() => {}) : guest.save());
      if (then === 'restore') outcomes.push(await guest.restore());
    }
    expect(outcomes).toEqual(outcomes.map(() => WHOLE));
  });
  await fc.assert(property, { seed: 1, numRuns: 25 });
});

test('a running guest is saved whole though a block that compaction needs from its parent is corrupt', async () => {
  const guest = new Guest().write('disk', 0, PAGES, 1);
  const parent = await guest.save();
  fs.writeFileSync(fileOf(parent, 'disk'), 'damage', { flag: 'r+' });
  await guest.write('disk', 4, PAGES, 0).save();
  expect(manifestOf(guest.head).layers).toMatchObject([{ disk: 1 }]);
  expect(await guest.restore()).toEqual(WHOLE);
});

test('a snapshot stores only the blocks that differ from the one before', async () => {
  const guest = busyGuest();
  expect(manifestOf(await guest.save()).layers).toMatchObject([{ memory: 10, disk: 10 }]);
  expect(manifestOf(await guest.save()).layers).toMatchObject([
    { memory: 0, disk: 0 },
    { memory: 10, disk: 10 },
  ]);
  guest.write('memory', 61, 1, 7).write('disk', 4, 4, 0);
  expect(manifestOf(await guest.save()).layers).toMatchObject([
    { memory: 1, disk: 0 },
    { memory: 10, disk: 10 },
  ]);
});

test('the layers of a snapshot are bounded however many came before, and a mostly dead one is let go', async () => {
  const guest = new Guest();
  for (let round = 0; round < 40; round++) await guest.write('memory', round * 4, 1, 9).save();
  expect(manifestOf(guest.head).layers).toHaveLength(16);
  expect(await guest.restore()).toEqual(WHOLE);

  const large = await guest.write('memory', 0, PAGES, 5).save();
  await guest.write('memory', 8, PAGES, 6).save();
  expect(manifestOf(guest.head).layers.map(({ id }) => id)).not.toContain(large);
  expect(await guest.restore()).toEqual(WHOLE);
});

test.for(['memory', 'disk', 'memory.map', 'manifest.json'])(
  'a running guest is saved whole though its parent lost its %s',
  async (name) => {
    const guest = busyGuest();
    await guest.save();
    expect(await guest.restore()).toEqual(WHOLE);
    fs.rmSync(fileOf(guest.head, name));
    await guest.write('memory', 0, 1, 3).save();
    expect(await guest.restore()).toEqual(WHOLE);
  },
);

describe('a snapshot is refused by name, and kept, when', () => {
  const flip = (name) => (id) => {
    const bytes = fs.readFileSync(fileOf(id, name));
    bytes[bytes.length >> 1] ^= 1;
    fs.writeFileSync(fileOf(id, name), bytes);
  };
  const cut = (name) => (id) => fs.truncateSync(fileOf(id, name), 20);
  const swap = (name) => (id, other) => fs.cpSync(fileOf(other, name), fileOf(id, name), { recursive: true });
  const edit = (change) => (id) =>
    fs.writeFileSync(fileOf(id, 'manifest.json'), JSON.stringify({ ...manifestOf(id), ...change }, null, 2));
  const reorder = (id) => {
    const bytes = fs.readFileSync(fileOf(id, 'memory'));
    fs.writeFileSync(
      fileOf(id, 'memory'),
      Buffer.concat([bytes.subarray(bytes.length / 2), bytes.subarray(0, bytes.length / 2)]),
    );
  };

  test.for([
    ['a bit of its disk has flipped', flip('disk'), 'snapshot_unusable', /disk file .* is corrupt/],
    ['its disk is cut short', cut('disk'), 'snapshot_unusable', /disk file .* is truncated/],
    ["its disk is another's", swap('disk'), 'snapshot_unusable', /swapped/],
    ["its whole folder is another's", swap(''), 'snapshot_unusable', /swapped for sn-/],
    ['its manifest is cut short', cut('manifest.json'), 'snapshot_unusable', /manifest is corrupt/],
    ['its manifest was edited', edit({ memoryBase: 'zeros' }), 'snapshot_unusable', /manifest is corrupt/],
    ['it is from a later Outkey', edit({ version: 3 }), 'snapshot_unusable', /format 3/],
    ['its folder is gone', (id) => fs.rmSync(fileOf(id, 'manifest.json')), 'snapshot_unusable', /missing/],
    ['a bit of its memory has flipped', flip('memory'), 'memory_unusable', /memory file .* is corrupt/],
    ['its memory is cut short', cut('memory'), 'memory_unusable', /truncated/],
    ["its memory's blocks have changed places", reorder, 'memory_unusable', /corrupt or swapped/],
    ["its devices are another's", swap('devices'), 'memory_unusable', /devices file/],
  ])('%s', async ([, damage, code, cause]) => {
    const guest = busyGuest();
    const [id, other] = [await guest.save(), await busyGuest().save()];
    damage(id, other);
    const error = await snapshots.unpack(template, id, folder()).catch((thrown) => thrown);
    expect(error).toMatchObject({ code, message: expect.stringMatching(cause) });
    expect(error.message).toContain(id);
    expect(fs.existsSync(fileOf(id, 'disk'))).toBe(true);
    const disk = await snapshots.unpack(template, id, folder(), { diskOnly: true }).then(
      (found) => fs.readFileSync(found.disk),
      () => undefined,
    );
    expect(disk?.equals(guest.disk)).toBe(code === 'memory_unusable' || undefined);
  });

  test('it is under another key', async () => {
    const id = await busyGuest().save();
    await expect(new Snapshots(shelf, stranger.keys, VMM).unpack(template, id, folder())).rejects.toThrow(
      `the key of ${id} is wrong`,
    );
  });

  test('another CPU took it', async () => {
    const id = await busyGuest().save();
    await expect(
      new Snapshots(shelf, keys, { ...VMM, cpu: 'other' }).unpack(template, id, folder()),
    ).rejects.toMatchObject({
      code: 'memory_unusable',
      message: expect.stringMatching(/^[^\n]*CPU: emulated.*CPU: other[^\n]*$/),
    });
  });

  test('another version of the VMM took it, though its disk will boot', async () => {
    const id = await busyGuest().save();
    await expect(
      new Snapshots(shelf, keys, { ...VMM, version: '11.0' }).unpack(template, id, folder()),
    ).rejects.toMatchObject({
      message: expect.stringMatching(/taken by qemu 10\.0.*runs qemu 11\.0/),
      fix: expect.stringContaining('--from-disk'),
    });
  });
});

test('memory is not laid over a template that was built again under the same id', async () => {
  const id = await new Guest().write('memory', 1, 1, 7).save();
  const devices = writeSparse(join(home.root, 'another-boot'), randomBytes(PAGE));
  await expect(snapshots.unpack(originOf({ ...templateState, devices }), id, folder())).rejects.toMatchObject({
    code: 'memory_unusable',
    message: expect.stringContaining('built again'),
  });
});
