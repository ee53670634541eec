import type { Command } from 'commander';
import { progress } from '../output.ts';

export function registerKeyCommands(program: Command): void {
  const key = program.command('key').description('manage the keys that protect secrets and snapshots');
  key
    .command('rotate')
    .description("wrap the tenants' keys again, under the KMS key that config.yaml names now")
    .action(rotate);
}

async function rotate(): Promise<void> {
  const { withAuthority } = await import('../../../broker/authority/open-home.ts');
  await withAuthority(async ({ authority, config }) => {
    const count = await authority.keys.rewrap();
    progress(`Wrapped ${count} ${count === 1 ? 'key' : 'keys'} again, under the ${config.kms.provider} KMS.`);
    if (config.previousKms) progress('You can now remove previousKms from config.yaml, and retire its key.');
  });
}
