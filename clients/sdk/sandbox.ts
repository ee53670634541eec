import { addAbortListener } from 'node:events';
import { codeOf } from '../../core/errors.ts';
import type { OpenPort } from '../../orchestrator/frontends/ports/ports.ts';
import type { RollbackView } from '../../orchestrator/frontends/rest/checkpoints.ts';
import type { CheckpointView, SandboxView, StartResult } from '../../orchestrator/frontends/rest/schemas.ts';
import type { ProcessInfo } from '../../orchestrator/runtime/guest/agent.ts';
import { Access } from './access.ts';
import { type CodeOptions, type Execution, runCode } from './code.ts';
import type { Cancellable, Connection } from './connection.ts';
import { Files } from './files.ts';
import { type Output, Process } from './process.ts';
import { route } from './transport.ts';
import { Repository } from './repository/repository.ts';

/** After this long, a kill that cannot reach the daemon continues in the background. */
const KILL_WAIT_MS = 5000;
const MAX_CAPTURED_BYTES = 4 * 1024 * 1024;

/** Text is run by `sh -c`. */
export type Command = string | readonly string[];

export interface CommandOptions extends Cancellable {
  user?: string | undefined;
  cwd?: string | undefined;
  env?: Record<string, string> | undefined;
}

export interface ExecOptions extends CommandOptions {
  stdin?: string | Uint8Array | undefined;
  onOutput?: ((output: Output) => void) | undefined;
}

export interface BranchOptions extends Cancellable {
  /** There is one name for each branch. */
  names?: readonly string[] | undefined;
  /** Each write of the branches waits for approval, until `promote` frees one of them. */
  holdWrites?: boolean | undefined;
}

export interface PortOptions extends Cancellable {
  protocol?: 'http' | 'tcp' | undefined;
  /** Only the host's owner chooses this. */
  listen?: { host: string; port: number } | undefined;
}

export interface ExecResult {
  exitCode: number;
  /** This is there if the command failed after the guest's kernel had killed a process for want of memory. */
  outOfMemory?: true;
  /** `stdout` and `stderr` hold the first 4 MiB of each stream. */
  stdout: string;
  stderr: string;
  truncated: boolean;
}

/** A handle to a sandbox. Disposing of the handle removes the sandbox. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly files: Files;
  readonly repository: Repository;
  readonly access: Access;
  /** The daemon's latest description of the sandbox. */
  info: SandboxView;
  readonly #connection: Connection;
  readonly #path: string;

  constructor(connection: Connection, info: SandboxView) {
    this.id = info.id;
    this.info = info;
    this.#connection = connection;
    this.#path = route`/v1/sandboxes/${info.id}`;
    this.files = new Files(connection, this.#path);
    this.repository = new Repository(connection, this.#path);
    this.access = new Access(connection, this.#path);
  }

  /** Runs a command to its end, whatever its exit code. Cancelling kills it. */
  async exec(command: Command, { stdin, onOutput, ...options }: ExecOptions = {}): Promise<ExecResult> {
    const { signal } = options;
    signal?.throwIfAborted();
    // An abort does not cancel the start, or the command could be left running with no id to kill it by.
    const starting = this.start(command, {
      ...options,
      stdin: stdin !== undefined,
      signal: undefined,
      background: false,
    });
    const kill = (): Promise<void> => starting.then((started) => started.kill('SIGKILL')).catch(() => {});
    const process = await unlessAborted(starting, signal).catch((error: unknown) => {
      void kill();
      throw error;
    });
    const captured = { stdout: '', stderr: '' };
    const bytes = { stdout: 0, stderr: 0 };
    const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
    const failed = new AbortController();
    try {
      if (stdin !== undefined)
        process.write(stdin, { end: true, signal }).catch((error: unknown) => failed.abort(error));
      for await (const output of process.output({
        signal: signal ? AbortSignal.any([signal, failed.signal]) : failed.signal,
      })) {
        const { stream, data } = output;
        const room = Math.max(0, MAX_CAPTURED_BYTES - bytes[stream]);
        captured[stream] += decoders[stream].decode(data.subarray(0, room), { stream: true });
        bytes[stream] += data.length;
        onOutput?.(output);
      }
    } catch (error) {
      await unlessAborted(kill(), AbortSignal.timeout(KILL_WAIT_MS)).catch(() => {});
      throw error;
    }
    const truncated = process.droppedBytes > 0 || Math.max(bytes.stdout, bytes.stderr) > MAX_CAPTURED_BYTES;
    return {
      exitCode: await process.wait(),
      ...(process.outOfMemory && { outOfMemory: true }),
      stdout: captured.stdout + decoders.stdout.decode(),
      stderr: captured.stderr + decoders.stderr.decode(),
      truncated,
    };
  }

  /**
   * Runs a cell of Python, in a sandbox that has ipykernel, as those of the template `code-interpreter-v1` do. It returns
   * although the cell raises an exception. Cancelling interrupts the cell, and the context keeps its variables.
   */
  runCode(code: string, options: CodeOptions = {}): Promise<Execution> {
    return runCode(this.#connection, this.#path, code, options);
  }

  /** Ends a context of `runCode`, with its variables and any cell that it is running. */
  removeContext(context: string, options?: Cancellable): Promise<void> {
    return this.#connection.send('DELETE', this.#path + route`/code/${context}`, undefined, options);
  }

  /** Starts a command. `stdin` keeps its input open. With `background`, the default, unread output may be dropped. */
  async start(
    command: Command,
    {
      signal,
      ...options
    }: CommandOptions & { stdin?: boolean; background?: boolean; pty?: { rows: number; columns: number } } = {},
  ): Promise<Process> {
    const json = {
      background: true,
      ...options,
      command: typeof command === 'string' ? ['sh', '-c', command] : command,
    };
    return this.process((await this.#connection.post<StartResult>(`${this.#path}/processes`, json, { signal })).id);
  }

  /** Returns a process that was started earlier, in this sandbox or in the one that it was branched from. */
  process(id: string): Process {
    return new Process(this.#connection, this.#path, id);
  }

  async processes(options?: Cancellable): Promise<ProcessInfo[]> {
    return (await this.#connection.get<{ processes: ProcessInfo[] }>(`${this.#path}/processes`, options)).processes;
  }

  /** Forwards a port of the guest to one on the daemon's host. */
  openPort(port: number, { signal, ...how }: PortOptions = {}): Promise<OpenPort> {
    return this.#connection.send('PUT', this.#path + route`/ports/${port}`, how, { signal });
  }

  closePort(port: number, options?: Cancellable): Promise<void> {
    return this.#connection.send('DELETE', this.#path + route`/ports/${port}`, undefined, options);
  }

  /** Sets the lifetime to end this long from now. */
  async extend(lifetimeSeconds: number, options?: Cancellable): Promise<void> {
    this.info = await this.#connection.send('POST', `${this.#path}/extend`, { lifetimeSeconds }, options);
  }

  async pause(options?: Cancellable): Promise<void> {
    this.info = await this.#connection.post(`${this.#path}/pause`, {}, options);
  }

  async resume(options?: Cancellable): Promise<void> {
    this.info = await this.#connection.post(`${this.#path}/resume`, {}, options);
  }

  /** Starts copies of the sandbox, with its current memory, processes and disk. */
  async branch(count = 1, { names, holdWrites, ...options }: BranchOptions = {}): Promise<Sandbox[]> {
    const { sandboxes } = await this.#connection.post<{ sandboxes: SandboxView[] }>(
      `${this.#path}/branch`,
      { count, names, holdWrites },
      options,
    );
    return sandboxes.map((info) => new Sandbox(this.#connection, info));
  }

  /** Ends the hold on this branch's writes, and gives the number of waiting ones that this approves. */
  async promote(options?: Cancellable): Promise<number> {
    const { approved } = await this.#connection.send<{ approved: number }>(
      'POST',
      `${this.#path}/promote`,
      {},
      options,
    );
    this.info = { ...this.info, holdsWrites: false };
    return approved;
  }

  checkpoint(name?: string, options?: Cancellable): Promise<CheckpointView> {
    return this.#connection.post(`${this.#path}/checkpoints`, { name }, options);
  }

  async checkpoints(options?: Cancellable): Promise<CheckpointView[]> {
    return (await this.#connection.get<{ checkpoints: CheckpointView[] }>(`${this.#path}/checkpoints`, options))
      .checkpoints;
  }

  removeCheckpoint(checkpoint: string, options?: Cancellable): Promise<void> {
    return this.#connection.send('DELETE', this.#path + route`/checkpoints/${checkpoint}`, undefined, options);
  }

  /** Restores a checkpoint, given by name or id, and lists the writes since, which it cannot undo. */
  async rollback(checkpoint: string, options?: Cancellable): Promise<Pick<RollbackView, 'writes' | 'hasMoreWrites'>> {
    const path = `${this.#path}/rollback`;
    const { writes, hasMoreWrites, ...info } = await this.#connection.post<RollbackView>(path, { checkpoint }, options);
    this.info = info;
    return { writes, hasMoreWrites };
  }

  async refresh(options?: Cancellable): Promise<SandboxView> {
    return (this.info = await this.#connection.get<SandboxView>(this.#path, options));
  }

  /** Removes the sandbox, and succeeds if it is already gone. Without `force`, work that was not pulled stops it. */
  async remove({ signal, force = false }: Cancellable & { force?: boolean } = {}): Promise<void> {
    await this.#connection
      .persist(() => this.#connection.transport.call('DELETE', `${this.#path}?force=${force}`, { signal }), signal)
      .catch((error: unknown) => {
        if (codeOf(error) !== 'not_found') throw error;
      });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.remove();
  }
}

function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const listener = signal && addAbortListener(signal, () => reject(signal.reason));
    work.then(resolve, reject).finally(() => listener?.[Symbol.dispose]());
  });
}
