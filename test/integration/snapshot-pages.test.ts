// Snapshots of format 2, whose pages are matched by content, against plain buffers as the model.
import { hash } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { createSparseFile } from '../../orchestrator/host/sparse.ts';
import { Snapshots } from '../../orchestrator/snapshots/snapshots.ts';
import { createTestHome } from '../support/home.ts';

const PAGE = 4096;
const DISK_BYTES = 16_384;
const RUNTIME = { name: 'gvisor', version: '1', cpu: 'any', snapshotVersion: 2 };

const home = createTestHome();
const database = openDatabase(home);
afterAll(() => database.destroy().then(() => home.remove()));
const { keys } = await Authority.open({ home, config: loadConfig(home), database });
const shelf = join(home.root, 'snapshots');
const snapshots = new Snapshots(shelf, keys, RUNTIME);
const base = { digest: async () => 'root', createBlank: (_, path) => createSparseFile(path, DISK_BYTES) };
const origin = { id: 'template', tenant: 'default', image: 'image', base };

const folder = () => fs.mkdtempSync(join(home.root, 'work-'));
const fileOf = (id, name) => join(shelf, 'default', id, name);
const layersOf = (id) => JSON.parse(fs.readFileSync(fileOf(id, 'manifest.json'), 'utf8')).layers;
const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);
/** Each number stands for one page's content, and 0 for zeros. */
const memoryOf = (pages) =>
  Buffer.concat(pages.map((page) => Buffer.alloc(PAGE, page ? hash('sha256', `${page}`) : 0)));

async function save(pages, parent = null, into = snapshots) {
  const disk = home.write('disk', Buffer.alloc(DISK_BYTES, 'disk'));
  const files = { memory: home.write('memory', memoryOf(pages)), devices: home.write('devices', 'note') };
  const running = { ...files, changed: [{ start: 0, end: pages.length * PAGE }] };
  return (await into.save(origin, parent, async () => ({ disk, running }))).id;
}

async function expectHolds(id, pages) {
  const { state } = await snapshots.unpack(origin, id, folder());
  expect(fs.readFileSync(state.memory).equals(memoryOf(pages))).toBe(true);
}

test('every snapshot of a chain gives back its memory, and stores no content twice', async () => {
  const edit = fc.tuple(fc.nat(60), fc.nat(20), fc.array(fc.nat(90), { maxLength: 30 }));
  await fc.assert(
    fc.asyncProperty(fc.array(edit, { minLength: 2, maxLength: 6 }), async (edits) => {
      let [pages, parent] = [range(1, 40), null];
      for (const [at, removed, added] of edits) {
        pages = pages.toSpliced(at, removed, ...added);
        parent = await save(pages, parent);
        await expectHolds(parent, pages);
        const [own, ...earlier] = layersOf(parent);
        expect(own.memory).toBeLessThanOrEqual(new Set(pages.filter(Boolean)).size);
        expect(earlier.length).toBeLessThanOrEqual(15);
      }
    }),
    { seed: 1, numRuns: 8 },
  );
});

test('pages that have only moved cost nothing, and a layer that is mostly dead is dropped', async () => {
  const first = await save(range(1, 1500));
  const moved = [9000, 0, ...range(1, 700), ...range(703, 1500)];
  const second = await save(moved, first);
  expect(layersOf(second)).toMatchObject([{ memory: 1 }, { id: first }]);
  expect(fs.statSync(fileOf(second, 'memory.map')).size).toBeLessThan(200);
  expect(fs.readFileSync(fileOf(first, 'memory')).includes(hash('sha256', '1'))).toBe(false);

  const few = Array(5).fill(range(1, 400)).flat();
  const third = await save(few, second);
  expect(layersOf(third)).toMatchObject([{ memory: 399 }]);
  await Promise.all([expectHolds(second, moved), expectHolds(third, few)]);
});

test('damaged pages are refused, and a parent with damaged hashes only costs a longer write', async () => {
  const flip = (path) =>
    fs.writeFileSync(
      path,
      fs.readFileSync(path).map((byte, at) => (at === 50 ? ~byte : byte)),
    );
  const first = await save(range(1, 20));
  flip(fileOf(first, 'memory.hashes'));
  await expectHolds(first, range(1, 20));
  const second = await save(range(1, 20), first);
  expect(layersOf(second)).toMatchObject([{ memory: 19 }]);
  flip(fileOf(second, 'memory'));
  await expect(snapshots.unpack(origin, second, folder())).rejects.toMatchObject({ code: 'memory_unusable' });
});

test('memory is refused over another root, and a disk under a runtime of the other format', async () => {
  const id = await save([1, 2, 3, 4]);
  const rebuilt = { ...origin, base: { ...base, digest: async () => 'another' } };
  await expect(snapshots.unpack(rebuilt, id, folder())).rejects.toThrow('built again');

  const emulated = new Snapshots(shelf, keys, { name: 'qemu', version: '10.0', cpu: 'emulated' });
  const other = await save([1, 2, 3, 4], null, emulated);
  await expect(emulated.unpack(origin, id, folder(), { diskOnly: true })).rejects.toThrow('made under gvisor');
  await expect(snapshots.unpack(origin, other, folder(), { diskOnly: true })).rejects.toThrow('made under qemu');
  await expect(snapshots.unpackDiskAlone({ tenant: 'default', id: other }, join(folder(), 'disk'))).rejects.toThrow(
    'qemu',
  );

  // The version is sealed with the rest, so a guest's own disk cannot be passed off as one that the host wrote.
  const manifest = fileOf(other, 'manifest.json');
  fs.writeFileSync(manifest, fs.readFileSync(manifest, 'utf8').replace('"version": 1', '"version": 2'));
  await expect(snapshots.unpack(origin, other, folder(), { diskOnly: true })).rejects.toThrow('corrupt');
});
