import { createSecureContext, type SecureContext } from 'node:tls';
import { LRUCache } from 'lru-cache';
import { createLeaf, type Identity } from './certificates.ts';

const MAX_LEAVES = 2000;
const RENEW_BEFORE_MS = 3_600_000;

interface Leaf {
  readonly context: Promise<SecureContext>;
  /** By the wall clock, which certificates follow and which can jump. */
  renewAt: number;
}

/** The certificates that the broker shows to guests. */
export class Leaves {
  readonly #cache = new LRUCache<string, Leaf>({ max: MAX_LEAVES });
  readonly #issuerOf: (tenant: string) => Promise<Identity>;

  constructor(issuerOf: (tenant: string) => Promise<Identity>) {
    this.#issuerOf = issuerOf;
  }

  cached(tenant: string, host: string): Promise<SecureContext> | undefined {
    const leaf = this.#cache.get(`${host} ${tenant}`);
    return leaf && Date.now() < leaf.renewAt ? leaf.context : undefined;
  }

  /** Handshakes that start meanwhile find it in the cache and share it. */
  issue(tenant: string, host: string): Promise<SecureContext> {
    const create = async (): Promise<SecureContext> => {
      const { cert, key, expiresAt } = await createLeaf(await this.#issuerOf(tenant), [host]);
      leaf.renewAt = expiresAt - RENEW_BEFORE_MS;
      return createSecureContext({ cert, key });
    };
    const leaf: Leaf = { context: create(), renewAt: Infinity };
    leaf.context.catch(() => (leaf.renewAt = 0));
    this.#cache.set(`${host} ${tenant}`, leaf);
    return leaf.context;
  }
}
