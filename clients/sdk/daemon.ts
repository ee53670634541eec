// Finds the local daemon, and starts it when a command needs one.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { invalidConfig, OutkeyError } from '../../core/errors.ts';
import { createHome, locateHome, type Home } from '../../core/home.ts';
import { scaledTimeout } from '../../core/time-scale.ts';
import { DaemonAbsent, Transport } from './transport.ts';

/** This relative path is correct both from this folder and from the CLI's bundle, which includes this file. */
export const CLI_PATH = join(import.meta.dirname, '../cli/main.js');
const START_DEADLINE_MS = scaledTimeout(180_000);
const ANSWER_DEADLINE_MS = scaledTimeout(30_000);
const POLL_MS = 50;
/** The capacity of a `sockaddr_un`. Node silently truncates longer paths. */
const MAX_SOCKET_PATH_BYTES = 107;

/** What `outkey serve` tells the command that started it. */
export type StartReport = { ready: true } | Pick<OutkeyError, 'code' | 'message' | 'fix'>;

export function requireShortHome(home: Home): void {
  if (Buffer.byteLength(home.apiSocket) <= MAX_SOCKET_PATH_BYTES) return;
  throw invalidConfig(
    `The path ${home.apiSocket} is longer than a socket's ${MAX_SOCKET_PATH_BYTES} bytes.`,
    'Set OUTKEY_HOME to a shorter path.',
  );
}

/** Returns a transport to the daemon, or undefined if none is running. */
export async function findDaemon(home: Home): Promise<Transport | undefined> {
  const transport = new Transport(home.apiSocket);
  const signal = AbortSignal.timeout(ANSWER_DEADLINE_MS);
  try {
    await transport.call('GET', '/healthz', { signal });
    return transport;
  } catch (error) {
    if (error instanceof DaemonAbsent) return undefined;
    if (!signal.aborted) throw error;
    const fix = `Kill the process that \`fuser ${home.apiSocket}\` names, which loses nothing, and try again.`;
    throw new OutkeyError('unavailable', 'The daemon does not answer.', fix);
  }
}

export async function ensureDaemon(home = locateHome()): Promise<Transport> {
  requireShortHome(home);
  for (const deadline = Date.now() + START_DEADLINE_MS; ; await sleep(POLL_MS)) {
    const running = await findDaemon(home);
    if (running) return running;
    const report = await launch(home);
    if ('ready' in report) return new Transport(home.apiSocket);
    // A conflict means that another daemon has locked the data directory, and is either starting or stopping.
    if (report.code !== 'conflict' || Date.now() > deadline)
      throw new OutkeyError(report.code, report.message, report.fix);
  }
}

/** Waits for a daemon that something else starts. `fix` says where to look if none comes. */
export async function waitForDaemon(home: Home, fix: string): Promise<Transport> {
  for (const deadline = Date.now() + START_DEADLINE_MS; Date.now() < deadline; await sleep(POLL_MS)) {
    const running = await findDaemon(home);
    if (running) return running;
  }
  throw new OutkeyError('unavailable', 'The daemon has not started.', fix);
}

async function launch(home: Home): Promise<StartReport> {
  createHome(home);
  const log = openSync(home.daemonLog, 'a', 0o600);
  const child = spawn(process.execPath, [CLI_PATH, 'serve'], {
    cwd: '/',
    detached: true,
    // The caller may also be a client of a remote daemon, whose variables the new daemon must not inherit.
    env: {
      ...process.env,
      OUTKEY_URL: undefined,
      OUTKEY_TOKEN: undefined,
      OUTKEY_TENANT: undefined,
      OUTKEY_HOME: home.root,
      OUTKEY_CACHE: home.cache,
    },
    stdio: ['ignore', log, log, 'ipc'],
  });
  closeSync(log);
  child.unref();
  const died: StartReport = {
    code: 'internal',
    message: 'The daemon ended as it started.',
    fix: `See ${home.daemonLog}.`,
  };
  const [report] = await Promise.race([once(child, 'message'), once(child, 'disconnect')]);
  if (child.connected) child.disconnect();
  return (report as StartReport | undefined) ?? died;
}
