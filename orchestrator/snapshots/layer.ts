// A layer's file is a row of blocks. Each is encrypted on its own, and bound to its kind and slot.
import { stat, type FileHandle } from 'node:fs/promises';
import { seal, SEAL_OVERHEAD_BYTES, unseal } from '../../core/kms/seal.ts';
import { stepDone } from '../../core/step.ts';
import { readExactly, writeExactly } from '../host/sparse.ts';
import { BLOCK_BYTES } from './block-map.ts';
import { CorruptSnapshot, type ImageKind, type Layer, type SnapshotVersion } from './manifest.ts';
import { PAGE_BYTES } from './page-map.ts';
import { awaitedLater } from '../../core/promises.ts';

/** The disk works on this much while the next is encrypted, so that the last flush has little left. */
const FLUSH_BYTES = 16 * 1024 * 1024;

/** Names one of a layer's two files. Its version settles the size of its blocks. */
export interface LayerFile {
  kind: ImageKind;
  version: SnapshotVersion;
}

function sealedBytesOf({ kind, version }: LayerFile): number {
  return (kind === 'memory' && version === 2 ? PAGE_BYTES : BLOCK_BYTES) + SEAL_OVERHEAD_BYTES;
}

export class LayerWriter {
  readonly #file: FileHandle;
  readonly #key: Buffer;
  readonly #kind: ImageKind;
  readonly #sealedBytes: number;
  #pending: Buffer[] = [];
  #written = 0;
  #flushed = 0;
  #writing: Promise<void> = Promise.resolve();
  #flushing: Promise<void> = Promise.resolve();

  constructor(file: FileHandle, key: Buffer, which: LayerFile) {
    this.#file = file;
    this.#key = key;
    this.#kind = which.kind;
    this.#sealedBytes = sealedBytesOf(which);
  }

  get blocks(): number {
    return this.#written + this.#pending.length;
  }

  /** Returns the block's slot. */
  add(block: Buffer): number {
    const slot = this.blocks;
    this.#pending.push(seal(this.#key, `${this.#kind} ${slot}`, block));
    return slot;
  }

  /** Waits for the previous write, and starts one of what has been added since. */
  async write(): Promise<void> {
    await this.#writing;
    if ((this.#written - this.#flushed) * this.#sealedBytes >= FLUSH_BYTES) {
      await this.#flushing;
      this.#flushing = awaitedLater(this.#file.datasync());
      this.#flushed = this.#written;
    }
    this.#writing = awaitedLater(
      writeExactly(this.#file, Buffer.concat(this.#pending), this.#written * this.#sealedBytes),
    );
    this.#written = this.blocks;
    this.#pending = [];
  }

  async finish(): Promise<void> {
    await this.#writing;
    stepDone('snapshot.write');
    // The kernel reports a failed flush only once.
    await this.#flushing;
  }
}

/** Says what is plainly wrong with a layer's file, if anything. */
export async function inspectLayer(path: string, layer: Layer, which: LayerFile): Promise<CorruptSnapshot | undefined> {
  const { kind } = which;
  const expected = layer[kind] * sealedBytesOf(which);
  const size = (await stat(path).catch(() => undefined))?.size;
  if (size === expected) return undefined;
  if (size === undefined) return new CorruptSnapshot(`the ${kind} file of ${layer.id} is missing`);
  return new CorruptSnapshot(`the ${kind} file of ${layer.id} is ${size < expected ? 'truncated' : 'too long'}`);
}

export async function readBlocks(
  file: FileHandle,
  { id, key, kind, version }: LayerFile & { id: string; key: Buffer },
  firstSlot: number,
  count: number,
): Promise<Buffer[]> {
  const sealedBytes = sealedBytesOf({ kind, version });
  const sealed = Buffer.allocUnsafe(count * sealedBytes);
  await readExactly(file, sealed, firstSlot * sealedBytes);
  return Array.from({ length: count }, (_, index) => {
    const slot = firstSlot + index;
    const block = unseal(key, `${kind} ${slot}`, sealed.subarray(index * sealedBytes, (index + 1) * sealedBytes));
    if (!block) throw new CorruptSnapshot(`the ${kind} file of ${id} is corrupt or swapped, at block ${slot}`);
    return block;
  });
}
