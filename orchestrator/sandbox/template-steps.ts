// A build's commands, which run in a sandbox like any other.
import { StringDecoder } from 'node:string_decoder';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Actor } from '../../core/actor.ts';
import { invalidInput, type OutkeyError } from '../../core/errors.ts';
import type { CommandSpec, SandboxCommands } from './commands.ts';
import type { SandboxFiles } from './files.ts';
import { type Account, removeStandIn, takeAccount } from '../templates/accounts.ts';
import { locate, type Plan } from '../templates/plan.ts';
import type { Progress } from '../templates/template.ts';

const READY_POLL_MS = 500;
/** How long a start command runs before the capture, where nothing says when it is ready. */
const SETTLE_MS = 2000;
const EXIT_NOT_FOUND = 127;
const SHOWN_COMMAND_CHARACTERS = 200;

export type Step = Pick<CommandSpec, 'command' | 'user' | 'cwd' | 'env'>;

export interface Steps {
  setup: readonly Step[];
  /** This command is left running. */
  start?: Step | undefined;
  /** This command is repeated until it succeeds. */
  ready?: Step | undefined;
}

/** The sandbox in which a build runs. */
export interface Builder {
  commands: SandboxCommands;
  files: SandboxFiles;
  actor: Actor;
  id: string;
}

/** The plan's start and ready commands run unless the steps have their own. */
export async function runSteps(
  builder: Builder,
  steps: Steps,
  { start: planned, ready: plannedReady }: Plan,
  progress: Progress,
): Promise<void> {
  const announce = (title: string, { command }: Step): void =>
    progress.step(`${title}: ${command.join(' ').slice(0, SHOWN_COMMAND_CHARACTERS)}`);

  for (const [index, step] of steps.setup.entries()) {
    announce(`Set-up ${index + 1}/${steps.setup.length}`, step);
    const exitCode = await run(builder, step, progress);
    if (exitCode !== 0) throw failed(`Set-up command ${index + 1}`, exitCode);
  }

  const { start = planned, ready = plannedReady } = steps;
  const over = new AbortController();
  const signal = AbortSignal.any([progress.signal, over.signal]);
  const watches: Promise<unknown>[] = [];
  if (start) {
    announce('Start', start);
    const origin = start === planned ? planned.origin : undefined;
    const blame = (error: unknown): Promise<never> => Promise.reject(locate(origin, error));
    const id = await (origin
      ? asItsUser(builder, start, (step) => launch(builder, step)).catch(blame)
      : launch(builder, start));
    // A start command that succeeds may have left a daemon behind, so only a failure ends the wait.
    const watch = follow(builder, id, { ...progress, signal }).then((exitCode) =>
      exitCode === 0 ? new Promise(() => {}) : blame(failed('The start command', exitCode)),
    );
    watches.push(watch);
  }
  const poll = async (step: Step): Promise<void> => {
    for (let tries = 0; ; await sleep(READY_POLL_MS, undefined, { signal })) {
      const exitCode = await run(builder, step, { ...progress, signal }, { isRecorded: tries++ > 0 });
      if (exitCode === 0) return;
      if (exitCode === EXIT_NOT_FOUND) throw failed('The ready command', exitCode);
    }
  };
  const wait = async (): Promise<void> => {
    if (!ready) return start && sleep(SETTLE_MS, undefined, { signal });
    announce('Waiting for', ready);
    return ready === plannedReady ? asItsUser(builder, ready, poll) : poll(ready);
  };
  await Promise.race([...watches, wait()]).finally(() => over.abort());
}

/** Gives `use` the account for `USER` or `USER:GROUP`. A failure ends the build, so nothing is tidied after one. */
export async function asAccount<T>(
  { files, actor, id }: Builder,
  spec: string,
  use: (account: Account) => Promise<T>,
): Promise<T> {
  if (spec === 'root') return use({ name: spec, uid: 0, gid: 0, isStandIn: false, env: {} });
  const account = await files.change(actor, id, '/etc/passwd', (agent) => takeAccount(agent, spec));
  const result = await use(account);
  if (account.isStandIn) await files.change(actor, id, '/etc/passwd', removeStandIn);
  return result;
}

async function launch({ commands, actor, id }: Builder, step: Step): Promise<string> {
  return (await commands.start(actor, id, { ...step, background: true })).id;
}

function asItsUser<T>(
  builder: Builder,
  { command, user, cwd, env }: Step,
  use: (step: Step) => Promise<T>,
): Promise<T> {
  return asAccount(builder, user, (account) =>
    use({ command, cwd, user: account.name, env: { ...account.env, ...env } }),
  );
}

export async function run(
  builder: Builder,
  step: Step,
  progress: Progress,
  { isRecorded = false } = {},
): Promise<number> {
  progress.signal.throwIfAborted();
  const { id } = await builder.commands.start(builder.actor, builder.id, { ...step, unlisted: true }, { isRecorded });
  return follow(builder, id, progress);
}

async function follow(
  { commands, actor, id }: Builder,
  process: string,
  { output, signal }: Progress,
): Promise<number> {
  const decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  for await (const event of commands.output(actor, id, { process, offset: 0, signal })) {
    if (event.type === 'exit') return event.exitCode;
    if (event.type !== 'gap') output(decoders[event.type].write(event.data));
  }
  throw new Error("The command's output ended before it did.");
}

export function failed(subject: string, exitCode: number): OutkeyError {
  const fix =
    exitCode === EXIT_NOT_FOUND
      ? 'Check that the image has the program. Without a shell, write the command as a JSON array.'
      : 'See its output, and `outkey audit query --verdict deny` for what the policy refused.';
  return invalidInput(`${subject} exited with ${exitCode}.`, fix);
}
