import { LRUCache } from 'lru-cache';
import type { OpenSecret } from '../authority/secrets.ts';

/** Short enough that a change or a removal needs no message of its own to take effect. */
const LEASE_MS = 1000;
const CACHE_OPTIONS = { max: 256, ttl: LEASE_MS, ttlAutopurge: true, ignoreFetchAbort: true };

/** What the authority answers about one sandbox. */
export interface LeaseSource {
  /** Undefined if it is not set. */
  secret(name: string): Promise<OpenSecret | undefined>;
  placeholders(): Promise<readonly string[]>;
}

/** Holds the authority's answers for a moment, and merges requests that ask at once. Failures are not kept. */
export class Leases implements LeaseSource {
  readonly #secrets: LRUCache<string, { secret: OpenSecret | undefined }>;
  readonly #placeholders: LRUCache<'all', readonly string[]>;

  constructor(source: LeaseSource) {
    this.#secrets = new LRUCache({
      ...CACHE_OPTIONS,
      fetchMethod: async (name) => ({ secret: await source.secret(name) }),
    });
    this.#placeholders = new LRUCache({ ...CACHE_OPTIONS, max: 1, fetchMethod: () => source.placeholders() });
  }

  async secret(name: string): Promise<OpenSecret | undefined> {
    return (await this.#secrets.forceFetch(name)).secret;
  }

  placeholders(): Promise<readonly string[]> {
    return this.#placeholders.forceFetch('all');
  }
}
