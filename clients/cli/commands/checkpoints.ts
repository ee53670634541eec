import type { Command } from 'commander';
import type { RollbackView } from '../../../orchestrator/frontends/rest/checkpoints.ts';
import type { CheckpointView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { route } from '../../sdk/transport.ts';
import { callDaemon } from '../calls.ts';
import { printJson, printLine, printTable, progress } from '../output.ts';

export function registerCheckpointCommands(program: Command): void {
  program
    .command('checkpoint')
    .description("save a sandbox's memory, processes and disk, and print the checkpoint's id")
    .argument('<id>')
    .option('--name <name>', 'a name to use in place of the id')
    .action(save);
  program
    .command('checkpoints')
    .description("list a sandbox's checkpoints, or remove some")
    .argument('<id>')
    .option('--rm <checkpoint...>', 'remove these instead')
    .option('--json', 'print JSON Lines')
    .action(list);
  program
    .command('rollback')
    .description('restore a sandbox to a checkpoint, and list the writes since, which cannot be undone')
    .arguments('<id> <checkpoint>')
    .option('--from-disk', "boot from the checkpoint's disk, without its memory and processes")
    .option('--json', 'print the sandbox, with those writes')
    .action(rollBack);
}

async function save(id: string, json: { name?: string }): Promise<void> {
  printLine((await callDaemon<CheckpointView>('POST', route`/v1/sandboxes/${id}/checkpoints`, json)).id);
}

async function list(id: string, flags: { rm?: string[]; json?: boolean }): Promise<void> {
  if (flags.rm) {
    for (const checkpoint of flags.rm) await callDaemon('DELETE', route`/v1/sandboxes/${id}/checkpoints/${checkpoint}`);
    return;
  }
  const { checkpoints } = await callDaemon<{ checkpoints: CheckpointView[] }>(
    'GET',
    route`/v1/sandboxes/${id}/checkpoints`,
  );
  if (flags.json) return checkpoints.forEach((checkpoint) => printJson(checkpoint));
  printTable(
    ['ID', 'NAME', 'KIND', 'CREATED'],
    checkpoints.map((each) => [each.id, each.name ?? '-', each.kind, each.createdAt]),
  );
}

async function rollBack(
  id: string,
  checkpoint: string,
  { json, ...flags }: { fromDisk?: boolean; json?: boolean },
): Promise<void> {
  const view = await callDaemon<RollbackView>('POST', route`/v1/sandboxes/${id}/rollback`, { checkpoint, ...flags });
  if (json) return printJson(view);
  const { writes, hasMoreWrites } = view;
  const query = `outkey audit query --sandbox ${view.id} --writes`;
  if (!writes)
    return progress(`outkey: warning: the writes since the checkpoint could not be listed. Try \`${query}\`.`);
  if (writes.length === 0) return;
  progress('These writes came after the checkpoint. They are not undone, and the agent may send them again.');
  printTable(
    ['TIME', 'STATUS', 'REQUEST'],
    writes.map(({ time, status, error, request }) => [time, error ?? String(status ?? '-'), request]),
  );
  if (hasMoreWrites) progress(`There are more. See \`${query}\`.`);
}
