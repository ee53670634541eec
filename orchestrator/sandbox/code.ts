// Cells of Python in a sandbox. Each request is a command, so it has a command's variables and survives a pause.
// A context's state is all in the guest, and so goes wherever the guest's memory does.
import { addAbortListener } from 'node:events';
import type { Actor } from '../../core/actor.ts';
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import { scaledTimeout } from '../../core/time-scale.ts';
import type { LabelledProcess, OutputEvent, ProcessSpec } from '../runtime/guest/agent.ts';
import type { CellOutput, ContextInfo, ContextRequest, Progress, Reply } from '../runtime/guest/cells.ts';
import { commandFor, malformed, MAX_CONTEXTS, readReplies } from '../runtime/guest/cells.ts';
import type { Needs } from './deps.ts';

export const DEFAULT_CONTEXT = 'default';
const LABEL_PREFIX = 'outkey-code ';
const MAX_OPEN_REQUESTS = 64;
/** This is generous, for a kernel that starts in a busy emulated guest. */
const START_DEADLINE_MS = scaledTimeout(600_000);

export type CellEnd = { type: 'end'; executionCount: number };
export type CellEvent = Progress | CellOutput | CellEnd;

/** Each account in the guest has contexts of its own. */
export interface Context extends Pick<ContextRequest, 'context' | 'creates' | 'cwd' | 'hasE2bFormats'> {
  user: string;
}

export interface Cell extends Context {
  code: string;
  /** These variables last for this cell. */
  env: Readonly<Record<string, string>>;
  /** This counts from when the kernel takes the cell up. */
  timeoutSeconds?: number | undefined;
}

interface Commands {
  start(actor: Actor, id: string, spec: Omit<ProcessSpec, 'id'>, options: { processId: string }): Promise<unknown>;
  list(actor: Actor, id: string): Promise<LabelledProcess[]>;
  kill(actor: Actor, id: string, process: string): Promise<void>;
  input(actor: Actor, id: string, to: Stream & { close: boolean }, source: Buffer[]): Promise<void>;
  output(actor: Actor, id: string, from: Stream & { offset: number }): AsyncIterable<OutputEvent>;
}
type Stream = { process: string; signal: AbortSignal };
type Request = ContextRequest & { user: string };
type Deps = Needs<'audit' | 'registry'>;

export function isCodeRequest({ label }: LabelledProcess): boolean {
  return label?.startsWith(LABEL_PREFIX) ?? false;
}

export class SandboxCode {
  readonly #deps: Deps;
  readonly #commands: Commands;
  /** This has the commands whose output a caller is reading, by sandbox. */
  readonly #open = new Map<string, Set<string>>();

  constructor(deps: Deps, commands: Commands) {
    this.#deps = deps;
    this.#commands = commands;
  }

  /** Runs a cell after the earlier ones of its context. It is interrupted at its timeout, or if the caller goes away. */
  async *run(
    actor: Actor,
    id: string,
    { timeoutSeconds, ...cell }: Cell,
    callerLeft: AbortSignal,
  ): AsyncGenerator<CellEvent, void> {
    await this.#record(actor, id, 'code.run', cell);
    const late = new AbortController();
    const allow = (graceMs: number): NodeJS.Timeout | undefined =>
      timeoutSeconds === undefined ? undefined : setTimeout(() => late.abort(), 1000 * timeoutSeconds + graceMs);
    let timer = allow(START_DEADLINE_MS);
    let executionCount: number | undefined;
    try {
      const signal = AbortSignal.any([callerLeft, late.signal]);
      for await (const reply of this.#request(actor, id, { ...cell, op: 'run' }, signal)) {
        if (reply.type === 'context') throw malformed('a context in place of output');
        if (reply.type === 'start') {
          if (executionCount !== undefined) throw malformed('a second start of the cell');
          executionCount = reply.executionCount;
          clearTimeout(timer);
          timer = allow(0);
        }
        yield reply;
      }
    } catch (error) {
      if (!late.signal.aborted || callerLeft.aborted) throw error;
      if (executionCount === undefined) throw unanswered();
      const value = `The cell was interrupted after ${timeoutSeconds} s. Give it a longer timeout.`;
      yield { type: 'error', name: 'TimeoutError', value, traceback: '' };
    } finally {
      clearTimeout(timer);
    }
    if (executionCount === undefined) throw malformed('the end of a cell that had not started');
    yield { type: 'end', executionCount };
  }

  /** `open` starts the context's kernel. `restart` and `close` end its variables, and the cell that it is running. */
  async change(
    actor: Actor,
    id: string,
    op: 'open' | 'restart' | 'close',
    context: Context,
    callerLeft: AbortSignal,
  ): Promise<void> {
    await this.#record(actor, id, `code.${op}`, context);
    await this.#ask(actor, id, { ...context, op }, callerLeft);
  }

  list(actor: Actor, id: string, user: string, callerLeft: AbortSignal): Promise<ContextInfo[]> {
    return this.#ask(actor, id, { op: 'list', user, context: '', creates: false }, callerLeft);
  }

  /** The code is not recorded, since it may hold anything. */
  async #record(actor: Actor, id: string, action: string, { context, user }: Context): Promise<void> {
    await this.#deps.audit.record(this.#deps.registry.use(actor, id), actor, action, { context, user });
  }

  async #ask(actor: Actor, id: string, request: Request, callerLeft: AbortSignal): Promise<ContextInfo[]> {
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(), START_DEADLINE_MS);
    const contexts: ContextInfo[] = [];
    try {
      for await (const reply of this.#request(actor, id, request, AbortSignal.any([callerLeft, late.signal]))) {
        // Requests that come at once can each make a context, past the limit.
        if (reply.type === 'context' && contexts.push(reply) > MAX_CONTEXTS + MAX_OPEN_REQUESTS)
          throw malformed('too many contexts');
      }
      return contexts;
    } catch (error) {
      throw late.signal.aborted ? unanswered() : error;
    } finally {
      clearTimeout(timer);
    }
  }

  async *#request(actor: Actor, id: string, { user, ...request }: Request, left: AbortSignal): AsyncGenerator<Reply> {
    const commands = this.#commands;
    const { command, input } = commandFor(request);
    const label = `${LABEL_PREFIX}${user} ${request.context}`;
    const process = newId('p');
    const open = this.#enter(id, process);
    const over = new AbortController();
    const signal = AbortSignal.any([left, over.signal]);
    let isDone = false;
    try {
      // A branch, a rollback or a restart of the daemon can each leave a cell that nobody reads or would end.
      const running = (await commands.list(actor, id)).filter((each) => each.label === label && !open.has(each.id));
      for (const orphan of running.slice(0, MAX_OPEN_REQUESTS)) await commands.kill(actor, id, orphan.id);
      await commands.start(actor, id, { command, user, env: {}, stdin: true, label }, { processId: process });
      // This does not wait for the generator's next turn, which a caller that has stopped reading never gives it.
      addAbortListener(signal, () => void (isDone || commands.kill(actor, id, process).catch(() => {})));
      // Whatever breaks the input also breaks the output, which reports it.
      commands.input(actor, id, { process, close: true, signal }, input).catch(() => {});
      yield* readReplies(commands.output(actor, id, { process, offset: 0, signal }));
      isDone = true;
    } finally {
      over.abort();
      open.delete(process);
      if (open.size === 0) this.#open.delete(id);
    }
  }

  #enter(id: string, process: string): Set<string> {
    const open = this.#open.get(id) ?? new Set<string>();
    if (open.size >= MAX_OPEN_REQUESTS) {
      const message = `Sandbox ${id} has ${MAX_OPEN_REQUESTS} cells that are running or waiting.`;
      throw new OutkeyError('at_capacity', message, 'Wait for some, or cancel them.');
    }
    this.#open.set(id, open.add(process));
    return open;
  }
}

function unanswered(): OutkeyError {
  return new OutkeyError(
    'guest_failure',
    'The context did not take up the request in time.',
    'An earlier cell may still be running. Cancel that, or remove the context.',
  );
}
