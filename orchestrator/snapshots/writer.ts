import { mkdir, open, rm, writeFile, type FileHandle } from 'node:fs/promises';
import { join } from 'node:path';
import { seal } from '../../core/kms/seal.ts';
import { commitDirectory } from '../host/durable.ts';
import { contains } from '../host/extents.ts';
import { BLOCK_BYTES, BlockMap } from './block-map.ts';
import type { Capture, Lineage } from './files.ts';
import { diskImage, type Image, memoryImage } from './images.ts';
import { LayerWriter } from './layer.ts';
import { CorruptSnapshot, MANIFEST_FILE, type Layer, type Manifest } from './manifest.ts';
import { layersWorthKeeping, Packer } from './packer.ts';
import type { PageIndex } from './page-map.ts';
import { PagePacker } from './page-packer.ts';
import { bindingOf, HASHES_FILE, SnapshotReader, type SnapshotDir } from './reader.ts';

/** `parent` is the guest's latest snapshot: the one that it was restored from, or one taken since. */
export type Provenance = Pick<Manifest, 'version' | 'id' | 'parent' | 'template' | 'templateBoot' | 'image' | 'vmm'>;

/** This may be called a second time, with no parent. */
export type TakeCapture = (lineage: Lineage) => Promise<Capture>;

/** The parent's maps, and those of its layers that are sound. Blocks in any other are written again. */
interface Inheritance {
  reader: SnapshotReader;
  layers: Layer[];
  disk: BlockMap;
  memory: BlockMap;
}

/**
 * Returns once the snapshot is on disk. It appears whole or not at all. The guest still has everything, so damage to the
 * parent only costs a longer write.
 */
export async function writeSnapshot(dir: SnapshotDir, take: TakeCapture, provenance: Provenance): Promise<Manifest> {
  const { id, parent } = provenance;
  try {
    const inherited = parent === null ? undefined : await inherit(dir, parent);
    if (inherited && inherited.reader.manifest.version !== provenance.version)
      throw new CorruptSnapshot('its parent has another format');
    const isIntact = inherited?.layers.length === inherited?.reader.manifest.layers.length;
    return await write(dir, await take({ id, parent: isIntact ? parent : null }), provenance, inherited);
  } catch (error) {
    if (!(error instanceof CorruptSnapshot)) throw error;
    return write(dir, await take({ id, parent: null }), provenance, undefined);
  }
}

async function inherit(dir: SnapshotDir, parent: string): Promise<Inheritance> {
  const reader = await SnapshotReader.open(dir, parent);
  const { version, memoryBase, layers } = reader.manifest;
  const faults = await Promise.all(
    layers.map(async (layer) => (await reader.inspect(layer, 'disk')) ?? reader.inspect(layer, 'memory')),
  );
  const [disk, memory] = [
    await reader.map('disk'),
    memoryBase && version === 1 ? await reader.map('memory') : new BlockMap(),
  ];
  return { reader, layers: layers.filter((_, index) => !faults[index]), disk, memory };
}

async function write(
  dir: SnapshotDir,
  capture: Capture,
  provenance: Provenance,
  inherited: Inheritance | undefined,
): Promise<Manifest> {
  const { version, id, parent } = provenance;
  const { running } = capture;
  const staging = join(dir.directory, `${id}.partial`);
  const { key, wrapped } = await dir.keys.generate({ tenant: dir.tenant, kind: 'snapshot', id });
  // A guest that was booted has nothing of its template's memory.
  const knownBase = parent === null && running?.baseMemory ? 'template' : inherited?.reader.manifest.memoryBase;
  const opened: FileHandle[] = [];
  const use = async (path: string, flags = 'r'): Promise<FileHandle> => {
    const file = await open(path, flags, 0o600);
    opened.push(file);
    return file;
  };

  try {
    await mkdir(dir.directory, { recursive: true, mode: 0o700 });
    // On a full disk, a recursive mkdir would fail with ENOENT and hide the cause.
    await mkdir(staging, { mode: 0o700 });
    const writers = {
      disk: new LayerWriter(await use(join(staging, 'disk'), 'w'), key, { kind: 'disk', version }),
      memory: new LayerWriter(await use(join(staging, 'memory'), 'w'), key, { kind: 'memory', version }),
    };
    const diskMap = inherited?.disk ?? new BlockMap();
    const disk = diskImage(await use(capture.disk), diskMap, capture.diskSinceParent);
    const packers: (Packer | PagePacker)[] = [
      new Packer(withParentBlocks(disk, capture, inherited), diskMap, id, writers.disk),
    ];
    if (running && version === 2) {
      const file = await use(running.memory);
      const memory = { file, bytes: running.changed.at(-1)?.end ?? 0 };
      packers.push(new PagePacker(memory, await pageIndexesOf(inherited), id, writers.memory));
    } else if (running) {
      const base = running.baseMemory === undefined ? undefined : await use(running.baseMemory);
      const memory = memoryImage({ base, pages: await use(running.memory) }, running, !knownBase);
      packers.push(new Packer(memory, inherited?.memory ?? new BlockMap(), id, writers.memory));
    }

    for (const packer of packers) await packer.packChanges();
    const maps = packers.map(({ map }) => map);
    const kept = layersWorthKeeping(inherited?.layers ?? [], maps);
    const layerIds = [id, ...kept.map((layer) => layer.id)];
    for (const packer of packers) await packer.keepOnly(new Set(layerIds));

    const own = { id, key: wrapped.toString('base64'), disk: writers.disk.blocks, memory: writers.memory.blocks };
    const manifest: Manifest = {
      tenant: dir.tenant,
      createdAt: new Date().toISOString(),
      ...provenance,
      vmm: running?.savedBy ?? provenance.vmm,
      memoryBase: running ? (knownBase ?? 'zeros') : null,
      layers: [own, ...kept],
    };
    const text = JSON.stringify(manifest, undefined, 2);
    const devices = running && (await (await use(running.devices)).readFile());
    for (const [name, content] of [
      ['disk.map', maps[0]?.encode(layerIds)],
      ['memory.map', maps[1]?.encode(layerIds)],
      ['devices', devices],
    ] as const) {
      if (content) await writeFile(join(staging, name), seal(key, bindingOf(name, text), content));
    }
    if (packers[1] instanceof PagePacker)
      await writeFile(join(staging, HASHES_FILE), seal(key, HASHES_FILE, packers[1].index.hashes));
    await writeFile(join(staging, MANIFEST_FILE), text);
    await commitDirectory(staging, join(dir.directory, id));
    return manifest;
  } finally {
    await Promise.all(opened.map((file) => file.close()));
    await rm(staging, { recursive: true, force: true });
  }
}

async function pageIndexesOf(parent: Inheritance | undefined): Promise<Map<string, PageIndex>> {
  const indexes = new Map<string, PageIndex>();
  if (parent) for (const layer of parent.layers) indexes.set(layer.id, await parent.reader.pageIndex(layer));
  return indexes;
}

/** Compaction rewrites unchanged blocks too. Where a capture has only the changes, those come from the parent. */
function withParentBlocks(disk: Image, { diskSinceParent: changed }: Capture, parent: Inheritance | undefined): Image {
  if (!changed || !parent) return disk;
  const isChanged = (block: number): boolean => contains(changed, block * BLOCK_BYTES);
  return {
    dirtyBlocks: disk.dirtyBlocks,
    async *read(blocks) {
      yield* disk.read(blocks.filter(isChanged));
      yield* parent.reader.readStored(
        'disk',
        parent.disk,
        blocks.filter((block) => !isChanged(block)),
      );
    },
  };
}
