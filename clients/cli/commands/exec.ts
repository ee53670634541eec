import { InvalidArgumentError, type Command } from 'commander';
import { codeOf } from '../../../core/errors.ts';
import type { SandboxView, StartRequest } from '../../../orchestrator/api/schemas.ts';
import { route } from '../../sdk/transport.ts';
import { runAttached } from '../attach.ts';
import { announce, createRequest, withCreateFlags, type CreateFlags } from '../creation.ts';
import { ensureDaemon } from '../daemon.ts';
import { reportFailure } from '../output.ts';

/** Apart from any code that a command is likely to use, as in env(1) and docker(1). */
const EXIT_OWN_FAILURE = 125;

type CommandFlags = Pick<StartRequest, 'user' | 'cwd' | 'env'>;

export function registerExecCommands(program: Command): void {
  withCommandFlags(withCreateFlags(program.command('run')))
    .description('run a command in a new sandbox, then remove it')
    .usage('[options] -- <command...>')
    .argument('<command...>')
    .action((command: string[], flags: CreateFlags & CommandFlags) => exitWith(run(command, flags)));

  withCommandFlags(program.command('exec'))
    .description('run a command in a sandbox')
    .usage('[options] <id> -- <command...>')
    .argument('<id>')
    .argument('<command...>')
    .action((id: string, command: string[], flags: CommandFlags) =>
      exitWith(ensureDaemon().then((daemon) => runAttached(daemon, id, { command, ...flags }))),
    );
}

async function run(command: string[], { user, cwd, env, ...flags }: CreateFlags & CommandFlags): Promise<number> {
  const json = createRequest(flags);
  const daemon = await ensureDaemon();
  // The daemon removes the sandbox when this connection ends, however we end.
  const lease = daemon.lines<SandboxView>('POST', '/v1/runs', { json });
  const { id } = await announce(lease.next().then(({ value }) => value as SandboxView));
  try {
    return await runAttached(daemon, id, { command, user, cwd, env });
  } finally {
    // Asked for all the same, so that the sandbox is gone and its audit records are written when we return.
    await daemon.call('DELETE', route`/v1/sandboxes/${id}`).catch((error: unknown) => {
      if (codeOf(error) !== 'not_found' && codeOf(error) !== 'unavailable') reportFailure(error);
    });
    await lease.return();
  }
}

function withCommandFlags(command: Command): Command {
  return command
    .option('-u, --user <name>', 'the user in the guest (default: user)')
    .option('-w, --cwd <folder>', "the folder to run in (default: the user's home)")
    .option('-e, --env <NAME=value>', 'set a variable; may be repeated', addVariable)
    .showHelpAfterError("  fix: Put -- before the command, and Outkey's own options before that.")
    .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : EXIT_OWN_FAILURE));
}

function addVariable(pair: string, env: Record<string, string> = {}): Record<string, string> {
  const at = pair.indexOf('=');
  if (at < 1)
    throw new InvalidArgumentError('Write it as NAME=value. Keep secrets out of it: the guest sees the value.');
  return { ...env, [pair.slice(0, at)]: pair.slice(at + 1) };
}

async function exitWith(outcome: Promise<number>): Promise<void> {
  process.exitCode = await outcome.catch((error: unknown) => {
    reportFailure(error);
    return EXIT_OWN_FAILURE;
  });
}
