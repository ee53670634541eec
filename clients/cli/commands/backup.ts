import { resolve } from 'node:path';
import type { Command } from 'commander';
import { invalidInput, OutkeyError } from '../../../core/errors.ts';
import { locateHome } from '../../../core/home.ts';
import { printable } from '../../../core/text.ts';
import type { Unsaved } from '../../../orchestrator/frontends/rest/checkpoints.ts';
import { localActor } from '../../sdk/actor.ts';
import { callDaemon } from '../calls.ts';
import { progress } from '../output.ts';

export function registerBackupCommands(program: Command): void {
  program
    .command('backup')
    .description('back up this installation or fleet to a folder, while it runs')
    .argument('<folder>')
    .action(backUp);
  program
    .command('restore')
    .description('restore a backup into an empty data directory, or the empty fleet in config.yaml')
    .argument('[folder]')
    .option('--in-place', 'accept the existing store, although it is an older copy')
    .action(restore);
}

async function backUp(folder: string): Promise<void> {
  const backup = await import('../../../orchestrator/backup/backup.ts');
  const { gaps, leftOut } = await backup.backUp({
    folder: resolve(folder),
    actor: localActor(),
    report: progress,
    saveRunning,
  });
  const { kms } = (await import('../../../core/config.ts')).loadConfig(locateHome());
  const key = kms.provider === 'local' ? kms.keyFile : 'the KMS key';
  if (gaps.length === 0)
    progress(`The backup is complete${leftOut.length > 0 ? ', except for what was left out' : ''}.`);
  progress(`It opens only with ${key}, which is not in it. Nor is config.yaml. Keep both safe.`);
  if (gaps.length === 0) return;
  const message = `The backup can be restored, but: ${printable(gaps.join('; '))}.`;
  throw new OutkeyError('conflict', message, 'Fix that, and take another backup.');
}

async function saveRunning(): Promise<string[]> {
  const { unsaved } = await callDaemon<{ unsaved: Unsaved[] }>('POST', '/v1/snapshots');
  return unsaved.map(({ sandbox, problem }) => `${sandbox} was not saved as it is now (${problem})`);
}

async function restore(folder: string | undefined, { inPlace = false }: { inPlace?: boolean }): Promise<void> {
  if (inPlace === (folder !== undefined))
    throw invalidInput('Give either a backup or --in-place.', 'Run `outkey restore FOLDER`.');
  const { restoreBackup, restoreInPlace } = await import('../../../orchestrator/backup/restore.ts');
  if (folder === undefined) {
    const lines = await restoreInPlace(locateHome(), localActor());
    progress('This installation now uses the older store.');
    return lines.forEach((line) => progress(`- ${line}`));
  }
  const { takenAt, lines, gaps } = await restoreBackup(locateHome(), resolve(folder), localActor(), progress);
  progress(`Restored to ${takenAt}, with every sandbox paused.`);
  lines.forEach((line) => progress(`- ${line}`));
  if (gaps.length === 0) return;
  const message = `The backup was incomplete: ${printable(gaps.join('; '))}.`;
  throw new OutkeyError('corrupt_data', message, 'Copy those from another backup, or remove what needs them.');
}
