import type { Command } from 'commander';
import type { ConfigChanges } from '../../../core/live-config.ts';
import { HOW_TO_RESTART } from '../../../core/errors.ts';
import { runningDaemon } from '../calls.ts';
import { printJson, progress } from '../output.ts';

export function registerReloadCommand(program: Command): void {
  program
    .command('reload')
    .description('apply config.yaml to the running daemon; exit 1 if a key needs a restart')
    .option('--json', 'print {"reloadable","needRestart"}')
    .action(reload);
}

async function reload({ json }: { json?: boolean }): Promise<void> {
  const daemon = await runningDaemon();
  if (!daemon) return progress('No daemon is running. The next one reads config.yaml.');
  const changes = await daemon.call<ConfigChanges>('POST', '/v1/config/reload');
  const { reloadable, needRestart } = changes;
  if (needRestart.length > 0) process.exitCode = 1;
  if (json) return printJson(changes);
  if (reloadable.length > 0) progress(`Applied ${reloadable.join(', ')}.`);
  if (needRestart.length > 0) progress(`These need a restart: ${needRestart.join(', ')}.\n  fix: ${HOW_TO_RESTART}`);
  else if (reloadable.length === 0) progress('No key has changed.');
}
