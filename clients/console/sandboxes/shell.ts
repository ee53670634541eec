// Joins a terminal to a new shell in a sandbox.
import type { Terminal } from '@xterm/xterm';
import type { OutputLine, StartResult } from '../../../orchestrator/frontends/rest/schemas.ts';
import { call, lines, route } from '../lib/api.ts';

/** A terminal answers some of a guest's output by itself, so input can pile up with nobody typing. */
const MAX_WAITING_BYTES = 1024 * 1024;

interface Attachment {
  sandbox: string;
  tenant: string;
  /** Any call would wake a paused sandbox, and a resize or a hang-up is no reason to. */
  isRunning(): boolean;
  signal: AbortSignal;
}

/** Resolves with the shell's exit code. An abort hangs it up. */
export async function runShell(
  terminal: Terminal,
  { sandbox, tenant, isRunning, signal }: Attachment,
): Promise<number> {
  const size = (): object => ({ rows: terminal.rows, columns: terminal.cols });
  const json = { command: ['bash', '--login'], env: { TERM: 'xterm-256color' }, stdin: true, pty: size() };
  const { id } = await call<StartResult>('POST', route`/v1/sandboxes/${sandbox}/processes`, { json, tenant });
  const path = route`/v1/sandboxes/${sandbox}/processes/${id}`;
  // Errors are ignored here because the same failure breaks the output stream, which reports it.
  const post = (action: string, body: object): void => {
    if (isRunning()) call('POST', `${path}/${action}`, { json: body, tenant, keepalive: true }).catch(() => {});
  };
  const hangUp = (): void => post('signal', { signal: 'SIGHUP' });

  const type = inOrder((bytes) => call('POST', `${path}/input?close=false`, { bytes, tenant, signal }));
  const listeners = [
    terminal.onData((text) => type(new TextEncoder().encode(text))),
    terminal.onBinary((text) => type(bytesOf(text))),
    terminal.onResize(() => post('resize', size())),
  ];
  if (signal.aborted) hangUp();
  signal.addEventListener('abort', hangUp);
  try {
    for await (const line of lines<OutputLine>(`${path}/output`, { tenant, signal })) {
      if (line.type === 'exit') return line.exitCode;
      // Waiting for the screen keeps a guest that floods it from filling the tab's memory.
      if (line.type !== 'gap') await new Promise<void>((done) => terminal.write(bytesOf(atob(line.data)), done));
    }
    throw new Error('The output stream closed before the shell exited.');
  } finally {
    signal.removeEventListener('abort', hangUp);
    for (const listener of listeners) listener.dispose();
  }
}

/** Sends one request at a time. What is typed meanwhile goes together in the next. */
function inOrder(send: (bytes: Uint8Array<ArrayBuffer>) => Promise<void>): (bytes: Uint8Array) => void {
  const waiting: number[] = [];
  let isSending = false;
  return async (bytes) => {
    if (waiting.length > MAX_WAITING_BYTES) return;
    for (const byte of bytes) waiting.push(byte);
    if (isSending) return;
    isSending = true;
    while (waiting.length > 0) await send(Uint8Array.from(waiting.splice(0))).catch(() => {});
    isSending = false;
  };
}

function bytesOf(latin1: string): Uint8Array {
  return Uint8Array.from(latin1, (character) => character.charCodeAt(0));
}
