import type { Command } from 'commander';
import type { SandboxView } from '../../../orchestrator/api/schemas.ts';
import { route } from '../../sdk/transport.ts';
import { announce, createRequest, withCreateFlags, type CreateFlags } from '../creation.ts';
import { ensureDaemon } from '../daemon.ts';
import { printJson, printLine, printTable, reportFailure } from '../output.ts';

export function registerSandboxCommands(program: Command): void {
  withCreateFlags(program.command('create')).description('start a sandbox and print its id').action(create);
  program.command('ls').description('list sandboxes').option('--json', 'print JSON Lines').action(list);
  program.command('rm').description('remove sandboxes').argument('<id...>').action(remove);
}

async function create(flags: CreateFlags): Promise<void> {
  const json = createRequest(flags);
  const daemon = await ensureDaemon();
  printLine((await announce(daemon.call('POST', '/v1/sandboxes', { json }))).id);
}

async function list(flags: { json?: boolean }): Promise<void> {
  const { sandboxes } = await (await ensureDaemon()).call<{ sandboxes: SandboxView[] }>('GET', '/v1/sandboxes');
  if (flags.json) return sandboxes.forEach((sandbox) => printJson(sandbox));
  printTable(
    ['ID', 'STATE', 'POLICY', 'VMM', 'CREATED'],
    sandboxes.map(({ id, state, policy, vmm, createdAt }) => [id, state, policy, vmm, createdAt]),
  );
}

async function remove(ids: string[]): Promise<void> {
  const daemon = await ensureDaemon();
  for (const id of ids) {
    await daemon.call('DELETE', route`/v1/sandboxes/${id}`).catch((error: unknown) => {
      reportFailure(error);
      process.exitCode = 1;
    });
  }
}
