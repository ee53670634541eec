// Copies a running fleet, as of one instant, into a folder that is laid out as a machine's home.
import { existsSync, readdirSync } from 'node:fs';
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { sql } from 'kysely';
import { z } from 'zod';
import { AuditArchive } from '../../broker/archive/audit-archive.ts';
import { chainsIn, fileOf } from '../../broker/audit/files.ts';
import type { Store as AuthorityStore } from '../../broker/authority/tables.ts';
import { type Database, openOwnState } from '../../core/database.ts';
import { OutkeyError } from '../../core/errors.ts';
import { DEFAULT_TENANT, type Home, locateHome } from '../../core/home.ts';
import { newId } from '../../core/ids.ts';
import { runProgram } from '../../core/program.ts';
import { SharedSnapshots } from '../fleet/shared/snapshots.ts';
import { ORIGIN_FILE, SharedTemplates } from '../fleet/shared/templates.ts';
import { Store, type SnapshotId } from '../store/store.ts';
import { type Report, type Site, withSite } from './site.ts';
import { copyTables, createTables } from './tables.ts';

/** Written last. */
const NOTE_FILE = 'backup.json';
const noteSchema = z.object({ version: z.literal(1), id: z.string(), takenAt: z.string() });

export async function readBackupNote(folder: string): Promise<z.infer<typeof noteSchema>> {
  try {
    return noteSchema.parse(JSON.parse(await readFile(join(folder, NOTE_FILE), 'utf8')));
  } catch (cause) {
    const message = `${folder} is no whole backup in a format that this Outkey knows.`;
    throw new OutkeyError('invalid_input', message, 'Give a folder that `outkey backup` has finished.', { cause });
  }
}

export async function backUp(home: Home, folder: string, actor: string, report: Report): Promise<void> {
  if (existsSync(folder) && readdirSync(folder).length > 0)
    throw new OutkeyError('conflict', `${folder} is not empty.`, 'Give a new folder.');
  const target = locateHome({ OUTKEY_HOME: folder });
  const note = { version: 1, id: newId('backup'), takenAt: new Date().toISOString() };
  await withSite(home, async (site) => {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    const own = openOwnState(target);
    try {
      report('Copying the tables');
      await createTables(own);
      const instant = site.database.transaction().setIsolationLevel('repeatable read');
      await instant.execute((from) => own.transaction().execute((to) => copyTables(from, to)));
      for (const id of await keepDurable(own, note.takenAt)) report(`Left out: ${id}, which has no checkpoint`);
      await fetchFiles(site, own, target, report);
    } finally {
      await own.destroy();
    }
    await runProgram('sync', ['--file-system', folder]);
    await writeFile(join(folder, NOTE_FILE), JSON.stringify(note), { flush: true });
    await site.authority.journal.record({ kind: 'admin', tenant: DEFAULT_TENANT, actor, action: 'fleet.backup' });
  });
}

/** Leaves what the bucket has, with every sandbox paused. Gives those of which nothing is left. */
async function keepDurable(db: Database, takenAt: string): Promise<string[]> {
  const notice = `It was restored from a backup of ${takenAt}, and came back from its last checkpoint.`;
  const run = (query: ReturnType<typeof sql>): Promise<unknown> => query.execute(db);
  await run(sql`delete from sandboxes where ephemeral = 1 or state in ('creating', 'deleting')`);
  const { rows } = await sql<{ id: string }>`delete from sandboxes where uploaded is null returning id`.execute(db);
  await run(sql`update sandboxes set notice = ${notice} where state <> 'paused' or snapshot <> uploaded`);
  await run(sql`update sandboxes set state = 'paused', machine = null, snapshot = uploaded`);
  await run(sql`update sandboxes set uploaded = null`);
  await run(sql`delete from checkpoints where snapshot in (select id from snapshots where holder is not null)`);
  await run(sql`delete from ports`);
  await run(sql`update nodes set lease_until = 0, occupant = null`);
  await run(sql`update audit_chains set checkpoint = archived_checkpoint, writer = null, archived_bytes = 0`);
  await run(sql`update audit_chains set archive = 'open' where archive = 'closed'`);
  await (await Store.open(db)).removeUnreachableSnapshots();
  return rows.map(({ id }) => id);
}

async function fetchFiles(
  { database, parcels, config }: Site,
  own: Database,
  target: Home,
  report: Report,
): Promise<void> {
  const templates = new SharedTemplates(database, parcels);
  const used = sql<{ id: string }>`select id from templates union select template from sandboxes`;
  for (const { id } of (await used.execute(own)).rows) {
    report(`Downloading the template ${id}`);
    const folder = join(target.root, 'templates', id);
    await templates.fetch(folder);
    await rm(join(folder, ORIGIN_FILE));
  }

  const place = { ...config, id: '', directory: join(target.root, 'snapshots') };
  const snapshots = new SharedSnapshots(database, parcels, place);
  const { rows: wanted } = await sql<SnapshotId>`select id, tenant from snapshots`.execute(own);
  report(`Downloading ${wanted.length} snapshot(s)`);
  for (const snapshot of wanted) await snapshots.fetch(snapshot);

  report('Downloading the audit log');
  await new AuditArchive(database as AuthorityStore, parcels, { writer: '', folder: target.audit }).pull();
  const known = new Set((await sql<{ id: string }>`select id from audit_chains`.execute(own)).rows.map(({ id }) => id));
  for (const chain of chainsIn(target.audit)) if (!known.has(chain)) await rm(fileOf(target.audit, chain));
}
