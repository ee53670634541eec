// Finds what a backup lacks, so that nobody takes a damaged one for whole.
import type { KeyObject } from 'node:crypto';
import { existsSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { sql } from 'kysely';
import { chainsOf, type Registered, verify } from '../../broker/audit/sign/verify.ts';
import type { Authority } from '../../broker/authority.ts';
import type { Database } from '../../core/database.ts';
import { messageOf } from '../../core/errors.ts';
import type { Home } from '../../core/home.ts';
import { findTemplateDamage } from '../runtime/families.ts';
import { SnapshotReader, type SnapshotDir } from '../snapshots/reader.ts';
import { readTemplate } from '../templates/template.ts';
import { foldersOf } from './backup-folder.ts';

/** Gives a line for each folder or audit chain that `db` needs and `backup` lacks. Blocks are counted, not read. */
export async function findGaps(
  db: Database,
  backup: Home,
  { keys, auditService }: Pick<Authority, 'auditService' | 'keys'>,
): Promise<string[]> {
  const gaps: string[] = [];
  for (const path of await foldersOf(db)) {
    const folder = join(backup.root, path);
    const check = path.startsWith('templates/') ? checkTemplate : checkSnapshot;
    if (!existsSync(folder)) gaps.push(`${path} is missing`);
    else await check(folder, keys).catch((error: unknown) => gaps.push(`${path} is damaged (${messageOf(error)})`));
  }
  return [...gaps, ...(await findAuditGaps(db, backup, (await auditService.chains.keys()).publicKey))];
}

async function findAuditGaps(db: Database, { audit }: Home, publicKey: KeyObject): Promise<string[]> {
  // A chain that was never signed has nothing to be compared with.
  const signed = sql<Registered>`select id, checkpoint from audit_chains where checkpoint is not null`;
  const { problems } = await verify(chainsOf(audit, (await signed.execute(db)).rows, []), publicKey);
  // One fault is named for each chain. `outkey audit verify` lists them all.
  return [...new Map(problems.map(({ chain, message }) => [chain, message]))].flatMap(([chain, message]) =>
    chain === null ? [] : `audit/${chain}.jsonl is not whole (${message})`,
  );
}

async function checkSnapshot(folder: string, keys: SnapshotDir['keys']): Promise<void> {
  const directory = dirname(folder);
  const reader = await SnapshotReader.open({ directory, tenant: basename(directory), keys }, basename(folder));
  const { layers, memoryBase } = reader.manifest;
  for (const kind of ['disk', 'memory'] as const) {
    const damage = await reader.inspect(layers[0], kind);
    if (damage) throw damage;
  }
  await reader.read('disk.map');
  if (memoryBase !== null) await Promise.all([reader.read('memory.map'), reader.read('devices')]);
}

async function checkTemplate(folder: string): Promise<void> {
  const damage = findTemplateDamage(await readTemplate(folder));
  if (damage) throw new Error(damage);
}
