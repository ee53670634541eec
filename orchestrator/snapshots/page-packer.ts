import { hash } from 'node:crypto';
import type { FileHandle } from 'node:fs/promises';
import { readExactly } from '../host/sparse.ts';
import type { LayerWriter } from './layer.ts';
import { PAGE_BYTES, PageIndex, PageMap, type Place } from './page-map.ts';

const ZEROS = Buffer.alloc(PAGE_BYTES);
/** A batch is short enough that hashing it never holds the event loop for long. */
const BATCH_PAGES = 512;

/** Writes memory's pages into a new layer, except those whose content a layer already has, at whatever place. */
export class PagePacker {
  readonly map: PageMap;
  /** This indexes the new layer. */
  readonly index: PageIndex;
  readonly #file: FileHandle;
  readonly #pages: number;
  readonly #layer: string;
  readonly #writer: LayerWriter;
  readonly #indexes: Map<string, PageIndex>;

  /** `bytes` must be whole pages. */
  constructor(
    { file, bytes }: { file: FileHandle; bytes: number },
    inherited: ReadonlyMap<string, PageIndex>,
    layer: string,
    writer: LayerWriter,
  ) {
    this.#pages = bytes / PAGE_BYTES;
    this.map = new PageMap(this.#pages);
    this.index = new PageIndex(this.#pages);
    this.#file = file;
    this.#layer = layer;
    this.#writer = writer;
    this.#indexes = new Map([...inherited, [layer, this.index]]);
  }

  packChanges(): Promise<void> {
    return this.#pack(() => true);
  }

  /** Rewrites the pages that are stored in any other layer than these. */
  async keepOnly(layers: ReadonlySet<string>): Promise<void> {
    for (const layer of this.#indexes.keys()) if (!layers.has(layer)) this.#indexes.delete(layer);
    await this.#pack((page) => !layers.has(this.map.layerOf(page) ?? this.#layer));
    await this.#writer.finish();
  }

  async #pack(isChosen: (page: number) => boolean): Promise<void> {
    const buffer = Buffer.allocUnsafe(BATCH_PAGES * PAGE_BYTES);
    for (let first = 0; first < this.#pages; first += BATCH_PAGES) {
      const count = Math.min(BATCH_PAGES, this.#pages - first);
      const chosen = Array.from({ length: count }, (_, index) => index).filter((index) => isChosen(first + index));
      if (chosen.length === 0) continue;
      await readExactly(this.#file, buffer.subarray(0, count * PAGE_BYTES), first * PAGE_BYTES);
      for (const index of chosen) {
        const content = buffer.subarray(index * PAGE_BYTES, (index + 1) * PAGE_BYTES);
        if (!content.equals(ZEROS)) this.map.set(first + index, this.#placeOf(content));
      }
      await this.#writer.write();
    }
  }

  #placeOf(content: Buffer): Place {
    const digest = hash('sha256', content, 'buffer');
    for (const [layer, index] of this.#indexes) {
      const slot = index.find(digest);
      if (slot !== undefined) return { layer, slot };
    }
    this.index.add(digest);
    return { layer: this.#layer, slot: this.#writer.add(content) };
  }
}
