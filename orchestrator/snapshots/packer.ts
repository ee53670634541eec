import { hash } from 'node:crypto';
import { BLOCK_BYTES, runsOf, type BlockMap } from './block-map.ts';
import type { Image } from './images.ts';
import type { LayerWriter } from './layer.ts';
import type { Layer } from './manifest.ts';

const ZEROS = Buffer.alloc(BLOCK_BYTES);
/** These bound what a restore opens and what dead blocks waste, however many snapshots came before. */
const MAX_INHERITED_LAYERS = 15;
const MIN_LIVE_SHARE = 0.25;

/** Writes one image's blocks into a new layer, but for those that an earlier layer has already. */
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
    return this.#pack(this.#image.suspects);
  }

  /** Writes again the blocks that rest in any layer but these. */
  async keepOnly(layers: ReadonlySet<string>): Promise<void> {
    const orphans = [...this.map]
      .filter(([, stored]) => stored !== 'zeros' && !layers.has(stored.layer))
      .map(([block]) => block);
    for (const block of orphans) this.map.delete(block);
    await this.#pack(orphans.sort((a, b) => a - b));
    await this.#writer.flush();
  }

  async #pack(blocks: readonly number[]): Promise<void> {
    for (const run of runsOf(blocks, (block) => block)) {
      const bytes = await this.#image.read(run[0], run.length);
      for (const [index, block] of run.entries()) {
        const content = bytes.subarray(index * BLOCK_BYTES, (index + 1) * BLOCK_BYTES);
        if (content.equals(ZEROS)) {
          this.map.set(block, 'zeros');
          continue;
        }
        const digest = hash('sha256', content, 'base64');
        const known = this.map.get(block);
        if (known && known !== 'zeros' && known.hash === digest) continue;
        this.map.set(block, { layer: this.#layer, slot: await this.#writer.add(content), hash: digest });
      }
    }
  }
}

/** The earlier layers that are still worth leaning on: the fullest few, unless they are mostly dead. */
export function layersWorthKeeping(layers: readonly Layer[], maps: readonly BlockMap[]): Layer[] {
  const counts = new Map<string, number>();
  for (const stored of maps.flatMap((map) => [...map.values()])) {
    if (stored !== 'zeros') counts.set(stored.layer, (counts.get(stored.layer) ?? 0) + 1);
  }
  const live = ({ id }: Layer): number => counts.get(id) ?? 0;
  return layers
    .filter((layer) => live(layer) > MIN_LIVE_SHARE * (layer.disk + layer.memory))
    .sort((a, b) => live(b) - live(a))
    .slice(0, MAX_INHERITED_LAYERS);
}
