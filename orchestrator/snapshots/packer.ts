import { hash } from 'node:crypto';
import { type Block, BLOCK_BYTES, type BlockMap } from './block-map.ts';
import type { Image } from './images.ts';
import type { LayerWriter } from './layer.ts';
import type { Layer } from './manifest.ts';

const ZEROS = Buffer.alloc(BLOCK_BYTES);
/** These bound what a restore opens and what dead blocks waste, however many snapshots came before. */
const MAX_INHERITED_LAYERS = 15;
const MIN_LIVE_SHARE = 0.5;

/** Writes one image's blocks into a new layer, except those that an earlier layer already has. */
export class Packer {
  readonly map: BlockMap;
  readonly #image: Image;
  readonly #layer: string;
  readonly #writer: LayerWriter;

  /** `inherited` becomes the new map. */
  constructor(image: Image, inherited: BlockMap, layer: string, writer: LayerWriter) {
    this.map = inherited;
    this.#image = image;
    this.#layer = layer;
    this.#writer = writer;
  }

  packChanges(): Promise<void> {
    return this.#pack(this.#image.dirtyBlocks, () => true);
  }

  /** Rewrites the blocks that are stored in any other layer than these. */
  async keepOnly(layers: ReadonlySet<string>): Promise<void> {
    const orphans = this.map.blocks((layer) => layer !== undefined && !layers.has(layer));
    await this.#pack(orphans, (layer) => layers.has(layer));
    await this.#writer.finish();
  }

  async #pack(blocks: readonly number[], isUsable: (layer: string) => boolean): Promise<void> {
    for await (const batch of this.#image.read(blocks)) {
      for (const block of batch) this.#store(block, isUsable);
      await this.#writer.write();
    }
  }

  #store([block, content]: Block, isUsable: (layer: string) => boolean): void {
    if (content.equals(ZEROS)) return this.map.set(block, 'zeros');
    const digest = hash('sha256', content, 'base64');
    const known = this.map.get(block);
    if (known && known !== 'zeros' && known.hash === digest && isUsable(known.layer)) return;
    this.map.set(block, { layer: this.#layer, slot: this.#writer.add(content), hash: digest });
  }
}

/** Gives the earlier layers that stay in use: the fullest few. The others are compacted into the new layer. */
export function layersWorthKeeping(layers: readonly Layer[], maps: readonly Pick<BlockMap, 'countByLayer'>[]): Layer[] {
  const counts = maps.map((map) => map.countByLayer());
  const live = ({ id }: Layer): number => counts.reduce((sum, each) => sum + (each.get(id) ?? 0), 0);
  return layers
    .filter((layer) => live(layer) > MIN_LIVE_SHARE * (layer.disk + layer.memory))
    .sort((a, b) => live(b) - live(a))
    .slice(0, MAX_INHERITED_LAYERS);
}
