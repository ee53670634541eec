// Runs git on this machine as a folder's owner, so that root never reads a repository that another user can write.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { buffer } from 'node:stream/consumers';
import { codeOf, OutkeyError } from '../../../core/errors.ts';
import { runProgram, SEARCH_PATH } from '../../../core/program.ts';

const TIMEOUT_MS = 1_800_000;
const KEPT_STDERR_CHARACTERS = 500;

/** Reading the index can start an fsmonitor. */
export const RUN_NOTHING = ['--no-pager', '--no-optional-locks', '-c', 'core.fsmonitor='];
/** Writing the index or a ref can start a hook. */
const NO_HOOKS = ['-c', 'core.hooksPath=/dev/null'];
/** A missing object can start a fetch. */
export const NO_FETCH = { GIT_NO_LAZY_FETCH: '1', GIT_ALLOW_PROTOCOL: 'none' };

export interface Owner {
  uid?: number;
  gid?: number;
  variables: NodeJS.ProcessEnv;
}

type Input = string | Iterable<Buffer> | AsyncIterable<Buffer>;

/** `complaint` is what the program said, for a caller that can name the cause better. */
export class GitFailed extends OutkeyError {
  readonly complaint: string;
  readonly exitCode: number | null;

  constructor(command: string, complaint: string, exitCode: number | null) {
    super('host_failure', `${command} failed: ${complaint}.`, 'Repair the repository, or free some disk space.');
    this.complaint = complaint;
    this.exitCode = exitCode;
  }
}

/** Text in and out is Latin-1, which keeps every byte of a file's name. `nameOf` decodes one for a person. */
export class Git {
  readonly #owner: Owner;
  readonly #cwd: string;
  readonly #env: NodeJS.ProcessEnv;

  static async in(folder: string): Promise<Git> {
    return new Git(await ownerOf(folder), folder, {});
  }

  private constructor(owner: Owner, cwd: string, env: NodeJS.ProcessEnv) {
    this.#owner = owner;
    this.#cwd = cwd;
    this.#env = env;
  }

  with({ cwd = this.#cwd, env }: { cwd?: string; env?: NodeJS.ProcessEnv }): Git {
    return new Git(this.#owner, cwd, { ...this.#env, ...env });
  }

  stream(args: readonly string[], input?: Input): AsyncGenerator<Buffer> {
    return this.program('git', [...RUN_NOTHING, ...NO_HOOKS, ...args], input);
  }

  /** Gives git's output without its last line feed. */
  async text(args: readonly string[], input?: Input): Promise<string> {
    return (await buffer(this.stream(args, input))).toString('latin1').replace(/\n$/, '');
  }

  async lines(args: readonly string[], input?: Input): Promise<string[]> {
    const text = await this.text(args, input);
    return text === '' ? [] : text.split('\n');
  }

  /** Splits git's output at NULs. */
  async list(args: readonly string[], input?: Input): Promise<string[]> {
    return (await this.text(args, input)).split('\0').slice(0, -1);
  }

  /** This is for a question that git answers with a failure, such as whether an object exists. */
  async textOrNothing(args: readonly string[]): Promise<string | undefined> {
    return this.text(args).catch((error: unknown) => (error instanceof GitFailed ? undefined : Promise.reject(error)));
  }

  /** Gives the folder from which git would run hooks, if the configuration names one. */
  async hooksPath(): Promise<string | undefined> {
    const asking = this.program('git', [...RUN_NOTHING, 'config', '--type=path', '--default=', 'core.hooksPath']);
    return (await buffer(asking)).toString().trimEnd() || undefined;
  }

  /** The owner makes and removes the folder too, since root would follow whatever links the owner put there. */
  async withTemporaryFolder<Result>(use: (folder: string) => Promise<Result>): Promise<Result> {
    const folder = (await buffer(this.program('mktemp', ['-d']))).toString().trimEnd();
    try {
      return await use(folder);
    } finally {
      await buffer(this.program('rm', ['-rf', folder]));
    }
  }

  /** Streams a program's output, and throws at its end if it failed. Leaving early ends the program. */
  async *program(name: string, args: readonly string[], input: Input = ''): AsyncGenerator<Buffer> {
    const { variables, ...ids } = this.#owner;
    const env = {
      PATH: SEARCH_PATH,
      LC_ALL: 'C',
      GIT_NO_REPLACE_OBJECTS: '1',
      ...NO_FETCH,
      ...variables,
      ...this.#env,
    };
    const child = spawn(name, args, { ...ids, env, cwd: this.#cwd, timeout: TIMEOUT_MS });
    const closed = once(child, 'close').catch((cause: Error) => cause);
    let complaint = '';
    child.stderr
      .setEncoding('utf8')
      .on('data', (text) => (complaint = (complaint + text).slice(-KEPT_STDERR_CHARACTERS)));
    let inputFailure: unknown;
    pipeline(typeof input === 'string' ? [Buffer.from(input, 'latin1')] : input, child.stdin).catch(
      (error: unknown) => {
        // A program that stops reading has its own reason to give.
        if (error instanceof OutkeyError) inputFailure = error;
      },
    );
    try {
      yield* child.stdout;
      const outcome = await closed;
      if (outcome instanceof Error) throw cannotStart(name, outcome);
      if (inputFailure) throw inputFailure;
      const said = complaint.trim().replace(/\s*\n/g, ' ').replace(/\.$/, '');
      if (outcome[0] !== 0) throw new GitFailed(name, said || `it ended with ${outcome[1] ?? outcome[0]}`, outcome[0]);
    } finally {
      child.kill('SIGKILL');
    }
  }
}

export function nameOf(bytes: string): string {
  return Buffer.from(bytes, 'latin1').toString();
}

/** Under sudo, the owner's own settings say what is ignored. Without a folder, the owner is this process's user. */
export async function ownerOf(folder: string | undefined): Promise<Owner> {
  const { HOME, XDG_CONFIG_HOME, GIT_CONFIG_GLOBAL, TMPDIR } = process.env;
  const paths = folder !== undefined && process.getuid?.() === 0 ? [folder, join(folder, '.git')] : [];
  const owner = paths.map((path) => statSync(path, { throwIfNoEntry: false })).find((info) => info && info.uid !== 0);
  if (!owner) return { variables: { HOME, XDG_CONFIG_HOME, GIT_CONFIG_GLOBAL, TMPDIR } };
  const account = (await runProgram('getent', ['passwd', String(owner.uid)]).catch(() => '')).toString().split(':');
  const gid = Number(account[3] ?? (owner.gid || owner.uid));
  return { uid: owner.uid, gid, variables: { HOME: account[5] } };
}

function cannotStart(name: string, cause: Error): OutkeyError {
  const fix = codeOf(cause) === 'ENOENT' ? `Install ${name}.` : "Check that the folder's owner may enter it.";
  return new OutkeyError('host_failure', `Cannot run ${name}: ${cause.message}.`, fix, { cause });
}
