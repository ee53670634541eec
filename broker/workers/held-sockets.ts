// Keeps guests' sockets open between two daemons, so that the kernel queues their connections and lookups.
// The holder is sleep(1): it reads nothing, and it ends by itself if no daemon comes.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { z } from 'zod';
import { bind } from '../../core/libc.ts';
import { signalIfAlive } from '../../core/processes.ts';
import { SEARCH_PATH } from '../../core/program.ts';
import type { SandboxSockets } from './protocol.ts';

/** How long connections wait for the next daemon. */
export const HOLD_MS = 30_000;

const NOTE_FILE = 'held-sockets.json';
/** The holder has each machine's listener and DNS socket in the order of `machines`, from this descriptor on. */
const FIRST_FD = 3;
const noteSchema = z.object({ version: z.literal(1), pid: z.int(), until: z.number(), machines: z.array(z.string()) });

/** These have the same numbers on every architecture. */
const PIDFD_OPEN = 434;
const PIDFD_GETFD = 438;
const syscall = bind('int64_t syscall(int64_t number, int64_t a, int64_t b, int64_t c)');

export interface MachineSockets {
  readonly machine: string;
  readonly tcp: number;
  readonly dns: number;
}

/** Starts a holder with copies of the sockets. The caller still closes its own. */
export async function holdSockets(root: string, held: readonly MachineSockets[], holdMs = HOLD_MS): Promise<void> {
  const path = join(root, NOTE_FILE);
  rmSync(path, { force: true });
  const note = openSync(path, 'wx', 0o600);
  const holder = spawn('sleep', [String(holdMs / 1000)], {
    cwd: '/',
    env: { PATH: SEARCH_PATH },
    detached: true,
    stdio: [note, 'ignore', 'ignore', ...held.flatMap(({ tcp, dns }) => [tcp, dns])],
  });
  holder.unref();
  try {
    await once(holder, 'spawn');
    const machines = held.map(({ machine }) => machine);
    writeFileSync(note, JSON.stringify({ version: 1, pid: holder.pid, until: Date.now() + holdMs, machines }));
  } catch (error) {
    // A holder that no note names would keep the next daemon from opening the sockets.
    holder.kill('SIGKILL');
    throw error;
  } finally {
    closeSync(note);
  }
}

/** The sockets that the last daemon left, until their machines are adopted. */
export class InheritedSockets {
  readonly #sockets = new Map<string, SandboxSockets>();
  #expiry: NodeJS.Timeout | undefined;

  /** Takes the holder's sockets and ends it. After a failure, machines get new sockets, as they do after a crash. */
  collect(root: string, log: Logger): void {
    const path = join(root, NOTE_FILE);
    try {
      const note = readNote(path);
      if (note && isHolder(note.pid, path)) this.#takeFrom(note);
      rmSync(path, { force: true });
    } catch (error) {
      const fix = 'Taking them over needs Linux 5.6, and the right to trace processes.';
      log.warn({ err: error }, `connections that waited for this daemon may be lost. ${fix}`);
    }
  }

  /** The caller must close the result. */
  claim(machine: string): SandboxSockets | undefined {
    const sockets = this.#sockets.get(machine);
    this.#sockets.delete(machine);
    return sockets;
  }

  /** Closes those that nobody has claimed, which resets the connections that wait on them. */
  close(): void {
    clearTimeout(this.#expiry);
    for (const fd of [...this.#sockets.values()].flat()) if (fd !== undefined) closeSync(fd);
    this.#sockets.clear();
  }

  #takeFrom({ pid, until, machines }: z.infer<typeof noteSchema>): void {
    this.#expiry = setTimeout(() => this.close(), Math.min(until - Date.now(), HOLD_MS)).unref();
    const opened: number[] = [];
    try {
      const holder = syscall(PIDFD_OPEN, pid, 0, 0);
      opened.push(holder);
      for (const [index, machine] of machines.entries()) {
        const tcp = syscall(PIDFD_GETFD, holder, FIRST_FD + 2 * index, 0);
        opened.push(tcp);
        this.#sockets.set(machine, [tcp, syscall(PIDFD_GETFD, holder, FIRST_FD + 2 * index + 1, 0)]);
        opened.pop();
      }
    } finally {
      for (const fd of opened) closeSync(fd);
      signalIfAlive(pid, 'SIGKILL');
    }
  }
}

/** A note is missing after a crash, and can be cut short by a power failure. No holder is left in either case. */
function readNote(path: string): z.infer<typeof noteSchema> | undefined {
  try {
    return noteSchema.parse(JSON.parse(readFileSync(path, 'utf8')));
  } catch {
    return undefined;
  }
}

/** The holder has this very file open. Neither a reused process id nor a copy of the data directory passes. */
function isHolder(pid: number, note: string): boolean {
  const [open, own] = [`/proc/${pid}/fd/0`, note].map((path) =>
    statSync(path, { bigint: true, throwIfNoEntry: false }),
  );
  return open !== undefined && open.dev === own?.dev && open.ino === own.ino;
}
