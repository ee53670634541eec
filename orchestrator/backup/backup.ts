// Backs up a machine or a fleet while it runs.
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { sql } from 'kysely';
import { AuditArchive } from '../../broker/audit/archive/audit-archive.ts';
import { chainsIn, fileOf } from '../../broker/audit/files.ts';
import { withAuthority } from '../../broker/with-authority.ts';
import { perform } from '../../broker/audit/write/intent.ts';
import type { BrokerStore } from '../../broker/store/tables.ts';
import type { Database } from '../../core/database.ts';
import { DEFAULT_TENANT, type Home } from '../../core/home.ts';
import { SharedSnapshots } from '../fleet/shared/snapshots.ts';
import { FleetTemplates } from '../fleet/shared/templates.ts';
import { Store, type SnapshotId } from '../store/store.ts';
import { ORIGIN_FILE } from '../templates/template.ts';
import { pauseAll, withStateFile, writeBackup, type BackupNote } from './backup-folder.ts';
import { findGaps } from './check.ts';
import { copyMachine } from './host-backup.ts';
import { withFleetConnection, type Report, type FleetConnection } from './fleet-connection.ts';
import { copyTables, createTables } from './tables.ts';

export interface BackupOrder {
  readonly folder: string;
  readonly actor: string;
  readonly report: Report;
  /** Has the daemon save one machine's running sandboxes. The result has a line for each that was not saved. */
  readonly saveRunning: () => Promise<string[]>;
}

interface BackupResult {
  /** Each line names something that the backup should have, and lacks. */
  readonly gaps: string[];
  /** A fleet's backup leaves out these sandboxes, which have no checkpoint. */
  readonly leftOut: string[];
}

export function backUp({ folder, actor, report, saveRunning }: BackupOrder): Promise<BackupResult> {
  return withAuthority(async ({ home, config, database, authority }) => {
    const store = await Store.open(database);
    async function copy(target: Home, note: BackupNote): Promise<BackupResult> {
      if (config.fleet)
        return {
          gaps: [],
          leftOut: await withFleetConnection(home, (fleet) => copyFleet(fleet, target, note, report)),
        };
      const isRunning = (await store.sandboxes()).some(({ state }) => state !== 'paused');
      if (isRunning) report('Saving the running sandboxes');
      const unsaved = isRunning ? await saveRunning() : [];
      return { gaps: [...unsaved, ...(await copyMachine({ home, database, target, note, report }))], leftOut: [] };
    }
    async function fill(target: Home, note: BackupNote): Promise<BackupResult> {
      const { gaps, leftOut } = await copy(target, note);
      const damaged = await withStateFile(target.database, (db) => findGaps(db, target, authority));
      return { gaps: [...gaps, ...damaged], leftOut };
    }
    const act = { action: config.fleet ? 'fleet.backup' : 'home.backup', target: folder };
    const intent = { kind: 'admin', tenant: DEFAULT_TENANT, actor, ...act } as const;
    return perform(authority.auditService, intent, () => writeBackup(database, folder, fill));
  });
}

/**
 * Copies what the bucket has, so a running sandbox is saved at its last checkpoint. Gives the sandboxes without one.
 */
function copyFleet(fleet: FleetConnection, target: Home, note: BackupNote, report: Report): Promise<string[]> {
  return withStateFile(target.database, async (own) => {
    report('Copying the tables');
    await createTables(own);
    const instant = fleet.database.transaction().setIsolationLevel('repeatable read');
    await instant.execute((from) => own.transaction().execute((to) => copyTables(from, to)));
    const leftOut = await pauseAll(own, note);
    for (const id of leftOut) report(`Left out: ${id}, which has no checkpoint`);
    await sql`update nodes set lease_until = 0, occupant = null`.execute(own);
    await sql`update audit_chains set checkpoint = archived_checkpoint, writer = null, archived_bytes = 0`.execute(own);
    await sql`update audit_chains set archive = 'open' where archive = 'closed'`.execute(own);
    await fetchFiles(fleet, own, target, report);
    return leftOut;
  });
}

async function fetchFiles(
  { database, objects, config }: FleetConnection,
  own: Database,
  target: Home,
  report: Report,
): Promise<void> {
  const templates = new FleetTemplates(database, objects);
  const used = sql<{ id: string }>`select id from templates union select template from sandboxes`;
  for (const { id } of (await used.execute(own)).rows) {
    report(`Downloading the template ${id}`);
    const folder = join(target.root, 'templates', id);
    await templates.fetch(folder);
    await rm(join(folder, ORIGIN_FILE));
  }

  const place = { ...config, id: '', directory: join(target.root, 'snapshots') };
  const snapshots = new SharedSnapshots(database, objects, place);
  const { rows: wanted } = await sql<SnapshotId>`select id, tenant from snapshots`.execute(own);
  report(`Downloading ${wanted.length} snapshot(s)`);
  for (const snapshot of wanted) await snapshots.fetch(snapshot);

  report('Downloading the audit log');
  await new AuditArchive(database as BrokerStore, objects, { writer: '', folder: target.audit }).pull();
  const known = new Set((await sql<{ id: string }>`select id from audit_chains`.execute(own)).rows.map(({ id }) => id));
  for (const chain of chainsIn(target.audit)) if (!known.has(chain)) await rm(fileOf(target.audit, chain));
}
