// A fake guest's processes. Each is plain data, so that it can be saved with the memory and go on after a restore.
import { spawnSync } from 'node:child_process';
import { EventEmitter } from 'node:events';
import { constants } from 'node:os';
import { posix } from 'node:path';
import type { ProcessSpec } from '../../../orchestrator/runtime/guest/agent.ts';
import { COMMIT, DIFF } from '../../../orchestrator/runtime/guest/git-scripts.ts';
import { answerCodeRequest } from './cells.ts';
import { type Connection, Failure } from './connection.ts';
import { type Account, type Files, findAccount } from './files.ts';

const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
const ENVIRONMENT_FOLDER = '/etc/outkey/env';
const EXIT_NOT_FOUND = 127;
/** A signal that is not one of these ends a process. */
const HARMLESS_SIGNALS = ['SIGCHLD', 'SIGCONT', 'SIGSTOP', 'SIGTSTP', 'SIGURG', 'SIGWINCH'].map(
  (name) => constants.signals[name],
);

/** Says how the program that finishes a built-in template ends. */
export const preparation = { exitCode: 0 };

export interface Process {
  spec: ProcessSpec;
  pid: number;
  chunks: { kind: '1' | '2'; data: Buffer }[];
  exitCode: number | null;
  /** The last frame of input that each writer has had applied. */
  applied: Record<string, number>;
  /** Set for `cat` and `tee`, which copy their stdin to stdout and to these files. */
  copiesTo?: string[];
  /** How long `sleep` has left, as of the last freeze. */
  sleepMs?: number;
  /** Set for a request to a code context, and holds its stdin so far. */
  request?: Buffer[];
}

export class Processes {
  readonly #table: Process[];
  readonly #files: Files;
  readonly #events = new EventEmitter().setMaxListeners(0);
  readonly #sleeps = new Map<Process, { timer: NodeJS.Timeout; endsAt: number }>();

  constructor(saved: Process[], files: Files) {
    this.#table = saved;
    this.#files = files;
  }

  save(): Process[] {
    for (const [process, { endsAt }] of this.#sleeps) process.sleepMs = endsAt - Date.now();
    return this.#table;
  }

  freeze(): void {
    this.save();
    for (const { timer } of this.#sleeps.values()) clearTimeout(timer);
    this.#sleeps.clear();
  }

  thaw(): void {
    for (const process of this.#table) {
      if (process.sleepMs === undefined || process.exitCode !== null || this.#sleeps.has(process)) continue;
      const timer = setTimeout(() => this.#exit(process, 0), Math.min(Math.max(process.sleepMs, 0), 2 ** 31 - 1));
      this.#sleeps.set(process, { timer: timer.unref(), endsAt: Date.now() + process.sleepMs });
    }
  }

  find(id: string): Process {
    const process = this.#table.find(({ spec }) => spec.id === id);
    if (!process) throw new Failure('not_found', `there is no process "${id}"`);
    return process;
  }

  list(): object[] {
    return this.#table
      .filter(({ spec }) => !spec.unlisted)
      .map(({ spec, pid, chunks, exitCode }) => ({
        id: spec.id,
        pid,
        command: spec.command.join(' ').slice(0, 512),
        pty: Boolean(spec.pty),
        outputBytes: chunks.reduce((sum, { data }) => sum + data.length, 0),
        exitCode,
        label: exitCode === null ? (spec.label ?? '') : undefined,
      }));
  }

  /** An id is started once, however often the host asks. */
  start(spec: ProcessSpec): Process {
    const known = this.#table.find((each) => each.spec.id === spec.id);
    if (known) return known;
    const account = findAccount(spec.user);
    const cwd = posix.resolve(account.home, spec.cwd ?? '');
    if (this.#files.typeOf(cwd) !== 'directory')
      throw new Failure('invalid_input', `there is no folder "${cwd}" to run in`);
    const process: Process = { spec, pid: 100 + this.#table.length, chunks: [], exitCode: null, applied: {} };
    this.#table.push(process);
    this.#attempt(process, () => this.#run(process, spec.command, account, cwd));
    if (process.copiesTo && !spec.stdin && !spec.pty) this.#exit(process, 0);
    return process;
  }

  signal(id: string, signal: number): void {
    const process = this.find(id);
    if (signal !== 0 && !HARMLESS_SIGNALS.includes(signal)) this.#exit(process, 128 + signal);
  }

  /** Says whether the process has stopped reading. No data means the end of input. */
  feed(process: Process, writer: string, sequence: number, data: Buffer): boolean {
    if (sequence <= (process.applied[writer] ?? 0)) return false;
    process.applied[writer] = sequence;
    if (data.length === 0) {
      if (process.copiesTo) this.#exit(process, 0);
      if (process.request) this.#answerCode(process, Buffer.concat(process.request));
      return false;
    }
    if (process.exitCode !== null || !(process.spec.stdin || process.spec.pty)) return true;
    process.request?.push(data);
    if (process.copiesTo) this.#print(process, data);
    this.#attempt(process, () => {
      for (const path of process.copiesTo ?? [])
        this.#files.write(findAccount(process.spec.user), path, Buffer.concat([this.#files.read(path), data]));
    });
    return false;
  }

  /** Sends output from an offset on, then the exit code. None is ever dropped. */
  async follow(connection: Connection, id: string, offset: number): Promise<void> {
    const process = this.find(id);
    connection.socket.once('close', () => this.#events.emit('change'));
    for (let index = 0, at = 0; !connection.socket.destroyed;) {
      const chunk = process.chunks[index];
      if (chunk) {
        if (at + chunk.data.length > offset)
          await connection.send(chunk.kind, chunk.data.subarray(Math.max(offset - at, 0)));
        at += chunk.data.length;
        index++;
      } else if (process.exitCode !== null) return connection.reply({ exitCode: process.exitCode });
      else await new Promise((resolve) => this.#events.once('change', resolve));
    }
  }

  #run(process: Process, [program, ...args]: readonly string[], account: Account, cwd: string): void {
    const paths = args.map((path) => posix.resolve(cwd, path));
    const finish = (output: string | Buffer, exitCode = 0) => {
      this.#print(process, Buffer.from(output));
      this.#exit(process, exitCode);
    };
    switch (posix.basename(program)) {
      case 'true':
        return finish('');
      case 'prepare':
        return finish('', preparation.exitCode);
      case 'false':
        return finish('', 1);
      case 'exit':
        return finish('', Number(args[0] ?? 0));
      case 'echo':
        return finish(`${args.join(' ')}\n`);
      case 'pwd':
        return finish(`${cwd}\n`);
      case 'whoami':
        return finish(`${account.name}\n`);
      case 'env':
      case 'printenv': {
        const env = this.#environment(account, process.spec);
        const all = Object.entries(env).map(([name, value]) => `${name}=${value}`);
        const lines = args.length > 0 ? args.flatMap((name) => env[name] ?? []) : all;
        return finish(lines.map((line) => `${line}\n`).join(''), lines.length < args.length ? 1 : 0);
      }
      case 'cat':
        if (paths.length > 0) return finish(Buffer.concat(paths.map((path) => this.#files.read(path))));
        process.copiesTo = [];
        return;
      case 'tee':
        for (const path of paths) this.#files.write(account, path, Buffer.alloc(0));
        process.copiesTo = paths;
        return;
      case 'sleep':
        process.sleepMs = args[0] === 'infinity' ? Infinity : Number(args[0]) * 1000;
        return this.thaw();
      case 'python3':
        if (args[2] !== 'outkey-code') break;
        process.request = [];
        return;
      case 'sh':
      case 'bash':
        // These two run for real, in the test's own checkout that the sandbox's record names.
        if ([COMMIT, DIFF].includes(args[1])) {
          const { stdout, status } = spawnSync('sh', args, { env: { PATH: DEFAULT_PATH }, maxBuffer: Infinity });
          return finish(stdout, status);
        }
        // Another script may be one of the commands above, in plain words.
        if (args.length > 1) return this.#run(process, args.at(-1)!.trim().split(/\s+/), account, cwd);
        if (!process.spec.pty) break;
        // A shell in a terminal prompts, and echoes what is typed.
        process.copiesTo = [];
        return this.#print(process, Buffer.from('$ '));
    }
    this.#print(process, Buffer.from(`${program}: command not found\n`), '2');
    this.#exit(process, EXIT_NOT_FOUND);
  }

  #answerCode(process: Process, input: Buffer): void {
    const { output, isOver } = answerCodeRequest(process.spec.command[2], input);
    delete process.request;
    this.#print(process, Buffer.from(output));
    if (isOver) this.#exit(process, 0);
  }

  /** A failed file call ends the process as it would end a real program. */
  #attempt(process: Process, step: () => void): void {
    try {
      step();
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      this.#print(process, Buffer.from(`${process.spec.command[0]}: ${error.message}\n`), '2');
      this.#exit(process, 1);
    }
  }

  #environment({ name, home }: Account, spec: ProcessSpec): Record<string, string> {
    const layers = this.#files.under(ENVIRONMENT_FOLDER).map((path) => JSON.parse(this.#files.read(path).toString()));
    return Object.assign(
      { PATH: DEFAULT_PATH, HOME: home, USER: name, LOGNAME: name, SHELL: '/bin/bash' },
      ...layers,
      spec.env,
    );
  }

  #print(process: Process, data: Buffer, kind: '1' | '2' = '1'): void {
    const CHUNK_BYTES = 64 * 1024;
    for (let at = 0; at < data.length; at += CHUNK_BYTES)
      process.chunks.push({ kind: process.spec.pty ? '1' : kind, data: data.subarray(at, at + CHUNK_BYTES) });
    this.#events.emit('change');
  }

  #exit(process: Process, exitCode: number): void {
    process.exitCode ??= exitCode;
    clearTimeout(this.#sleeps.get(process)?.timer);
    this.#sleeps.delete(process);
    this.#events.emit('change');
  }
}
