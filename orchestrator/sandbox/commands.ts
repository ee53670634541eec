// Commands in a sandbox. None of these takes the sandbox's lock, except to wake it.
import { constants } from 'node:os';
import { posix } from 'node:path';
import type { Actor } from '../../core/actor.ts';
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import type { Agent, Input, LabelledProcess, OutputEvent, ProcessSpec, TerminalSize } from '../runtime/guest/agent.ts';
import { addEnvironment } from '../runtime/guest/environment.ts';
import { SandboxCode } from './code.ts';
import type { CommandExits } from './command-exits.ts';
import type { Needs } from './deps.ts';
import type { GuestSessions } from './guest-session.ts';
import { OutputBuffer } from './output-buffer.ts';
import { isVisible } from './registry.ts';
import { repositoryOf } from './repository-state.ts';
import type { HasRecord } from './sandbox.ts';
import { DeferredCalls, requireRunning, untilRunning, type Waking } from './without-waking.ts';

/** `exec` returns this much of each stream. */
const MAX_CAPTURED_BYTES = 4 * 1024 * 1024;
const INPUT_SLICE_BYTES = 256 * 1024;
/** This is the exit code that timeout(1) gives. */
const EXIT_TIMED_OUT = 124;
/** The daemon kills a command at its timeout and says so. The guest does it this much later, if the daemon has died. */
const TIMEOUT_GRACE_MS = 2000;

export type CommandSpec = Omit<ProcessSpec, 'id' | 'killAfterMs'>;
type ExecSpec = Omit<CommandSpec, 'stdin'> & { stdin?: string; timeoutSeconds: number };
type Deps = Needs<'audit' | 'exits' | 'policies' | 'registry'>;

export interface ExecResult {
  exitCode: number;
  outOfMemory?: true | undefined;
  stdout: string;
  stderr: string;
  truncated: boolean;
}

interface StartOptions {
  /** The guest starts one process for each id, so a caller that repeats an id repeats no command. */
  processId?: string | undefined;
  /** A poll whose first try is in the audit log needs no further entries. */
  isRecorded?: boolean;
  /** The caller kills the command after this long. The guest is told, in case the daemon dies first. */
  timeoutMs?: number | undefined;
}

interface InputOptions {
  process: string;
  close: boolean;
  signal: AbortSignal;
  /** The guest skips a write unless its sequence is above the writer's last, so a caller that gives these may send it again. */
  write?: { writer: string; sequence: number } | undefined;
}

export class SandboxCommands {
  readonly code: SandboxCode;
  readonly #deps: Deps;
  readonly #sessions: GuestSessions;
  readonly #exits: CommandExits;
  readonly #deferred: DeferredCalls;

  constructor(deps: Deps, sessions: GuestSessions) {
    this.#deps = deps;
    this.#sessions = sessions;
    this.#exits = deps.exits;
    this.#deferred = new DeferredCalls(sessions);
    this.code = new SandboxCode(deps, this);
  }

  async start(
    actor: Actor,
    id: string,
    spec: CommandSpec,
    { processId = newId('p'), isRecorded = false, timeoutMs }: StartOptions = {},
  ): Promise<{ id: string; pid: number }> {
    const { audit, policies, registry } = this.#deps;
    const sandbox = registry.use(actor, id);
    const entry = isRecorded ? undefined : await audit.recordCommand(sandbox, actor, spec);
    try {
      return await this.#sessions.repeatable(sandbox, async (agent) => {
        const env = { ...(await policies.environment(sandbox, agent)), ...spec.env };
        const startedAt = performance.now();
        const cwd = folderFor(sandbox, spec.cwd);
        const killAfterMs = timeoutMs && timeoutMs + TIMEOUT_GRACE_MS;
        const { pid } = await agent.start({ ...spec, id: processId, env, cwd, killAfterMs });
        if (entry) this.#exits.watch(sandbox, { process: processId, startedAt, isListed: !spec.unlisted, entry });
        else this.#exits.pollSoon(id);
        return { id: processId, pid };
      });
    } catch (error) {
      // Only the code is kept, since a message may quote the command.
      if (entry) await audit.recordEnd(entry, { error: error instanceof OutkeyError ? error.code : 'internal' });
      throw error;
    }
  }

  /** Adds a layer of variables that every later command finds. A layer whose name sorts later wins. */
  async addEnvironment(actor: Actor, id: string, layer: string, variables: Record<string, string>): Promise<void> {
    await this.#ask(actor, id, (agent) => addEnvironment(agent, layer, variables));
  }

  /** Gives the sandbox's notice once, to the first caller that can show it beside a command's output. */
  takeNotice(actor: Actor, id: string): string | undefined {
    const sandbox = this.#deps.registry.find(id);
    return sandbox && isVisible(actor, sandbox.record) ? sandbox.takePendingNotice() : undefined;
  }

  async list(actor: Actor, id: string, { wake = true }: Waking = {}): Promise<LabelledProcess[]> {
    if (wake) return this.#ask(actor, id, (agent) => agent.processes());
    const sandbox = this.#deps.registry.use(actor, id);
    requireRunning(sandbox);
    return this.#sessions.once(sandbox, (agent) => agent.processes());
  }

  /** Without `wake`, a paused guest gets the signal when it is resumed. */
  async signal(
    actor: Actor,
    id: string,
    process: string,
    signal: NodeJS.Signals,
    { wake = true }: Waking = {},
  ): Promise<void> {
    const send = async (agent: Agent): Promise<void> => {
      await agent.signal(process, constants.signals[signal]);
      this.#exits.pollSoon(id);
    };
    if (wake) await this.#ask(actor, id, send);
    else await this.#deferred.run(this.#deps.registry.use(actor, id), `${signal} ${process}`, send);
  }

  /** Someone may have paused the sandbox on purpose, so the kill then waits for the resume. */
  async kill(actor: Actor, id: string, process: string): Promise<void> {
    if (this.#deps.registry.find(id)) await this.signal(actor, id, process, 'SIGKILL', { wake: false });
  }

  /** A paused guest learns the size when it is resumed. */
  async resize(actor: Actor, id: string, process: string, size: TerminalSize): Promise<void> {
    const sandbox = this.#deps.registry.use(actor, id);
    await this.#deferred.run(sandbox, `resize ${process}`, (agent) => agent.resize(process, size));
  }

  /** Gives a command's output from an offset to its exit. It waits out a pause, and goes on at the same byte. */
  async *output(
    actor: Actor,
    id: string,
    { process, offset, signal, wake = true }: Waking & { process: string; offset: number; signal: AbortSignal },
  ): AsyncGenerator<OutputEvent> {
    const sandbox = this.#deps.registry.use(actor, id);
    if (!wake) await untilRunning(sandbox, signal);
    const session = await this.#sessions.begin(sandbox);
    try {
      for (let next = offset; ;) {
        try {
          for await (const event of session.agent.output(process, next, signal)) {
            if (event.type === 'exit') await this.#exits.exited(id, process, event);
            yield event;
            if (event.type !== 'exit') next = event.offset + (event.type === 'gap' ? event.bytes : event.data.length);
          }
          return;
        } catch (error) {
          await session.waitForResume(error, signal);
        }
      }
    } finally {
      session.end();
    }
  }

  /** Passes `source` to a command's stdin, each byte once, across pauses. It returns early if the command stops reading. */
  async input(
    actor: Actor,
    id: string,
    { process, close, signal, write: numbered }: InputOptions,
    source: AsyncIterable<Buffer> | Iterable<Buffer>,
  ): Promise<void> {
    const chunks = numbered ? [await oneSlice(source)] : source;
    const session = await this.#sessions.begin(this.#deps.registry.use(actor, id));
    const writer = numbered?.writer ?? newId('w');
    let input: Input | undefined;
    let sequence = (numbered?.sequence ?? 1) - 1;

    async function write(data: Buffer): Promise<{ closed: boolean }> {
      for (sequence++; ;) {
        try {
          input ??= session.agent.input(process, writer, signal);
          return await input.write(sequence, data);
        } catch (error) {
          input = undefined;
          await session.waitForResume(error, signal);
        }
      }
    }

    try {
      for await (const chunk of chunks) {
        for (let at = 0; at < chunk.length; at += INPUT_SLICE_BYTES) {
          if ((await write(chunk.subarray(at, at + INPUT_SLICE_BYTES))).closed) return;
        }
      }
      if (close) await write(Buffer.alloc(0));
    } finally {
      input?.close();
      session.end();
    }
  }

  /** Runs a command to its end and returns what it wrote. It is killed at the timeout, or if the caller goes away. */
  async exec(
    actor: Actor,
    id: string,
    { stdin, timeoutSeconds, ...spec }: ExecSpec,
    callerLeft: AbortSignal,
  ): Promise<ExecResult> {
    const timeoutMs = Math.ceil(timeoutSeconds * 1000);
    const { id: process } = await this.start(actor, id, { ...spec, stdin: stdin !== undefined }, { timeoutMs });
    const stop = new AbortController();
    const signal = AbortSignal.any([callerLeft, stop.signal]);
    const timer = setTimeout(() => stop.abort(), timeoutMs);
    const captured = { stdout: new OutputBuffer(MAX_CAPTURED_BYTES), stderr: new OutputBuffer(MAX_CAPTURED_BYTES) };
    let exit: Pick<ExecResult, 'exitCode' | 'outOfMemory'> = { exitCode: EXIT_TIMED_OUT };
    try {
      // Whatever breaks the input also breaks the output, which reports it.
      if (stdin !== undefined)
        this.input(actor, id, { process, close: true, signal }, [Buffer.from(stdin)]).catch(() => {});
      for await (const event of this.output(actor, id, { process, offset: 0, signal })) {
        if (event.type === 'exit') exit = { exitCode: event.exitCode, outOfMemory: event.outOfMemory };
        else if (event.type === 'gap') captured.stdout.truncated = true;
        else captured[event.type].add(event.data);
      }
    } catch (error) {
      if (!signal.aborted) throw error;
      await this.kill(actor, id, process);
    } finally {
      clearTimeout(timer);
      stop.abort();
    }
    const { stdout, stderr } = captured;
    return { ...exit, stdout: stdout.text(), stderr: stderr.text(), truncated: stdout.truncated || stderr.truncated };
  }

  async #ask<T>(actor: Actor, id: string, call: (agent: Agent) => Promise<T>): Promise<T> {
    return this.#sessions.repeatable(this.#deps.registry.use(actor, id), call);
  }
}

/** A numbered write must reach the guest as one frame, however its bytes arrived. */
async function oneSlice(source: AsyncIterable<Buffer> | Iterable<Buffer>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of source) {
    if ((bytes += chunk.length) > INPUT_SLICE_BYTES)
      throw new OutkeyError('too_large', `A numbered write holds at most ${INPUT_SLICE_BYTES} bytes.`, 'Split it.');
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Commands start in the copy of a repository, if there is one. Otherwise the agent starts from the user's home. */
function folderFor(sandbox: HasRecord, cwd: string | undefined): string | undefined {
  const repository = repositoryOf(sandbox);
  return repository ? posix.resolve('/', repository.path, repository.subfolder, cwd ?? '.') : cwd;
}
