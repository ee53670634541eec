// Joins a terminal to a process in a sandbox. Only starting a shell and typing resume a paused sandbox.
import type { Terminal } from '@xterm/xterm';
import { Queue } from '../../../core/queue.ts';
import type { OutputLine, StartResult } from '../../../orchestrator/frontends/rest/schemas.ts';
import { call, Failure, lines, postOnce, route, toFailure, untilAnswered } from '../lib/api.ts';
import { rest } from '../lib/waiting.ts';
import type { SandboxRef } from '../sandboxes/calls.ts';
import { keyboardFor, type OnHalt } from './keyboard.ts';

/** A browser opens six connections to one origin, for all of its tabs, and each terminal holds one. */
const MAX_LIVE = 4;
const REATTACH_MS = 1000;
/** A program may ask to hear when the terminal gains or loses focus. That is not typing, so it must resume nothing. */
const FOCUS_REPORTS = ['\u001b[I', '\u001b[O'];

interface Attachment {
  terminal: Terminal;
  sandbox: SandboxRef;
  signal: AbortSignal;
}

/** Refuses a terminal that would leave the pages no connection. */
export async function withConnection(run: () => Promise<number>): Promise<number> {
  for (let slot = 0; slot < MAX_LIVE; slot++) {
    const exitCode = await navigator.locks.request(`terminal ${slot}`, { ifAvailable: true }, (lock) => lock && run());
    if (exitCode !== null) return exitCode;
  }
  const message = `This browser has ${MAX_LIVE} terminals running, which is the limit.`;
  throw new Failure({ error: 'over_quota', message, fix: 'Close one, or use `outkey shell`.' });
}

/** Resolves with the shell's exit code. An abort hangs it up. */
export async function runShell(to: Attachment, onHalt: OnHalt): Promise<number> {
  const { terminal, signal } = to;
  const { id: sandbox, tenant } = to.sandbox;
  const size = (): object => ({ rows: terminal.rows, columns: terminal.cols });
  const json = { command: ['bash', '--login'], env: { TERM: 'xterm-256color' }, stdin: true, pty: size() };
  const { id } = await postOnce<StartResult>(route`/v1/sandboxes/${sandbox}/processes`, { json, tenant });
  const path = route`/v1/sandboxes/${sandbox}/processes/${id}`;
  // Errors are ignored here because the same failure breaks the output stream, which reports it.
  const post = (action: string, body: object): Promise<void> =>
    untilAnswered(() => call('POST', `${path}/${action}`, { json: body, tenant, keepalive: true })).catch(() => {});
  const hangUp = (): void => void post('signal?wake=false', { signal: 'SIGHUP' });
  // Sizes go one at a time, since an earlier one that arrived last would stay.
  const resizes = new Queue();
  const resize = (): void => void resizes.run(() => post('resize', size()));

  const type = keyboardFor(
    (bytes, sequence) =>
      call('POST', `${path}/input?close=false&writer=console&sequence=${sequence}`, { bytes, tenant, signal }),
    onHalt,
  );
  if (signal.aborted) hangUp();
  signal.addEventListener('abort', hangUp);
  signal.throwIfAborted();
  const listeners = [
    terminal.onData((text) => FOCUS_REPORTS.includes(text) || type(new TextEncoder().encode(text))),
    terminal.onBinary((text) => type(bytesOf(text))),
    terminal.onResize(resize),
  ];
  try {
    return await watchProcess(to, id, resize);
  } finally {
    signal.removeEventListener('abort', hangUp);
    for (const listener of listeners) listener.dispose();
  }
}

/** Shows a process's output until it exits. After a broken connection, it goes on at the same byte. */
export async function watchProcess(to: Attachment, process: string, onAttach = (): void => {}): Promise<number> {
  const { terminal, sandbox, signal } = to;
  const path = route`/v1/sandboxes/${sandbox.id}/processes/${process}/output?wake=false`;
  for (let offset = 0; ; await rest(REATTACH_MS, signal)) {
    signal.throwIfAborted();
    onAttach();
    try {
      for await (const line of lines<OutputLine>(`${path}&offset=${offset}`, { tenant: sandbox.tenant, signal })) {
        if (line.type === 'exit') return line.exitCode;
        const data = line.type === 'gap' ? `\r\n[${line.bytes} bytes were dropped]\r\n` : bytesOf(atob(line.data));
        offset = line.offset + (line.type === 'gap' ? line.bytes : data.length);
        await draw(terminal, data, signal);
      }
    } catch (error) {
      if (toFailure(error).code !== 'unavailable') throw error;
    }
  }
}

/** Waiting for the screen keeps a guest that floods it from filling the tab's memory. A closed screen never answers. */
function draw(terminal: Terminal, data: string | Uint8Array, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  return new Promise((resolve) => {
    const done = (): void => (signal.removeEventListener('abort', done), resolve());
    signal.addEventListener('abort', done);
    terminal.write(data, done);
  });
}

function bytesOf(latin1: string): Uint8Array {
  return Uint8Array.from(latin1, (character) => character.charCodeAt(0));
}
