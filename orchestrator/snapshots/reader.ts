import { hash } from 'node:crypto';
import { open, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Keys } from '../../broker/secrets/keys.ts';
import { codeOf } from '../../core/errors.ts';
import { unseal } from '../../core/kms/seal.ts';
import { severalAtOnce, withFile, writeExactly } from '../host/sparse.ts';
import { type Block, BLOCK_BYTES, BlockMap, runsOf } from './block-map.ts';
import { inspectLayer, type LayerFile, readBlocks } from './layer.ts';
import {
  CorruptSnapshot,
  MANIFEST_FILE,
  parseManifest,
  type ImageKind,
  type Layer,
  type Manifest,
} from './manifest.ts';
import { decodeRuns, PAGE_BYTES, PageIndex } from './page-map.ts';

/** This is above the size of the largest disk's map. */
const MAX_FILE_BYTES = 2 ** 31 - 1;
const MAX_MANIFEST_BYTES = 64 * 1024;

/** One tenant's snapshots: a folder that holds a folder for each. */
export interface SnapshotDir {
  directory: string;
  tenant: string;
  keys: Pick<Keys, 'generate' | 'unwrap'>;
}

interface Placed {
  block: number;
  slot: number;
}

/** In format 2, this file of a layer has the hash of each of its pages. */
export const HASHES_FILE = 'memory.hashes';

type SealedFile = 'devices' | `${ImageKind}.map`;

/** The small files' encryption authenticates the manifest, so that no edit of the manifest goes unnoticed. */
export function bindingOf(name: SealedFile, manifestText: string): string {
  return `${name} ${hash('sha256', manifestText)}`;
}

/** Reads one snapshot. Whatever is wrong with it is thrown as `CorruptSnapshot`. */
export class SnapshotReader {
  readonly manifest: Manifest;
  readonly #dir: SnapshotDir;
  readonly #manifestText: string;

  private constructor(dir: SnapshotDir, id: string, manifestText: string) {
    this.manifest = parseManifest(manifestText, { id, tenant: dir.tenant });
    this.#dir = dir;
    this.#manifestText = manifestText;
  }

  static async open(dir: SnapshotDir, id: string): Promise<SnapshotReader> {
    const text = await readWhole(join(dir.directory, id), MANIFEST_FILE, MAX_MANIFEST_BYTES);
    return new SnapshotReader(dir, id, text.toString());
  }

  async read(name: SealedFile): Promise<Buffer> {
    const sealed = await readWhole(join(this.#dir.directory, this.manifest.id), name, MAX_FILE_BYTES);
    const content = unseal(await this.#keyOf(this.manifest.layers[0]), bindingOf(name, this.#manifestText), sealed);
    if (!content) throw new CorruptSnapshot(`its ${name} file or its manifest is corrupt, truncated or swapped`);
    return content;
  }

  async map(kind: ImageKind): Promise<BlockMap> {
    const layers = this.manifest.layers.map(({ id }) => id);
    return new BlockMap(await this.read(`${kind}.map`), layers);
  }

  inspect(layer: Layer, kind: ImageKind): Promise<CorruptSnapshot | undefined> {
    return inspectLayer(join(this.#dir.directory, layer.id, kind), layer, { kind, version: this.manifest.version });
  }

  /** Only a later snapshot needs this. It is for format 2. */
  async pageIndex(layer: Layer): Promise<PageIndex> {
    if (layer.memory === 0) return new PageIndex(0);
    const sealed = await readWhole(join(this.#dir.directory, layer.id), HASHES_FILE, MAX_FILE_BYTES);
    const hashes = unseal(await this.#keyOf(layer), HASHES_FILE, sealed);
    if (!hashes) throw new CorruptSnapshot(`the ${HASHES_FILE} file of ${layer.id} is corrupt or swapped`);
    return PageIndex.of(hashes);
  }

  /** Makes the file of a memory in format 2. */
  async unpackPages(to: string): Promise<void> {
    const { layers } = this.manifest;
    const ids = layers.map(({ id }) => id);
    const { runs, pages } = decodeRuns(await this.read('memory.map'), ids);
    await withFile(to, 'w', async (target) => {
      await target.truncate(pages * PAGE_BYTES);
      for (const layer of layers) {
        const own = runs.filter((run) => run.layer === layer.id);
        if (own.length === 0) continue;
        const [source, queue] = [await this.#sourceOf(layer, 'memory'), own.values()];
        await withFile(source.path, 'r', (file) =>
          severalAtOnce(async () => {
            for (const { page, slot, count } of queue)
              await writeExactly(target, Buffer.concat(await readBlocks(file, source, slot, count)), page * PAGE_BYTES);
          }),
        );
      }
    });
  }

  /** Writes an image's blocks into a file that already holds its base. */
  async unpack(kind: ImageKind, to: string): Promise<void> {
    const map = await this.map(kind);
    await withFile(to, 'r+', async (target) => {
      // Any other base is zeros already.
      const overTemplate = kind === 'memory' && this.manifest.memoryBase === 'template';
      const zeroed = overTemplate ? map.blocks((layer) => layer === undefined) : [];
      for (const run of runsOf(zeroed, (block) => block)) {
        await writeExactly(target, Buffer.alloc(run.length * BLOCK_BYTES), run[0] * BLOCK_BYTES);
      }
      const write = (run: [Block, ...Block[]]): Promise<void> =>
        writeExactly(target, Buffer.concat(run.map(([, content]) => content)), run[0][0] * BLOCK_BYTES);
      for await (const batch of this.readStored(kind, map, map.blocks())) {
        // The writes run together, since changed pages are scattered and each write is a trip to the thread pool.
        await Promise.all([...runsOf(batch, ([block]) => block)].map(write));
      }
    });
  }

  /** Yields those of the blocks that `map` places in this snapshot's layers, a few at a time. */
  async *readStored(kind: ImageKind, map: BlockMap, blocks: readonly number[]): AsyncGenerator<Block[]> {
    const wanted = new Map(this.manifest.layers.map(({ id }) => [id, [] as Placed[]]));
    for (const block of blocks) {
      const stored = map.get(block);
      if (stored && stored !== 'zeros') wanted.get(stored.layer)?.push({ block, slot: stored.slot });
    }
    for (const layer of this.manifest.layers) yield* this.#readLayer(layer, kind, wanted.get(layer.id) ?? []);
  }

  async *#readLayer(layer: Layer, kind: ImageKind, wanted: Placed[]): AsyncGenerator<Block[]> {
    if (wanted.length === 0) return;
    const source = await this.#sourceOf(layer, kind);
    const file = await open(source.path);
    try {
      for (const run of runsOf(
        wanted.sort((a, b) => a.slot - b.slot),
        ({ slot }) => slot,
      )) {
        const contents = await readBlocks(file, source, run[0].slot, run.length);
        yield run.map(({ block }, index) => [block, contents[index] as Buffer]);
      }
    } finally {
      await file.close();
    }
  }

  async #sourceOf(layer: Layer, kind: ImageKind): Promise<LayerFile & { id: string; key: Buffer; path: string }> {
    const damage = await this.inspect(layer, kind);
    if (damage) throw damage;
    const path = join(this.#dir.directory, layer.id, kind);
    return { id: layer.id, key: await this.#keyOf(layer), kind, version: this.manifest.version, path };
  }

  async #keyOf({ id, key }: Layer): Promise<Buffer> {
    try {
      return await this.#dir.keys.unwrap(
        { tenant: this.#dir.tenant, kind: 'snapshot', id },
        Buffer.from(key, 'base64'),
      );
    } catch (error) {
      if (codeOf(error) !== 'corrupt_data') throw error;
      throw new CorruptSnapshot(
        `the key of ${id} is wrong: it was changed, or wrapped under another data directory's key`,
      );
    }
  }
}

async function readWhole(directory: string, name: string, maxBytes: number): Promise<Buffer> {
  const path = join(directory, name);
  const size = (await stat(path).catch(() => undefined))?.size;
  if (size === undefined) throw new CorruptSnapshot(`its ${name} file is missing`);
  if (size > maxBytes) throw new CorruptSnapshot(`its ${name} file is too long`);
  return readFile(path);
}
