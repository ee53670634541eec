// Runs a program that the operator has named in config.yaml, and takes what it prints for a secret.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { userInfo } from 'node:os';
import { promisify } from 'node:util';
import type { SourceCommand } from '../../../core/config.ts';
import { codeOf } from '../../../core/errors.ts';
import { MAX_DOCUMENT_BYTES } from '../secret-input.ts';

interface Account {
  readonly username: string;
  readonly uid: number;
  readonly gid: number;
  readonly homedir: string;
}

/** No error quotes the program's output, which may hold the key, since a guest is shown the error. */
export async function readCommand({ run, user, env }: SourceCommand, signal: AbortSignal): Promise<string> {
  const [program = '', ...words] = run;
  const { username, uid, gid, homedir } = user === undefined ? userInfo() : await accountOf(user);
  const child = spawn(program, words, {
    // Outkey's own variables may hold the KMS's credentials.
    env: { PATH: process.env.PATH, HOME: homedir, USER: username, ...env },
    ...(uid !== process.getuid?.() && { uid, gid }),
    cwd: '/',
    stdio: ['ignore', 'pipe', 'ignore'],
    // A group of its own lets one signal end a script together with what it has started.
    detached: true,
  });
  await once(child, 'spawn').catch((error: unknown) => {
    throw new Error(`its program cannot be started as ${username} (${codeOf(error)})`);
  });
  let printed = Buffer.alloc(0);
  const stop = (): void => {
    child.stdout.destroy();
    if (child.exitCode === null && child.signalCode === null) process.kill(-Number(child.pid), 'SIGKILL');
  };
  if (signal.aborted) stop();
  signal.addEventListener('abort', stop);
  child.stdout.on('data', (chunk: Buffer) => {
    printed = Buffer.concat([printed, chunk]);
    if (printed.length > MAX_DOCUMENT_BYTES) stop();
  });
  await once(child, 'close');
  if (printed.length > MAX_DOCUMENT_BYTES) throw new Error(`it printed more than ${MAX_DOCUMENT_BYTES} bytes`);
  if (child.exitCode !== 0) throw new Error(`it exited with ${child.exitCode ?? child.signalCode}`);
  return new TextDecoder('utf-8', { fatal: true }).decode(printed);
}

async function accountOf(username: string): Promise<Account> {
  const { stdout } = await promisify(execFile)('getent', ['passwd', username]).catch(() => {
    throw new Error(`this host has no user ${username}`);
  });
  const [, , uid, gid, , homedir = '/'] = stdout.split(':');
  return { username, uid: Number(uid), gid: Number(gid), homedir };
}
