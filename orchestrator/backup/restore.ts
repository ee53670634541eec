// Restores a backup to one machine or to a fleet, or accepts a store that was put back by other means.
import { existsSync } from 'node:fs';
import { copyFile, mkdtemp, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Authority } from '../../broker/authority.ts';
import { withAuthority } from '../../broker/with-authority.ts';
import { perform } from '../../broker/audit/write/intent.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { OutkeyError } from '../../core/errors.ts';
import { syncFolder } from '../../core/files.ts';
import { createHome, DEFAULT_TENANT, type Home } from '../../core/home.ts';
import { runProgram } from '../../core/program.ts';
import { forgetStore, renewIdentity } from '../../core/store-identity.ts';
import { findUnaccounted } from '../sandbox/unaccounted.ts';
import {
  backupAt,
  foldersOf,
  readBackupNote,
  rememberBackup,
  withStateFile,
  type BackupNote,
} from './backup-folder.ts';
import { findGaps } from './check.ts';
import { copyChains, copyFolder } from './copy-folders.ts';
import { loadBackup } from './load.ts';
import { withoutDaemon, type Report } from './fleet-connection.ts';
import { createTables } from './tables.ts';
import { assumeEveryTaint, suspendAccess } from './suspend-access.ts';

interface Restored {
  takenAt: string;
  /** These lines say what was restored, and what the user must do about it. */
  lines: string[];
  /** These lines say what the backup lacks. */
  gaps: string[];
}

/** The backup is left as it is. A restore that stops midway can be run again. */
export async function restoreBackup(home: Home, folder: string, actor: string, report: Report): Promise<Restored> {
  const note = await readBackupNote(folder);
  const config = loadConfig(home);
  if (!config.fleet && existsSync(home.database)) {
    const fix = `Use an empty home. Or run \`outkey down\` and move ${home.database} aside: no folder here is deleted.`;
    throw new OutkeyError('conflict', `${home.root} has a store already.`, fix);
  }
  createHome(home);
  const work = await mkdtemp(join(home.root, 'restore-'));
  try {
    const source = { ...backupAt(folder), database: join(work, 'state.db') };
    await copyFile(backupAt(folder).database, source.database);
    const { lines, gaps } = await withStateFile(source.database, async (database) => {
      await createTables(database);
      const authority = await Authority.open({ home, config: { ...config, fleet: undefined }, database });
      // This shows that the KMS key opens the backup, before anything is changed.
      await authority.keys.rewrap();
      await renewIdentity(database);
      await rememberBackup(database, folder, note);
      return { lines: await suspendAccess(database), gaps: await findGaps(database, backupAt(folder), authority) };
    });
    if (config.fleet) await loadBackup(home, source, note, actor, report);
    else await withoutDaemon(home, () => fillHome(home, source, note, actor, report));
    return { takenAt: note.takenAt, lines: [...lines, ...(await describeNewer(home))], gaps };
  } finally {
    await rm(work, { recursive: true, force: true });
  }
}

/** Gives lines that say what was restored. */
export function restoreInPlace(home: Home, actor: string): Promise<string[]> {
  return withoutDaemon(home, async () => {
    const { fleet } = loadConfig(home);
    if (!fleet && !existsSync(home.database))
      throw new OutkeyError('not_found', `There is no ${home.database}.`, 'Put a copy there, or give a backup.');
    const database = openDatabase(home, fleet);
    try {
      await createTables(database);
      const { auditService, keys } = await Authority.open({ home, config: loadConfig(home), database });
      await keys.rewrap();
      const intent = { kind: 'admin', tenant: DEFAULT_TENANT, actor, action: 'home.restore' } as const;
      return await perform(auditService, { ...intent, details: { from: 'in place' } }, async () => {
        const lines = [...(await suspendAccess(database)), ...(await assumeEveryTaint(database))];
        if (!fleet) await auditService.chains.registerFound();
        await forgetStore(home);
        return [...lines, ...(await describeNewer(home))];
      }).finally(() => auditService.close());
    } finally {
      await database.destroy();
    }
  });
}

/** The store comes last, so that nothing runs on half a restore. */
async function fillHome(home: Home, source: Home, note: BackupNote, actor: string, report: Report): Promise<void> {
  await withStateFile(source.database, async (db) => {
    const folders = (await foldersOf(db)).filter((path) => existsSync(join(source.root, path)));
    report(`Copying ${folders.length} snapshot(s) and template(s)`);
    for (const path of folders) await placeFolder(join(source.root, path), join(home.root, path), note);
    await copyChains(db, source, home);
  });
  // SQLite would lay another store's log over this one.
  for (const log of ['-wal', '-shm'].map((suffix) => home.database + suffix))
    if (existsSync(log)) await rename(log, `${log}.before-${note.id}`);
  await forgetStore(home);
  await rename(source.database, home.database);
  syncFolder(home.root);
  const act = { action: 'home.restore', details: { takenAt: note.takenAt } };
  await withAuthority(async ({ authority: { auditService } }) => {
    await auditService.chains.registerFound();
    await auditService.record({ kind: 'admin', tenant: DEFAULT_TENANT, actor, ...act });
  });
}

async function describeNewer(home: Home): Promise<string[]> {
  const { length } = await findUnaccounted(home);
  if (length === 0) return [];
  return [
    `${length} folder(s) here are newer than this store, and may hold newer files or VMs that still run. They are left alone, and \`outkey doctor\` lists them.`,
  ];
}

/**
 * An existing folder of that name may be damaged, or another build of the template. It is then kept beside the
 * backup's.
 */
async function placeFolder(from: string, to: string, note: BackupNote): Promise<void> {
  if (existsSync(to)) {
    if (await isSameFolder(from, to)) return;
    await rename(to, `${to}.before-${note.id}`);
  }
  await copyFolder(from, to);
}

function isSameFolder(first: string, second: string): Promise<boolean> {
  return runProgram('diff', ['--recursive', '--brief', first, second]).then(
    () => true,
    () => false,
  );
}
