// Ties a data directory to its store. Under a wrong, new or older store, Outkey would act on records that are not true.
import { existsSync, readFileSync, statSync } from 'node:fs';
import { rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { sql } from 'kysely';
import { z } from 'zod';
import {
  damagedStore,
  type Database,
  flushLog,
  isDamage,
  isPostgres,
  migrate,
  type Migration,
  openDatabase,
} from './database.ts';
import { codeOf, invalidConfig, messageOf, OutkeyError } from './errors.ts';
import { replaceFile } from './files.ts';
import type { FleetConfig } from './fleet-config.ts';
import { homeId } from './home-id.ts';
import { BACKUP_FILE, hasData, type Home } from './home.ts';
import { newId } from './ids.ts';

const stampSchema = z.object({
  version: z.literal(1),
  store: z.string(),
  /** The store has reached at least this revision. */
  revision: z.int(),
  /** In a fleet, what home.id holds. */
  node: z.string().optional(),
});

type Stamp = z.infer<typeof stampSchema>;
type Identity = Pick<Stamp, 'store' | 'revision'>;

const UNCHANGED = 'Nothing was changed.';

/** The inode of the file that each SQLite store was opened from. */
const openedInodes = new WeakMap<Database, number | undefined>();

/** The store is not the one that the data directory belongs to, so nothing may act on its records. */
export class WrongStore extends OutkeyError {}

const createIdentity: Migration = async (db) => {
  await sql`create table if not exists store_identity (store text not null, revision bigint not null)`.execute(db);
  await sql`insert into store_identity select ${newId('store')}, 0
    where not exists (select 1 from store_identity)`.execute(db);
};

/** Makes each change to these tables raise SQLite's revision in the same commit. A fleet's rises with time instead. */
export function countChanges(...tables: string[]): Migration {
  return async (db) => {
    if (isPostgres(db)) return;
    await createIdentity(db);
    for (const table of tables) {
      for (const event of ['insert', 'update', 'delete']) {
        const body = 'begin update store_identity set revision = revision + 1; end';
        await sql.raw(`create trigger count_${table}_${event} after ${event} on ${table} ${body}`).execute(db);
      }
    }
  };
}

/**
 * Opens the data directory's store, unless that is missing, another installation's or an older copy. End it with
 * `closeStore`.
 */
export async function openStoreOf(home: Home, fleet: Pick<FleetConfig, 'database'> | undefined): Promise<Database> {
  // Both are read before the store is, so that another process's progress cannot make the store look old.
  const stamp = readStamp(home);
  const isUsed = hasData(home);
  if (existsSync(join(home.root, BACKUP_FILE))) {
    const fix = `Set OUTKEY_HOME to another folder, and run \`outkey restore ${home.root}\`.`;
    throw invalidConfig(`${home.root} is a backup, which is not for use in place.`, fix);
  }
  if (fleet) requireNode(home, stamp, isUsed);
  else requireStateFile(home, isUsed || stamp !== undefined);

  const database = openDatabase(home, fleet);
  try {
    if (!fleet) openedInodes.set(database, inodeOf(home));
    const name = nameOf(home, database);
    const identity = await identityOf(database);
    if (stamp) requireMatch(home, name, stamp, identity);
    else if (isUsed && (await isBlank(database))) throw wrongStore(home, `${name} is empty`);
    else await stampHome(home, database).catch(() => {});
    return database;
  } catch (error) {
    await database.destroy();
    throw isDamage(error) ? damagedStore(home, error) : error;
  }
}

/** Throws `WrongStore` if the store was deleted, moved, swapped or put back to an earlier state since it was opened. */
export async function requireSameStore(home: Home, database: Database): Promise<void> {
  if (isDisplaced(home, database)) {
    const fix = `Put it back. What it held is saved as ${rescueFileOf(home)}.`;
    throw new WrongStore('corrupt_data', `${home.database} was deleted, moved or replaced while it was in use.`, fix);
  }
  const stamp = readStamp(home);
  if (stamp) requireMatch(home, nameOf(home, database), stamp, await readIdentity(database));
}

/** Notes in the data directory which revision its store has reached. */
export async function stampHome(home: Home, database: Database): Promise<void> {
  await requireSameStore(home, database);
  const stamp = readStamp(home);
  const isFleet = isPostgres(database);
  if (isFleet) await sql`update store_identity set revision = revision + 1`.execute(database);
  const identity = await readIdentity(database);
  if (stamp && (stamp.store !== identity.store || stamp.revision >= identity.revision)) return;
  await flushLog(database);
  const next: Stamp = { version: 1, ...identity, node: isFleet ? homeId(home) : undefined };
  await replaceFile(home.storeFile, `${JSON.stringify(next)}\n`);
}

/** A stamp that lags is harmless, so neither a full disk nor an outage fails this. */
export async function closeStore(home: Home, database: Database): Promise<void> {
  await stampHome(home, database).catch(() => {});
  // This connection may be all that is left of a displaced store.
  if (isDisplaced(home, database)) await rescue(home, database).catch(() => {});
  // libsql keeps a connection until its statements are collected, so SQLite's own last checkpoint would never run.
  await flushLog(database).catch(() => {});
  await database.destroy();
}

/** Gives a restored copy a new identity, so that no data directory takes it for the original. */
export async function renewIdentity(database: Database): Promise<void> {
  await identityOf(database);
  await sql`update store_identity set store = ${newId('store')}`.execute(database);
}

/** Lets the data directory go on with whichever store it finds next. */
export function forgetStore(home: Home): Promise<void> {
  return rm(home.storeFile, { force: true });
}

async function rescue(home: Home, database: Database): Promise<void> {
  const draft = `${rescueFileOf(home)}.${newId('partial')}`;
  await writeFile(draft, '', { mode: 0o600 });
  await sql`vacuum into ${draft}`.execute(database);
  await rename(draft, rescueFileOf(home));
}

function rescueFileOf(home: Home): string {
  return `${home.database}.rescued`;
}

function isDisplaced(home: Home, database: Database): boolean {
  return openedInodes.has(database) && openedInodes.get(database) !== inodeOf(home);
}

function inodeOf(home: Home): number | undefined {
  return statSync(home.database, { throwIfNoEntry: false })?.ino;
}

function nameOf(home: Home, database: Database): string {
  return isPostgres(database) ? 'The database that fleet.database names' : home.database;
}

function requireStateFile(home: Home, isExpected: boolean): void {
  // SQLite would take an empty file for a new store, and drop its write-ahead log.
  const size = statSync(home.database, { throwIfNoEntry: false })?.size;
  if (size === undefined && existsSync(home.idFile)) {
    const fix = 'Restore the fleet section of config.yaml, or use an empty data directory.';
    throw invalidConfig(`${home.root} belongs to a fleet, and config.yaml names none.`, fix);
  }
  if (size || !isExpected) return;
  const latest = existsSync(rescueFileOf(home)) ? ` (a daemon saved it as ${rescueFileOf(home)})` : '';
  throw new OutkeyError(
    'corrupt_data',
    `${home.database} is ${size === undefined ? 'missing' : 'empty'}, but this data directory has been used. ${UNCHANGED}`,
    `Put it back${latest}, or run \`outkey restore BACKUP\`. To start afresh, move ${home.root} aside.`,
  );
}

function requireNode(home: Home, stamp: Stamp | undefined, isUsed: boolean): void {
  if (existsSync(home.database)) {
    const fix = 'Move it into the fleet with `outkey migrate`, or give this node an empty data directory.';
    throw invalidConfig(`config.yaml names a fleet, but ${home.root} has state of its own.`, fix);
  }
  const found = existsSync(home.idFile) ? homeId(home) : '';
  // Without a stamp, any id will do, and only a directory that was never used may lack one.
  const isRightNode = stamp?.node === undefined ? found !== '' || !isUsed : found === stamp.node;
  if (isRightNode) return;
  const id = stamp?.node ?? "this node's id, which `outkey node ls` shows on another node,";
  throw new OutkeyError(
    'corrupt_data',
    `${home.idFile} is ${found ? "another node's" : 'missing or empty'}, so this node cannot find its sandboxes. ${UNCHANGED}`,
    `Put it back, or write ${id} into it.`,
  );
}

function requireMatch(home: Home, name: string, stamp: Stamp, { store, revision }: Identity): void {
  if (store !== stamp.store) throw wrongStore(home, `${name} is the store ${store}, not ${stamp.store}`);
  if (revision >= stamp.revision) return;
  throw new WrongStore(
    'corrupt_data',
    `${name} is an older copy: it is at revision ${revision}, and this data directory has seen ${stamp.revision}. ${UNCHANGED}`,
    'Put the latest one back. If that is lost, `outkey restore --in-place` goes on with this one.',
  );
}

function wrongStore(home: Home, finding: string): WrongStore {
  return new WrongStore(
    'invalid_config',
    `${finding}, so what is in ${home.root} does not belong to it. ${UNCHANGED}`,
    "Put this data directory's own state.db or fleet.database back, or use an empty data directory. If this store is the right one, run `outkey restore --in-place`.",
  );
}

async function identityOf(database: Database): Promise<Identity> {
  return readIdentity(await migrate(database, 'identity', [createIdentity]));
}

async function readIdentity(database: Database): Promise<Identity> {
  const { rows } = await sql<Identity>`select store, revision from store_identity`.execute(database);
  return rows[0] as Identity;
}

async function isBlank(database: Database): Promise<boolean> {
  return (await sql`select 1 from schema_versions where owner <> 'identity'`.execute(database)).rows.length === 0;
}

function readStamp({ storeFile }: Home): Stamp | undefined {
  try {
    return stampSchema.parse(JSON.parse(readFileSync(storeFile, 'utf8')));
  } catch (cause) {
    if (['ENOENT', 'ENOTDIR'].includes(codeOf(cause) ?? '')) return undefined;
    const reason = cause instanceof z.ZodError ? 'its format is not one that this Outkey knows' : messageOf(cause);
    const fix =
      "Run as the data directory's owner. If the file is damaged and the store is the right one, delete the file.";
    throw new OutkeyError('corrupt_data', `${storeFile} cannot be read: ${reason}.`, fix, { cause });
  }
}
