// A backup is a folder that is laid out as a data directory, with every sandbox paused. A fleet's backup has the same
// layout.
import { existsSync, readdirSync } from 'node:fs';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { sql } from 'kysely';
import { z } from 'zod';
import type { Keys } from '../../broker/secrets/keys.ts';
import type { BrokerStore } from '../../broker/store/tables.ts';
import { flushLog, openOwnState, type Database } from '../../core/database.ts';
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import { BACKUP_FILE, locateHome, type Home } from '../../core/home.ts';
import { newId } from '../../core/ids.ts';
import { runProgram } from '../../core/program.ts';
import { tablesOf, type BackupRecord } from '../store/schema.ts';
import { Store } from '../store/store.ts';

const noteSchema = z.object({ version: z.literal(1), id: z.string(), takenAt: z.string() });

export type BackupNote = z.infer<typeof noteSchema>;

export function backupAt(folder: string): Home {
  return locateHome({ OUTKEY_HOME: folder });
}

export async function readBackupNote(folder: string): Promise<BackupNote> {
  try {
    const note = noteSchema.parse(JSON.parse(await readFile(join(folder, BACKUP_FILE), 'utf8')));
    if (existsSync(backupAt(folder).database)) return note;
    throw new Error('It has no state.db.');
  } catch (cause) {
    const message = `${folder} is no whole backup in a format that this Outkey knows.`;
    throw invalidInput(message, 'Give a folder that `outkey backup` has finished.', { cause });
  }
}

/**
 * The note is written last, and marks the backup as whole. `source` records the backup, for a later change of the KMS
 * key.
 */
export async function writeBackup<Result>(
  source: Database,
  folder: string,
  fill: (target: Home, note: BackupNote) => Promise<Result>,
): Promise<Result> {
  if (existsSync(folder) && readdirSync(folder).length > 0)
    throw new OutkeyError('conflict', `${folder} is not empty.`, 'Give a new folder.');
  const note: BackupNote = { version: 1, id: newId('backup'), takenAt: new Date().toISOString() };
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const result = await fill(backupAt(folder), note);
  await runProgram('sync', ['--file-system', folder]);
  await rememberBackup(source, folder, note);
  await writeFile(join(folder, BACKUP_FILE), JSON.stringify(note), { flush: true });
  return result;
}

export async function rememberBackup(db: Database, folder: string, { id, takenAt }: BackupNote): Promise<void> {
  await tablesOf(db).insertInto('backups').values({ id, folder, takenAt }).execute();
}

/** Opens a SQLite file for the length of `work`, after which that one file holds all of it. */
export async function withStateFile<Result>(
  database: string,
  work: (db: Database) => Promise<Result>,
): Promise<Result> {
  const db = openOwnState({ database });
  try {
    const result = await work(db);
    await flushLog(db);
    return result;
  } finally {
    await db.destroy();
  }
}

/**
 * Marks each sandbox as paused at the snapshot that `uploaded` names. Gives the sandboxes without one, which are left
 * out.
 */
export async function pauseAll(db: Database, { takenAt }: BackupNote): Promise<string[]> {
  const notice = `It was restored from a backup of ${takenAt}, and came back from its last checkpoint.`;
  const run = (query: ReturnType<typeof sql>): Promise<unknown> => query.execute(db);
  await run(sql`delete from sandboxes where ephemeral = 1 or state in ('creating', 'deleting')`);
  const { rows } = await sql<{ id: string }>`delete from sandboxes where uploaded is null returning id`.execute(db);
  await run(sql`update sandboxes set notice = ${notice} where state <> 'paused' or snapshot <> uploaded`);
  await run(sql`update sandboxes set state = 'paused', machine = null, snapshot = uploaded`);
  await run(sql`update sandboxes set uploaded = null`);
  await run(sql`delete from checkpoints where snapshot in (select id from snapshots where holder is not null)`);
  await run(sql`delete from ports`);
  await (await Store.open(db)).removeUnreachableSnapshots();
  await run(sql`delete from released_folders`);
  return rows.map(({ id }) => id);
}

/** Gives the folders that the store's records need, as paths within a data directory. */
export async function foldersOf(db: Database): Promise<string[]> {
  const { rows } = await sql<{ path: string }>`select 'templates/' || id as path from templates
    union select 'templates/' || template from sandboxes
    union select 'snapshots/' || tenant || '/' || id from snapshots`.execute(db);
  return rows.map(({ path }) => path);
}

/** Gives the backups that were taken of this store, the latest first. */
export async function listBackups(database: Database): Promise<BackupRecord[]> {
  await Store.open(database);
  return tablesOf(database).selectFrom('backups').selectAll().orderBy('takenAt', 'desc').execute();
}

/** Encrypts a backup's keys again under the current KMS key, and gives the backup's id. */
export async function rewrapBackup(folder: string, keys: Keys): Promise<string> {
  const { id } = await readBackupNote(folder);
  await withStateFile(backupAt(folder).database, (db) => keys.rewrap(db as BrokerStore));
  return id;
}
