import { resolve } from 'node:path';
import type { Command } from 'commander';
import { invalidConfig } from '../../../core/errors.ts';
import { DEFAULT_TENANT } from '../../../core/home.ts';
import { printable } from '../../../core/text.ts';
import { localActor } from '../../sdk/actor.ts';
import { count, progress } from '../output.ts';
import { collect } from '../values.ts';

const MAX_NAMED_BACKUPS = 20;

export function registerKeyCommands(program: Command): void {
  const key = program.command('key').description('manage the keys that protect secrets and snapshots');
  key
    .command('rotate')
    .description('rewrap the tenant keys under the KMS key in config.yaml')
    .option('--create', 'first make the key file that kms.keyFile names')
    .option('--backup <folder>', 'also rewrap the keys in this backup (repeatable)', collect)
    .action(rotate);
}

async function rotate({ create, backup = [] }: { create?: boolean; backup?: string[] }): Promise<void> {
  const [{ withAuthority }, { perform }, { listBackups, rewrapBackup }] = await Promise.all([
    import('../../../broker/with-authority.ts'),
    import('../../../broker/audit/write/intent.ts'),
    import('../../../orchestrator/backup/backup-folder.ts'),
  ]);
  await withAuthority(async ({ config: { kms, previousKms }, database, authority: { keys, auditService } }) => {
    if (create && (!previousKms || !keys.createKmsKey())) {
      const fix = 'In config.yaml, rename kms to previousKms, and name the new file as kms.keyFile.';
      throw invalidConfig('--create is for a move to a new local key file.', fix);
    }
    const act = { action: 'key.rotate', details: { kms: kms.provider } };
    const moved = new Set<string>();
    await perform(auditService, { kind: 'admin', tenant: DEFAULT_TENANT, actor: localActor(), ...act }, async () => {
      progress(`Wrapped ${count(await keys.rewrap(), 'key')} again, under the ${kms.provider} KMS.`);
      for (const folder of backup) moved.add(await rewrapBackup(resolve(folder), keys));
    });
    if (moved.size > 0) progress(`Wrapped those of ${count(moved.size, 'backup')} too.`);

    const left = (await listBackups(database)).filter(({ id }) => !moved.has(id));
    if (left.length > 0) {
      progress(`The old key is still needed for ${count(left.length, 'backup')}:`);
      for (const { folder, takenAt } of left.slice(0, MAX_NAMED_BACKUPS))
        progress(`  ${takenAt}  ${printable(folder)}`);
      progress('Before you retire it, run this again with --backup FOLDER for each that you keep.');
    } else if (previousKms) progress('You can now remove previousKms from config.yaml, and retire its key.');
    progress('Any other copy of the store that was made before now opens only with the old key.');
  });
}
