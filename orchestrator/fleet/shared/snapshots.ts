import { existsSync } from 'node:fs';
import { mkdir, readdir, stat, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import { type Kysely, sql } from 'kysely';
import type { EncryptedObjectStore } from '../../../broker/secrets/object-store.ts';
import type { Database } from '../../../core/database.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import { removeFolder } from '../../host/durable.ts';
import type { Borrow } from '../../snapshots/snapshots.ts';
import { batchesOf, ReleasedFolders } from '../../store/released.ts';
import { type Tables, tablesOf } from '../../store/schema.ts';
import type { SnapshotId } from '../../store/store.ts';
import { contentOf, diskUsage, writeFolder } from './folders.ts';

interface CacheOptions {
  /** This is this node's id. */
  readonly id: string;
  readonly directory: string;
  readonly cacheMiB: number;
}

export function objectOf({ tenant, id }: SnapshotId): string {
  return `${tenant}/snapshots/${id}`;
}

/** A fleet's snapshots: each folder is an object in the bucket, and this node's folders are a cache of those. */
export class SharedSnapshots {
  readonly #db: Kysely<Tables>;
  readonly #released: ReleasedFolders;
  readonly #objects: EncryptedObjectStore;
  readonly #options: CacheOptions;
  readonly #pins = new Set<readonly string[]>();
  readonly #transfers = new Map<string, Promise<void>>();

  constructor(database: Database, objects: EncryptedObjectStore, options: CacheOptions) {
    this.#db = tablesOf(database);
    this.#released = new ReleasedFolders(database);
    this.#objects = objects;
    this.#options = options;
  }

  /** Keeps these folders until the result is called. */
  pin(ids: readonly string[]): () => void {
    this.#pins.add(ids);
    return () => void this.#pins.delete(ids);
  }

  readonly borrow: Borrow = async (snapshot, use) => {
    const layers = await this.#layersOf(snapshot);
    for (const layer of layers) this.#requireReachable(layer);
    const unpin = this.pin(layers.map(({ id }) => id));
    try {
      await allSettled(layers.map((layer) => this.fetch(layer)));
      return await use();
    } finally {
      unpin();
    }
  };

  /** Downloads one layer, without the earlier layers that it needs. */
  async fetch(layer: SnapshotId): Promise<void> {
    const folder = this.#folderOf(layer);
    if (existsSync(folder)) return utimes(folder, new Date(), new Date());
    return this.#once(`fetch ${layer.id}`, () => writeFolder(this.#objects.get(objectOf(layer)), folder));
  }

  /** Returns once the bucket has the snapshot, and every layer that it needs. */
  async upload(snapshot: SnapshotId): Promise<void> {
    const unsent = (await this.#layersOf(snapshot)).filter(({ holder }) => holder !== null);
    // The snapshot's own layer goes last, so that a snapshot without a holder is whole in the bucket.
    for (const layer of unsent.sort((a, b) => Number(a.id === snapshot.id) - Number(b.id === snapshot.id)))
      await this.#once(`upload ${layer.id}`, () => this.#send(layer));
  }

  /** Gives the snapshots that only this node has, and that nobody is writing. */
  async unsent(): Promise<SnapshotId[]> {
    const query = this.#db.selectFrom('snapshots').select(['id', 'tenant']).where('holder', '=', this.#options.id);
    return query.orderBy('createdAt').execute();
  }

  /** An upload that was tried again just as its first try went through may have left a live object listed for deletion. */
  async cancelDeletion(): Promise<void> {
    await sql`delete from discarded_objects where exists (select 1 from snapshots
      where id = split_part(name, '/', 3) and name = tenant || '/snapshots/' || id and holder is null)`.execute(
      this.#db,
    );
  }

  /**
   * Removes the folders that the fleet has released. Past the cache's size, it also evicts the least recently used that
   * the bucket has.
   */
  async trim(): Promise<void> {
    const folders = await this.#idleFolders();
    const cached: (SnapshotId & { usedAt: number; bytes: number })[] = [];
    const released = await this.#released.among(folders.map(({ id }) => id));
    const holders = new Map<string, string | null>();
    for (const ids of batchesOf(folders.map(({ id }) => id))) {
      const rows = await this.#db.selectFrom('snapshots').select(['id', 'holder']).where('id', 'in', ids).execute();
      for (const { id, holder } of rows) holders.set(id, holder);
    }
    for (const each of folders) {
      const folder = this.#folderOf(each);
      if (released.has(each.id) || (!holders.has(each.id) && (await this.#isDiscarded(each)))) await this.#evict(each);
      else if (holders.get(each.id) === null)
        cached.push({ ...each, usedAt: (await stat(folder)).mtimeMs, bytes: await diskUsage(folder) });
    }
    let room = this.#options.cacheMiB * MIB;
    for (const each of cached.sort((a, b) => b.usedAt - a.usedAt))
      if ((room -= each.bytes) < 0) await this.#evict(each);
  }

  /** A node of the first release lets a snapshot go by discarding its object alone. */
  async #isDiscarded(snapshot: SnapshotId): Promise<boolean> {
    const { rows } = await sql`select 1 from discarded_objects where name = ${objectOf(snapshot)}`.execute(this.#db);
    return rows.length > 0;
  }

  async #send(layer: SnapshotId): Promise<void> {
    const row = await this.#db.selectFrom('snapshots').select('holder').where('id', '=', layer.id).executeTakeFirst();
    if (!row?.holder) return;
    this.#requireReachable({ ...layer, ...row });
    if (!existsSync(this.#folderOf(layer))) {
      const fix = 'Restore its folder from a backup, or roll back to another checkpoint.';
      throw new OutkeyError('snapshot_unusable', `Snapshot ${layer.id} is neither here nor in the bucket.`, fix);
    }
    await this.#objects.put(objectOf(layer), await contentOf(this.#folderOf(layer)), async (tx) => {
      const query = tablesOf(tx).updateTable('snapshots').set({ holder: null }).where('id', '=', layer.id);
      return (await query.executeTakeFirstOrThrow()).numUpdatedRows === 1n;
    });
  }

  #requireReachable({ id, holder }: SnapshotId & { holder: string | null }): void {
    if (holder === null || holder === this.#options.id) return;
    const fix = 'Bring that node back, and it uploads the snapshot. Or use another checkpoint.';
    throw new OutkeyError('unavailable', `Only the node ${holder} has the snapshot ${id}.`, fix);
  }

  #layersOf({ id }: SnapshotId): Promise<(SnapshotId & { holder: string | null })[]> {
    return this.#db
      .selectFrom('snapshotLayers')
      .innerJoin('snapshots', 'snapshots.id', 'layer')
      .select(['id', 'snapshots.tenant', 'holder'])
      .where('snapshot', '=', id)
      .execute();
  }

  /** A folder that is pinned now may be entered in the store just after the store is asked, so it is not idle. */
  async #idleFolders(): Promise<SnapshotId[]> {
    const { directory } = this.#options;
    await mkdir(directory, { recursive: true, mode: 0o700 });
    const found: SnapshotId[] = [];
    for (const tenant of await readdir(directory, { withFileTypes: true })) {
      const ids = tenant.isDirectory() ? await readdir(join(directory, tenant.name)) : [];
      for (const id of ids) if (!this.#isPinned(id)) found.push({ tenant: tenant.name, id });
    }
    return found;
  }

  async #evict(layer: SnapshotId): Promise<void> {
    if (!this.#isPinned(layer.id)) await removeFolder(this.#folderOf(layer));
  }

  #isPinned(name: string): boolean {
    const [id = ''] = name.split('.', 1);
    return [...this.#pins].some((ids) => ids.includes(id));
  }

  #folderOf({ tenant, id }: SnapshotId): string {
    return join(this.#options.directory, tenant, id);
  }

  #once(key: string, transfer: () => Promise<void>): Promise<void> {
    const running = this.#transfers.get(key) ?? transfer().finally(() => this.#transfers.delete(key));
    this.#transfers.set(key, running);
    return running;
  }
}

/** Every download must have stopped before its folder is unpinned. */
async function allSettled(transfers: Promise<void>[]): Promise<void> {
  for (const result of await Promise.allSettled(transfers)) if (result.status === 'rejected') throw result.reason;
}
