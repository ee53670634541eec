import type { Command } from 'commander';
import { codeOf } from '../../../core/errors.ts';
import type { SandboxView, StartRequest } from '../../../orchestrator/frontends/rest/schemas.ts';
import { route } from '../../sdk/transport.ts';
import { inTerminal, runAttached, startProcess } from '../attach.ts';
import { connectDaemon } from '../calls.ts';
import {
  announce,
  createRequest,
  createWithOptionalRepository,
  withCreateFlags,
  withRepoFlag,
  type CreateFlags,
} from '../creation.ts';
import { exitWith, failingWith125 } from '../exit.ts';
import { printLine, reportFailure } from '../output.ts';
import { addVariable } from '../values.ts';

type CommandFlags = Pick<StartRequest, 'user' | 'cwd' | 'env'>;
type ExecFlags = CommandFlags & Pick<StartRequest, 'pty'> & { detach?: boolean };

export function registerExecCommands(program: Command): void {
  withCommandFlags(withRepoFlag(withCreateFlags(program.command('run'))))
    .description('run a command in a new sandbox, then remove it')
    .usage('[options] -- <command...>')
    .argument('<command...>')
    .action((command: string[], flags: CreateFlags & CommandFlags) => exitWith(run(command, flags)));

  withCommandFlags(program.command('exec'))
    .description('run a command in a sandbox')
    .usage('[options] <id> -- <command...>')
    .argument('<id>')
    .argument('<command...>')
    .option('-d, --detach', "leave it running in the background, and print the process's id")
    .option('-t, --tty', 'run it in a terminal')
    .action((id: string, command: string[], { tty, ...flags }: ExecFlags & { tty?: boolean }) =>
      exitWith(exec(id, command, tty ? inTerminal(flags) : flags)),
    );

  withCommandFlags(program.command('shell'))
    .description('open a terminal in a sandbox')
    .usage('[options] <id> [-- <command...>]')
    .argument('<id>')
    .argument('[command...]', 'what to run in it', ['bash', '--login'])
    .action((id: string, command: string[], flags: CommandFlags) => exitWith(exec(id, command, inTerminal(flags))));
}

async function exec(id: string, command: string[], { detach, ...flags }: ExecFlags): Promise<number> {
  const daemon = await connectDaemon();
  if (!detach) return runAttached(daemon, id, { command, ...flags });
  printLine(await startProcess(daemon, id, { command, ...flags, background: true }));
  return 0;
}

async function run(command: string[], { user, cwd, env, ...flags }: CreateFlags & CommandFlags): Promise<number> {
  const json = createRequest(flags);
  const daemon = await connectDaemon();
  // The daemon removes the sandbox when this connection closes, even if this process is killed.
  const lease = daemon.lines<SandboxView>('POST', '/v1/runs', { json });
  const start = (): Promise<SandboxView> =>
    announce(
      lease.next().then(({ value }) => value as SandboxView),
      flags.template,
    );
  const { id } = await createWithOptionalRepository(daemon, flags, start).catch(async (error: unknown) => {
    await lease.return();
    throw error;
  });
  try {
    return await runAttached(daemon, id, { command, user, cwd, env });
  } finally {
    // An explicit delete ensures that the sandbox is gone and its audit records are written before the command returns.
    await daemon.call('DELETE', route`/v1/sandboxes/${id}`).catch((error: unknown) => {
      if (codeOf(error) !== 'not_found' && codeOf(error) !== 'unavailable') reportFailure(error);
    });
    await lease.return();
  }
}

function withCommandFlags(command: Command): Command {
  return failingWith125(command)
    .option('-u, --user <name>', 'the user in the guest (default: user)')
    .option('-w, --cwd <folder>', "the folder to run in (default: the copy of --repo, or the user's home)")
    .option('-e, --env <NAME=value>', 'set a variable; may be repeated', addVariable)
    .showHelpAfterError("  fix: Put -- before the command, and Outkey's own options before that.");
}
