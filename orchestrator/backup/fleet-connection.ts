import type { EncryptedObjectStore } from '../../broker/secrets/object-store.ts';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { type Database, openPostgres } from '../../core/database.ts';
import { invalidConfig, OutkeyError } from '../../core/errors.ts';
import type { FleetConfig } from '../../core/fleet-config.ts';
import { createHome, type Home } from '../../core/home.ts';
import { lockFile } from '../../core/lock.ts';
import { createTables } from './tables.ts';

/** A fleet's database and bucket, as a command sees them. */
export interface FleetConnection {
  readonly config: FleetConfig;
  readonly database: Database;
  readonly authority: Authority;
  readonly objects: EncryptedObjectStore;
}

export type Report = (line: string) => void;

/** Connects to the fleet that config.yaml names, while `work` runs. */
export async function withFleetConnection<Result>(
  home: Home,
  work: (fleet: FleetConnection) => Promise<Result>,
): Promise<Result> {
  const config = loadConfig(home);
  if (!config.fleet) {
    const fix = 'Add fleet.database and fleet.bucket.';
    throw invalidConfig(`${home.config} names no fleet.`, fix);
  }
  const database = openPostgres(config.fleet.database, { deadlineMs: 0 });
  try {
    await createTables(database);
    const authority = await Authority.open({ home, config, database });
    const fleet = { config: config.fleet, database, authority, objects: authority.objects as EncryptedObjectStore };
    return await work(fleet).finally(() => authority.auditService.close());
  } finally {
    await database.destroy();
  }
}

/** Keeps a daemon from starting in the data directory while `work` runs. */
export async function withoutDaemon<Result>(home: Home, work: () => Promise<Result>): Promise<Result> {
  createHome(home);
  const lock = await lockFile(home.daemonLock, 0);
  if (!lock) throw new OutkeyError('conflict', `A daemon serves ${home.root}.`, 'Stop it with `outkey down`.');
  return work().finally(() => lock.release());
}
