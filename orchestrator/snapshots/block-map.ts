// Memory and disks are stored in blocks. A map says where each block of an image is, so no reader walks a chain.
import type { Extent } from '../host/sparse.ts';

/** Small enough that scattered pages do not drag much along, large enough that a cipher's set-up is cheap. */
export const BLOCK_BYTES = 16 * 1024;

/** The snapshot that wrote a block, its place in that one's file, and the SHA-256 of its content. */
export interface StoredBlock {
  layer: string;
  slot: number;
  hash: string;
}

/** By block number. A block that is absent is as in the image's base. */
export type BlockMap = Map<number, StoredBlock | 'zeros'>;

// An entry is the block's number, its layer's index and its slot, each a little-endian 32-bit integer, then the hash.
const ENTRY_BYTES = 12 + 32;
const NO_LAYER = 0xffff_ffff;

export function encodeMap(map: BlockMap, layers: readonly string[]): Buffer {
  const bytes = Buffer.alloc(map.size * ENTRY_BYTES);
  let at = 0;
  for (const [block, stored] of map) {
    bytes.writeUInt32LE(block, at);
    bytes.writeUInt32LE(stored === 'zeros' ? NO_LAYER : layers.indexOf(stored.layer), at + 4);
    if (stored !== 'zeros') {
      bytes.writeUInt32LE(stored.slot, at + 8);
      bytes.write(stored.hash, at + 12, 'base64');
    }
    at += ENTRY_BYTES;
  }
  return bytes;
}

/** Takes only bytes that `encodeMap` made, which their seal vouches for. */
export function decodeMap(bytes: Buffer, layers: readonly string[]): BlockMap {
  const map: BlockMap = new Map();
  for (let at = 0; at < bytes.length; at += ENTRY_BYTES) {
    const layer = layers[bytes.readUInt32LE(at + 4)];
    const hash = bytes.toString('base64', at + 12, at + ENTRY_BYTES);
    map.set(bytes.readUInt32LE(at), layer ? { layer, slot: bytes.readUInt32LE(at + 8), hash } : 'zeros');
  }
  return map;
}

/** The numbers of the blocks that the extents touch, in order. */
export function blocksOf(extents: Iterable<Extent>): number[] {
  const blocks = new Set<number>();
  for (const { start, end } of extents) {
    for (let block = Math.floor(start / BLOCK_BYTES); block * BLOCK_BYTES < end; block++) blocks.add(block);
  }
  return [...blocks].sort((a, b) => a - b);
}

/** Enough to make I/O cheap, and few enough that hashing one run never holds the event loop for long. */
const MAX_RUN_BLOCKS = 128;

/** Groups items whose numbers follow one another. */
export function* runsOf<Item>(items: Iterable<Item>, numberOf: (item: Item) => number): Generator<[Item, ...Item[]]> {
  let run: [Item, ...Item[]] | undefined;
  for (const item of items) {
    if (run && run.length < MAX_RUN_BLOCKS && numberOf(item) === numberOf(run[0]) + run.length) {
      run.push(item);
    } else {
      if (run) yield run;
      run = [item];
    }
  }
  if (run) yield run;
}
