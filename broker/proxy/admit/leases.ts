import { LRUCache } from 'lru-cache';
import type { CredentialLease } from '../../secrets/secrets.ts';

/** A lease is short enough that a change or a removal needs no message of its own to take effect. */
const LEASE_MS = 1000;
const CACHE_OPTIONS = { max: 1024, ttl: LEASE_MS, ttlAutopurge: true, ignoreFetchAbort: true };

/** No token is minted merely to be looked for in a reply. */
export type Purpose = 'send' | 'scrub';

/** What the authority answers about one sandbox. */
export interface LeaseSource {
  /**
   * Leases a credential or a certificate by its source. Returns undefined if there is no value.
   */
  lease(source: string, purpose: Purpose): Promise<CredentialLease | undefined>;
  /** Returns the placeholders, by their secrets' names. */
  placeholders(): Promise<Readonly<Record<string, string>>>;
  /** Says that an origin refused this source's token. */
  invalidateToken(source: string): Promise<void>;
}

/** Holds the authority's answers for a moment, and merges requests that ask at once. Failures are not kept. */
export class Leases implements LeaseSource {
  readonly #leases: LRUCache<string, { lease: CredentialLease | undefined }, Parameters<LeaseSource['lease']>>;
  readonly #placeholders: LRUCache<'all', Readonly<Record<string, string>>>;
  readonly #invalidations: LRUCache<string, true>;

  constructor(authority: LeaseSource) {
    this.#leases = new LRUCache({
      ...CACHE_OPTIONS,
      async fetchMethod(_key, _stale, { context, options }) {
        const lease = await authority.lease(...context);
        options.ttl = Math.max(1, Math.floor(Math.min(LEASE_MS, (lease?.usableUntil ?? Infinity) - Date.now())));
        return { lease };
      },
    });
    this.#placeholders = new LRUCache({ ...CACHE_OPTIONS, max: 1, fetchMethod: () => authority.placeholders() });
    this.#invalidations = new LRUCache({
      ...CACHE_OPTIONS,
      max: 16,
      fetchMethod: (source) => authority.invalidateToken(source).then(() => true),
    });
  }

  async lease(source: string, purpose: Purpose): Promise<CredentialLease | undefined> {
    const key = `${purpose} ${source}`;
    return (this.#leases.get(key) ?? (await this.#leases.forceFetch(key, { context: [source, purpose] }))).lease;
  }

  async placeholders(): Promise<Readonly<Record<string, string>>> {
    return this.#placeholders.get('all') ?? this.#placeholders.forceFetch('all');
  }

  async invalidateToken(source: string): Promise<void> {
    await this.#invalidations.fetch(source);
  }
}
