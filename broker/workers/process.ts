import { type ChildProcess, fork } from 'node:child_process';
import { chown } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import type { Logger } from 'pino';
import { patience } from '../../core/patience.ts';
import { fileOf } from '../audit/files.ts';
import type { Journal } from '../authority/journal.ts';
import type { Keeper } from '../authority/keeper.ts';
import { Channel, type Handlers } from './channel.ts';
import { UNPRIVILEGED_ID } from './privileges.ts';
import type { ParentCalls, WorkerCalls, WorkerSettings } from './protocol.ts';

const START_DEADLINE_MS = patience(60_000);
const CALL_DEADLINE_MS = patience(10_000);

/** Resolved from the package's root, so that a pool imported as TypeScript also runs the build. */
const ENTRY = new URL(
  import.meta.url.endsWith('.ts') ? '../../dist/broker/workers/main.js' : 'main.js',
  import.meta.url,
);

/** A worker inherits nothing else: the parent's environment may hold the credentials of the KMS. */
const ENVIRONMENT = {
  UV_THREADPOOL_SIZE: '16',
  NODE_EXTRA_CA_CERTS: process.env.NODE_EXTRA_CA_CERTS,
  OUTKEY_TIME_SCALE: process.env.OUTKEY_TIME_SCALE,
};

export type AuthorityHandlers = Omit<Handlers<ParentCalls>, 'loaded'>;

/** The parent's hold on one worker. A worker that misses a deadline is killed, so no call hangs. */
export class WorkerProcess {
  readonly exited: Promise<void>;
  readonly #child: ChildProcess;
  readonly #channel: Channel<WorkerCalls, ParentCalls>;
  readonly #log: Logger;
  #keeper: Keeper | undefined;

  static async start(
    common: Omit<WorkerSettings, 'auditFolder' | 'auditChain'>,
    authority: AuthorityHandlers,
    { journal, log }: { journal: Journal; log: Logger },
  ): Promise<WorkerProcess> {
    const id = await journal.chains.register();
    const settings = { ...common, auditFolder: journal.chains.folder, auditChain: id.chain };
    let onLoaded = (): void => {};
    const loaded = new Promise<void>((resolve) => (onLoaded = resolve));
    const worker = new WorkerProcess({ ...authority, loaded: onLoaded }, log);
    const starting = Promise.race([loaded, worker.exited]).then(() => worker.#channel.call('start', settings));
    try {
      await worker.#within(START_DEADLINE_MS, starting);
    } catch (error) {
      await worker.stop();
      throw error;
    }
    const keeper = journal.keep(id, {
      head: () => worker.call('auditHead', null),
      rotate: (chain) => lending(fileOf(settings.auditFolder, chain), () => worker.call('rotateAudit', chain)),
    });
    worker.#keeper = keeper;
    void worker.exited.then(() => keeper.abandon());
    worker.#log.info('broker worker started');
    return worker;
  }

  private constructor(handlers: Handlers<ParentCalls>, log: Logger) {
    const child = fork(ENTRY, {
      cwd: '/',
      env: { ...ENVIRONMENT, UV_USE_IO_URING: '0' },
      execArgv: [],
      // A session of its own keeps the terminal's signals away.
      detached: true,
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    });
    this.#child = child;
    this.#log = log.child({ worker: child.pid });
    this.#channel = new Channel(child, handlers);
    this.exited = new Promise((resolve) => {
      child.once('exit', () => resolve());
      child.on('error', (error) => {
        this.#log.error({ err: error }, 'broker worker failed');
        if (child.pid === undefined) resolve();
      });
    });
    if (child.stderr) createInterface(child.stderr).on('line', (line) => this.#log.error(line));
  }

  get isConnected(): boolean {
    return this.#child.connected;
  }

  call<Name extends keyof WorkerCalls>(
    method: Name,
    ...args: Parameters<WorkerCalls[Name]>
  ): Promise<ReturnType<WorkerCalls[Name]>> {
    return this.#within(CALL_DEADLINE_MS, this.#channel.call(method, ...args));
  }

  /** A worker takes the end of its channel as the order to finish its records and exit. */
  async stop(): Promise<void> {
    const keeper = this.#keeper;
    this.#keeper = undefined;
    await keeper
      ?.close(() => this.call('finish', null))
      .catch((error: unknown) => this.#log.error({ err: error }, 'audit chain left open'));
    if (this.#child.connected) this.#child.disconnect();
    await this.#within(CALL_DEADLINE_MS, this.exited);
  }

  async #within<Value>(deadlineMs: number, work: Promise<Value>): Promise<Value> {
    const timer = setTimeout(() => {
      this.#log.error({ deadlineMs }, 'broker worker does not answer; killing it');
      this.#child.kill('SIGKILL');
    }, deadlineMs);
    return work.finally(() => clearTimeout(timer));
  }
}

/** A worker that has given up root owns its next file just long enough to open it. */
async function lending<Result>(file: string, open: () => Promise<Result>): Promise<Result> {
  if (process.getuid?.() !== 0) return open();
  await chown(file, UNPRIVILEGED_ID, -1);
  return open().finally(() => chown(file, 0, -1));
}
