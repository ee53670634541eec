// In format 2, memory is a row of pages that move from one snapshot to the next, so they are matched by content.
import { randomInt } from 'node:crypto';

export const PAGE_BYTES = 4096;
const HASH_BYTES = 32;

/** A run is its length, its layer's index and its first slot, each a little-endian 32-bit integer. */
const RUN_FIELDS = 3;
const NO_LAYER = 0xffff_ffff;
/** This bounds what a reader holds of one run. */
const MAX_RUN_PAGES = 512;

export interface Place {
  layer: string;
  slot: number;
}

/** These pages follow one another both in memory and in their layer. */
export interface PageRun extends Place {
  page: number;
  count: number;
}

/** Says where each page is stored. A page that has no place is zeros. */
export class PageMap {
  readonly #layers: string[] = [];
  readonly #layerOf: Uint32Array;
  readonly #slotOf: Uint32Array;

  constructor(pages: number) {
    this.#layerOf = new Uint32Array(pages).fill(NO_LAYER);
    this.#slotOf = new Uint32Array(pages);
  }

  layerOf(page: number): string | undefined {
    return this.#layers[this.#layerOf[page] ?? NO_LAYER];
  }

  set(page: number, { layer, slot }: Place): void {
    if (!this.#layers.includes(layer)) this.#layers.push(layer);
    this.#layerOf[page] = this.#layers.indexOf(layer);
    this.#slotOf[page] = slot;
  }

  /** A slot that several pages share counts once. */
  countByLayer(): Map<string, number> {
    return new Map(
      this.#layers.map((layer, index) => {
        const slots = this.#slotOf.filter((_, page) => this.#layerOf[page] === index).sort();
        return [layer, slots.filter((slot, at) => slot !== slots[at - 1]).length];
      }),
    );
  }

  /** Runs keep the map of an unchanged guest small. `layers` must name every layer that is in use. */
  encode(layers: readonly string[]): Buffer {
    const fields: number[] = [];
    const [layerOf, slotOf] = [this.#layerOf, this.#slotOf];
    for (let page = 0, count; page < layerOf.length; page += count) {
      const [layer, slot] = [this.layerOf(page), slotOf[page] ?? 0];
      const follows = (next: number): boolean =>
        layerOf[page + next] === layerOf[page] && (layer === undefined || slotOf[page + next] === slot + next);
      for (count = 1; count < MAX_RUN_PAGES && follows(count);) count++;
      fields.push(count, layer === undefined ? NO_LAYER : layers.indexOf(layer), slot);
    }
    return Buffer.from(Uint32Array.from(fields).buffer);
  }
}

/** The bytes must come from `encode`, which their authenticated encryption proves. Runs of zeros are left out. */
export function decodeRuns(encoded: Buffer, layers: readonly string[]): { runs: PageRun[]; pages: number } {
  const runs: PageRun[] = [];
  let page = 0;
  for (let at = 0; at < encoded.length; at += 4 * RUN_FIELDS) {
    const [count, layer] = [encoded.readUInt32LE(at), layers[encoded.readUInt32LE(at + 4)]];
    if (layer !== undefined) runs.push({ page, count, layer, slot: encoded.readUInt32LE(at + 8) });
    page += count;
  }
  return { runs, pages: page };
}

/** Finds a page's slot in one layer by its hash. A `Map` would take five times the memory, and hold only 64 GiB. */
export class PageIndex {
  /** These are the hashes of the layer's pages, by slot. */
  readonly #hashes: Buffer;
  /** This open-addressed table holds each slot plus one. */
  readonly #table: Uint32Array;
  /** A guest that knew where in a hash the table looks could make its pages collide. */
  readonly #salt = [randomInt(2 ** 32) | 1, randomInt(2 ** 32) | 1] as const;
  #count = 0;

  constructor(capacity: number) {
    this.#hashes = Buffer.alloc(capacity * HASH_BYTES);
    this.#table = new Uint32Array(2 ** Math.ceil(Math.log2(2 * capacity + 2)));
  }

  static of(hashes: Buffer): PageIndex {
    const index = new PageIndex(hashes.length / HASH_BYTES);
    for (let at = 0; at < hashes.length; at += HASH_BYTES) index.add(hashes.subarray(at, at + HASH_BYTES));
    return index;
  }

  get hashes(): Buffer {
    return this.#hashes.subarray(0, this.#count * HASH_BYTES);
  }

  find(hash: Buffer): number | undefined {
    const entry = this.#table[this.#cellOf(hash)];
    return entry ? entry - 1 : undefined;
  }

  /** Gives the hash the next slot. */
  add(hash: Buffer): void {
    hash.copy(this.#hashes, this.#count * HASH_BYTES);
    this.#table[this.#cellOf(hash)] = ++this.#count;
  }

  #cellOf(hash: Buffer): number {
    const mask = this.#table.length - 1;
    const mixed = Math.imul(hash.readInt32LE(0), this.#salt[0]) + Math.imul(hash.readInt32LE(4), this.#salt[1]);
    for (let cell = mixed >>> Math.clz32(mask); ; cell = (cell + 1) & mask) {
      const entry = this.#table[cell];
      if (!entry || hash.compare(this.#hashes, (entry - 1) * HASH_BYTES, entry * HASH_BYTES) === 0) return cell;
    }
  }
}
