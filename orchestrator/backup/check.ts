// Finds what a backup lacks, so that nobody takes a damaged one for whole.
import { existsSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { Database } from '../../core/database.ts';
import { messageOf } from '../../core/errors.ts';
import { findTemplateDamage } from '../runtime/families.ts';
import { SnapshotReader, type SnapshotDir } from '../snapshots/reader.ts';
import { readTemplate } from '../templates/template.ts';
import { foldersOf } from './backup-folder.ts';

/** Gives a line for each folder that `db` needs and that is missing or damaged under `root`. Blocks are counted, not read. */
export async function findGaps(db: Database, root: string, keys: SnapshotDir['keys']): Promise<string[]> {
  const gaps: string[] = [];
  for (const path of await foldersOf(db)) {
    const folder = join(root, path);
    const check = path.startsWith('templates/') ? checkTemplate : checkSnapshot;
    if (!existsSync(folder)) gaps.push(`${path} is missing`);
    else await check(folder, keys).catch((error: unknown) => gaps.push(`${path} is damaged (${messageOf(error)})`));
  }
  return gaps;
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
