// The owners of the sandboxes whose records are being shipped. A request's own records do not name one.
import { dirname } from 'node:path';
import { LRUCache } from 'lru-cache';
import { locateHome } from '../../../core/home.ts';
import { type Line, parseRecord } from '../files.ts';
import { ownerIn } from '../query/entry.ts';
import { AuditReader } from '../query/reader.ts';
import type { AuditRecord } from '../record.ts';

const MAX_REMEMBERED = 50_000;
/** An owner that was not found is looked for again after this long. */
const RETRY_MS = 60_000;

export class SandboxOwners {
  readonly #reader: AuditReader;
  readonly #known = new LRUCache<string, { owner: string | undefined }>({ max: MAX_REMEMBERED });

  /** `folder` is the log's, in the data directory. */
  constructor(folder: string) {
    this.#reader = new AuditReader(locateHome({ OUTKEY_HOME: dirname(folder) }));
  }

  /** Remembers the owners that lifecycle records name, which spares most lookups. */
  learn(lines: readonly Line[]): void {
    for (const { text } of lines) {
      const record = text.includes('"kind":"lifecycle"') ? parseRecord(text) : undefined;
      const owner = record && ownerIn(record);
      if (owner) this.#known.set(keyOf(record), { owner });
    }
  }

  /** Gives each record's owner, if the log names one. */
  async of(records: readonly (AuditRecord | undefined)[]): Promise<(string | undefined)[]> {
    const owners: (string | undefined)[] = [];
    try {
      for (const record of records) owners.push(record && (await this.#find(record)));
    } finally {
      this.#reader.close();
    }
    return owners;
  }

  async #find(record: AuditRecord): Promise<string | undefined> {
    const { tenant, sandbox, vmm } = record;
    const known = this.#known.get(keyOf(record));
    // A workload of a broker that runs alone has neither a VMM nor an owner.
    if (known || !sandbox || !vmm) return known?.owner;
    const filter = { tenant, sandbox, kinds: ['lifecycle'] } as const;
    // Shipping guards the log against its own host, so a broken index must not hold it up.
    const page = await this.#reader
      .ask('page', { filter, order: 'newest', limit: 1, before: undefined })
      .catch(() => {});
    const owner = page?.entries[0]?.owner;
    this.#known.set(keyOf(record), { owner }, owner ? {} : { ttl: RETRY_MS });
    return owner;
  }
}

function keyOf({ tenant, sandbox }: AuditRecord): string {
  return `${tenant}/${sandbox}`;
}
