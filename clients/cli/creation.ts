// The flags and messages of the commands that create a sandbox.
import type { Command } from 'commander';
import { readPolicyFile } from '../../broker/policy/file.ts';
import type { CreateRequest, SandboxView } from '../../orchestrator/frontends/rest/schemas.ts';
import type { Transport } from '../sdk/transport.ts';
import { notify, progress } from './output.ts';
import { policySource } from './policy-files.ts';
import { addLabel, addVariable, duration, size, wholeNumber } from './values.ts';
import { isBuiltIn } from '../../guest-image/roots.ts';

const SLOW_START_MS = 2500;

export interface CreateFlags {
  name?: string;
  label?: Record<string, string>;
  env?: Record<string, string>;
  subject?: string;
  repo?: string;
  policy?: string;
  narrow?: string;
  template?: string;
  from?: string;
  fromDisk?: boolean;
  cpus?: number;
  memory?: number;
  disk?: number;
  maxProcesses?: number;
  lifetime?: number;
  idleTimeout?: number;
  checkpointEvery?: number;
  keep?: number;
}

export function withIdentityFlags(command: Command): Command {
  return command
    .option('--name <name>', 'a name to use in place of its id')
    .option('--label <KEY=VALUE>', 'a label to find it by; may be repeated', addLabel)
    .option('--subject <id>', 'the end user that it works for');
}

/** `run` has an --env of its own, which holds for its one command. */
export function withEnvFlag(command: Command): Command {
  return command.option('-e, --env <NAME=value>', 'set a variable for every command; may be repeated', addVariable);
}

export function withRepoFlag(command: Command): Command {
  return command.option('--repo <folder>', 'copy in a git repository with its uncommitted work; commands start there');
}

export function withCreateFlags(command: Command): Command {
  return withLimitFlags(
    withIdentityFlags(command)
      .option('--policy <file|name>', 'a policy file, or the name of an applied policy (default: no network)')
      .option(
        '--template <name>',
        'start from docker, browser, code-interpreter-v1 or a template that you built (default: base)',
      )
      .option('--from <checkpoint>', "start from a checkpoint, given by its id, with its sandbox's settings")
      .option('--from-disk', "boot the template's files, without its memory and processes"),
  );
}

export function withLimitFlags(command: Command): Command {
  return command
    .option('--narrow <file>', 'restrict the policy for this sandbox and its branches')
    .option('--cpus <count>', 'number of CPUs', wholeNumber)
    .option('--memory <size>', 'memory size, such as 2G', size)
    .option('--disk <size>', 'disk size, such as 8G', size)
    .option('--max-processes <count>', 'maximum processes and threads per guest user', wholeNumber)
    .option('--lifetime <time>', 'remove the sandbox after this long, such as 8h', duration);
}

export function createRequest(flags: CreateFlags): CreateRequest {
  const { name, env, subject, policy, narrow, template, from, fromDisk, cpus, maxProcesses } = flags;
  return {
    name,
    labels: flags.label,
    env,
    subject,
    policy: policy === undefined ? undefined : policySource(policy),
    narrow: narrow === undefined ? undefined : { text: readPolicyFile(narrow), file: narrow },
    template,
    from,
    fromDisk,
    cpus,
    memoryMiB: flags.memory,
    diskMiB: flags.disk,
    maxProcesses,
    lifetimeSeconds: flags.lifetime,
    idleSeconds: flags.idleTimeout,
    checkpointSeconds: flags.checkpointEvery,
    keepCheckpoints: flags.keep,
  };
}

/** Creates a sandbox, and sends it the repository in `folder` if there is one. */
export async function createWithOptionalRepository(
  daemon: Transport,
  { repo: folder, subject }: { repo?: string | undefined; subject?: string | undefined },
  create: () => Promise<SandboxView>,
): Promise<SandboxView> {
  if (folder === undefined) return create();
  return (await import('../sdk/repository/send.ts')).createWithRepository(daemon, { folder, subject, notify }, create);
}

/** Waits for a new sandbox, explaining a long wait and warning of a weak boundary. */
export async function announce(creating: Promise<SandboxView>, template = 'base'): Promise<SandboxView> {
  const reason =
    isBuiltIn(template) && template !== 'base'
      ? `The first use of "${template}" on a host builds it, which takes a few minutes.`
      : 'The first sandbox of a size boots its template.';
  const timer = setTimeout(() => progress(`outkey: still starting. ${reason}`), SLOW_START_MS);
  const sandbox = await creating.finally(() => clearTimeout(timer));
  if (sandbox.isolation === 'emulation')
    progress('outkey: warning: this sandbox runs under emulation, with no hardware boundary.');
  return sandbox;
}
