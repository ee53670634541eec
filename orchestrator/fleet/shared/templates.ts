import { existsSync } from 'node:fs';
import { readFile, rm, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { Kysely } from 'kysely';
import { LRUCache } from 'lru-cache';
import type { EncryptedObjectStore } from '../../../broker/secrets/object-store.ts';
import type { Database } from '../../../core/database.ts';
import { newId } from '../../../core/ids.ts';
import { DAY_MS } from '../../../core/units.ts';
import { type SharedTemplateRecord, type Tables, tablesOf } from '../../store/schema.ts';
import { ORIGIN_FILE, parseManifest, storedFormOf, type TemplateManifest } from '../../templates/template.ts';
import { contentOf, writeFolder } from './folders.ts';

const UNUSED_MS = DAY_MS;

/**
 * A snapshot needs the very build of its template, so a fleet keeps one build of each: the first that reached the
 * bucket.
 */
export class FleetTemplates {
  readonly #db: Kysely<Tables>;
  readonly #objects: EncryptedObjectStore;
  readonly #manifests = new LRUCache<string, TemplateManifest>({ max: 10_000 });

  constructor(database: Database, objects: EncryptedObjectStore) {
    this.#db = tablesOf(database);
    this.#objects = objects;
  }

  async describe(id: string): Promise<TemplateManifest | undefined> {
    if (!this.#manifests.has(id)) {
      const row = await this.#find(id);
      if (row) this.#manifests.set(id, parseManifest(row.manifest));
    }
    return this.#manifests.get(id);
  }

  /** Makes `directory` a copy of the fleet's template of that name, if there is one. */
  async fetch(directory: string): Promise<void> {
    const row = await this.#touch(basename(directory));
    if (row) await writeFolder(this.#objects.get(row.object), directory, (staging) => markOrigin(staging, row.object));
  }

  /** Uploads a folder that was made here. If another node was first, that node's build replaces the folder. */
  async publish(template: TemplateManifest, directory: string): Promise<void> {
    if (existsSync(join(directory, ORIGIN_FILE))) return;
    const object = await this.offer(template, directory);
    if (object) return markOrigin(directory, object);
    await rm(directory, { recursive: true, force: true });
    await this.fetch(directory);
  }

  /** Uploads a folder and leaves it as it is. Gives the object's name, unless the fleet has that template already. */
  async offer(template: TemplateManifest, directory: string): Promise<string | undefined> {
    const [id, { tenant }] = [basename(directory), template];
    const object = `${tenant}/templates/${newId(id)}`;
    const row = { id, tenant, object, manifest: JSON.stringify(storedFormOf(template)), usedAt: now() };
    const claim = async (tx: Database): Promise<boolean> => {
      const query = tablesOf(tx).insertInto('sharedTemplates').values(row);
      const result = await query.onConflict((conflict) => conflict.doNothing()).executeTakeFirstOrThrow();
      return result.numInsertedOrUpdatedRows === 1n;
    };
    if (await this.#find(id)) return undefined;
    return (await this.#objects.put(object, await contentOf(directory), claim)) ? object : undefined;
  }

  /**
   * Reports that this node still has a copy. Gives false if the fleet has released the template, and the copy must not
   * be used.
   */
  async renew(directory: string): Promise<boolean> {
    const origin = await readFile(join(directory, ORIGIN_FILE), 'utf8').catch(() => undefined);
    return origin === undefined || origin === (await this.#touch(basename(directory)))?.object;
  }

  /** Releases the templates that no name and no sandbox needs, and that no node has had for a day. */
  async collect(): Promise<void> {
    await this.#db.transaction().execute(async (tx) => {
      const gone = await tx
        .deleteFrom('sharedTemplates')
        .where('usedAt', '<', new Date(Date.now() - UNUSED_MS).toISOString())
        .where('id', 'not in', tx.selectFrom('templates').select('id'))
        .where(({ not, exists, selectFrom }) =>
          not(exists(selectFrom('sandboxes').select('sandboxes.id').whereRef('template', '=', 'sharedTemplates.id'))),
        )
        .returning('object')
        .execute();
      const objects = gone.map(({ object }) => object);
      await this.#objects.discard(tx as unknown as Database, objects);
    });
  }

  /** Releases all of a tenant's templates. Each node then drops its copies. */
  async removeTenant(tenant: string): Promise<void> {
    await this.#db.transaction().execute(async (tx) => {
      const gone = await tx.deleteFrom('sharedTemplates').where('tenant', '=', tenant).returning('object').execute();
      await this.#objects.discard(
        tx as unknown as Database,
        gone.map(({ object }) => object),
      );
    });
  }

  #find(id: string): Promise<SharedTemplateRecord | undefined> {
    return this.#db.selectFrom('sharedTemplates').selectAll().where('id', '=', id).executeTakeFirst();
  }

  #touch(id: string): Promise<SharedTemplateRecord | undefined> {
    const query = this.#db.updateTable('sharedTemplates').set({ usedAt: now() }).where('id', '=', id);
    return query.returningAll().executeTakeFirst();
  }
}

export function markOrigin(directory: string, object: string): Promise<void> {
  return writeFile(join(directory, ORIGIN_FILE), object, { flush: true });
}

function now(): string {
  return new Date().toISOString();
}
