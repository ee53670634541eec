// Fills an empty fleet from a data directory or a backup. It is safe to run again.
import { existsSync } from 'node:fs';
import { readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { sql } from 'kysely';
import { AuditArchive } from '../../broker/audit/archive/audit-archive.ts';
import type { AuditAction } from '../../broker/audit/record.ts';
import { beginAction, type PendingAction } from '../../broker/audit/write/intent.ts';
import type { BrokerStore } from '../../broker/store/tables.ts';
import { type Database, exclusively } from '../../core/database.ts';
import { OutkeyError } from '../../core/errors.ts';
import { homeId } from '../../core/home-id.ts';
import { DEFAULT_TENANT, type Home } from '../../core/home.ts';
import { runProgram } from '../../core/program.ts';
import { forgetStore } from '../../core/store-identity.ts';
import { SharedSnapshots } from '../fleet/shared/snapshots.ts';
import { markOrigin, FleetTemplates } from '../fleet/shared/templates.ts';
import { readTemplate } from '../templates/template.ts';
import { foldersOf, withStateFile, type BackupNote } from './backup-folder.ts';
import { type Report, type FleetConnection, withoutDaemon, withFleetConnection } from './fleet-connection.ts';
import { copyTables, createTables } from './tables.ts';

/** Makes a machine the first node of a fleet. Its VMs run on meanwhile, and its next daemon adopts them. */
export async function migrateHome(home: Home, actor: string, report: Report): Promise<void> {
  if (!existsSync(home.database))
    throw new OutkeyError('conflict', `${home.root} has no state of its own to move.`, 'Start the daemon.');
  await withoutDaemon(home, () =>
    withFleetConnection(home, async (fleet) => {
      await withStateFile(home.database, createTables);
      // Another process copies the file, since closing it here would drop SQLite's locks.
      const hash = (await runProgram('sha256sum', ['--zero', home.database])).toString().slice(0, 64);
      const act = await load(
        fleet,
        home,
        { id: homeId(home), isNode: true, hash },
        { action: 'fleet.migrate', actor },
        report,
      );
      await forgetStore(home);
      await rename(home.database, `${home.database}.migrated`);
      await act.done();
    }),
  );
}

/** `source` is a backup's folder, with a working copy of its state. */
export function loadBackup(home: Home, source: Home, note: BackupNote, actor: string, report: Report): Promise<void> {
  const { id, takenAt } = note;
  return withFleetConnection(home, async (fleet) => {
    const act = await load(
      fleet,
      source,
      { id, isNode: false, hash: id },
      { action: 'fleet.restore', actor, details: { takenAt } },
      report,
    );
    await sql`delete from nodes where id = ${id}`.execute(fleet.database);
    await act.done();
  });
}

interface Holder {
  /** This holder has the files until they are uploaded. */
  readonly id: string;
  /** Whether the holder goes on to run the sandboxes. */
  readonly isNode: boolean;
  /** The hash changes with the state, so that a second try can tell whether the first try's copy is current. */
  readonly hash: string;
}

async function load(
  fleet: FleetConnection,
  source: Home,
  holder: Holder,
  act: Omit<AuditAction, 'kind'>,
  report: Report,
): Promise<PendingAction> {
  const { database, objects, authority } = fleet;
  report('Copying the tables');
  await withStateFile(source.database, (own) =>
    exclusively(database, ['load'], (to) =>
      own.transaction().execute((from) => enter(from, to, holder, fleet.config.node)),
    ),
  );
  // This cannot come sooner, since the audit chains are numbered in the tables that have just arrived.
  const key = `${act.action} ${holder.id}`;
  const pending = await beginAction(authority.auditService, { kind: 'admin', tenant: DEFAULT_TENANT, key, ...act });

  const templates = new FleetTemplates(database, objects);
  const needed = new Set(await foldersOf(database));
  const templatesFolder = join(source.root, 'templates');
  for (const id of existsSync(templatesFolder) ? await readdir(templatesFolder) : []) {
    if (!needed.has(`templates/${id}`)) continue;
    report(`Uploading the template ${id}`);
    const object = await templates.offer(await readTemplate(join(templatesFolder, id)), join(templatesFolder, id));
    if (object && holder.isNode) await markOrigin(join(templatesFolder, id), object);
  }

  const place = { ...fleet.config, id: holder.id, directory: join(source.root, 'snapshots') };
  const snapshots = new SharedSnapshots(database, objects, place);
  const unsent = await snapshots.unsent();
  report(`Uploading ${unsent.length} snapshot(s)`);
  for (const snapshot of unsent) await snapshots.upload(snapshot);
  await sql`update sandboxes set uploaded = snapshot where uploaded is null`.execute(database);

  report('Uploading the audit log');
  const archive = new AuditArchive(database as BrokerStore, objects, { writer: holder.id, folder: source.audit });
  await archive.push((await authority.auditService.chains.keys()).publicKey);
  return pending;
}

/** Until its daemon starts, the holder's row has the source's hash in place of an address. */
async function enter(from: Database, to: Database, { id, isNode, hash }: Holder, name: string): Promise<void> {
  const { rows: nodes } = await sql<{ id: string; address: string }>`select id, address from nodes`.execute(to);
  const earlier = nodes.find((node) => node.id === id);
  if (earlier?.address === hash) return;
  if (earlier) {
    const message = 'The database holds an earlier copy of this state, which has changed since.';
    throw new OutkeyError('conflict', message, 'Give fleet.database an empty one.');
  }
  const { rows: used } = await sql`select 1 from tenant_keys union select 1 from policies`.execute(to);
  if (used.length + nodes.length > 0) {
    const fix = 'Give fleet.database an empty one. Further nodes join with empty data directories.';
    throw new OutkeyError('conflict', 'The database already holds a fleet.', fix);
  }
  await copyTables(from, to);
  await sql`insert into nodes values (${id}, ${name}, ${hash}, '', 'emulation', null, 0, 0, 0, 0, 0, 0)`.execute(to);
  await sql`update snapshots set holder = ${id}`.execute(to);
  await sql`update sandboxes set uploaded = null`.execute(to);
  await sql`update audit_chains set writer = ${id}`.execute(to);
  if (!isNode) return;
  await sql`update sandboxes set node = ${id}`.execute(to);
  await sql`update ports set node = ${id}`.execute(to);
}
