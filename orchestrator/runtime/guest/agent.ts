import { randomBytes } from 'node:crypto';
import { addAbortListener } from 'node:events';
import type { Duplex } from 'node:stream';
import { z } from 'zod';
import { OutkeyError } from '../../../core/errors.ts';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { MIB } from '../../../core/units.ts';
import { AgentUnreachable, Call, misbehaved, parseMessage, silence, type Request } from './call.ts';

/** The agent has this long for a reply that depends on no command. It is generous, for a busy emulated guest. */
export const REPLY_DEADLINE_MS = scaledTimeout(30_000);
const CLOCK_TOLERANCE_MS = 250;
const CLOCK_ATTEMPTS = 5;
const LIST_DEADLINE_MS = scaledTimeout(120_000);
const MAX_LIST_BYTES = 32 * MIB;
const MAX_LISTED_PROCESSES = 10_000;

export interface ProcessSpec {
  /** The host picks the id, so that starting again after a lost reply runs nothing twice. */
  id: string;
  command: readonly string[];
  user: string;
  cwd?: string;
  env: Readonly<Record<string, string>>;
  /** Keeps stdin open for `input`. Otherwise the command reads an empty one. */
  stdin?: boolean;
  /** Nobody is about to read, so old output is dropped rather than holding the command up. */
  background?: boolean;
  /** Runs the command in a terminal, whose output counts as stdout. */
  pty?: TerminalSize;
  /** Hides one of Outkey's own commands from the list of processes. */
  unlisted?: boolean;
  /** The list of processes gives the label back, for as long as the process runs. */
  label?: string;
  /** The guest kills the command once it has run this long, with or without a daemon. The first release's agent does not. */
  killAfterMs?: number | undefined;
}

export interface TerminalSize {
  rows: number;
  columns: number;
}

/** These are features that the first release's agent lacks. A guest keeps the agent that it booted with. */
export type Capability = 'whole-files' | 'output-limit' | 'exact-trees';

export interface SyncRequest {
  /** The guest resets its connections to the outside when this changes. */
  machine: string;
  maxProcesses?: number;
}

/** `offset` counts stdout and stderr together. Attach at `offset + data.length` to go on after an event. */
export type OutputEvent =
  | { type: 'stdout' | 'stderr'; offset: number; data: Buffer }
  | { type: 'gap'; offset: number; bytes: number }
  /** `outOfMemory` says that the command failed, and that the guest's kernel killed a process for memory while it ran. */
  | { type: 'exit'; exitCode: number; outOfMemory?: true };

const count = z.int().nonnegative();
const exitCode = z.int().min(0).max(255);
export const done = z.object({});
const greeting = z.object({ capabilities: z.array(z.string().max(64)).max(64).default([]) });
const outputNote = z.union([z.object({ offset: count }), z.object({ exitCode, outOfMemory: z.boolean().optional() })]);
const inputStatus = z.object({ closed: z.boolean() });

export const processSchema = z.object({
  id: z.string().max(64),
  pid: count,
  command: z.string().max(1024),
  pty: z.boolean(),
  outputBytes: count,
  exitCode: exitCode.nullable(),
});
export type ProcessInfo = z.infer<typeof processSchema>;
const labelledProcess = processSchema.extend({ label: z.string().optional() });
export type LabelledProcess = z.infer<typeof labelledProcess>;

export interface Input {
  /**
   * Resolves once the process has taken the bytes, or stopped reading. No bytes means the end of input.
   * `sequence` counts a writer's frames from 1. One that the process has had already is skipped.
   */
  write(sequence: number, data: Buffer): Promise<{ closed: boolean }>;
  close(): void;
}

/** The client of one guest's agent. */
export class Agent {
  readonly #dial: () => Duplex;
  readonly #calls = new Set<Call>();
  #closedBecause: OutkeyError | undefined;
  #capabilities: readonly string[] = [];

  constructor(dial: () => Duplex) {
    this.#dial = dial;
  }

  /** This is false until the first `sync` is answered, so the fallback for a capability must work with every agent. */
  has(capability: Capability): boolean {
    return this.#capabilities.includes(capability);
  }

  /** Gives the guest the right time and fresh randomness. */
  async sync(request: SyncRequest, deadlineMs = REPLY_DEADLINE_MS): Promise<void> {
    const call = this.open({ op: 'sync', ...request, entropy: randomBytes(64).toString('base64') });
    try {
      this.#capabilities = (await call.message(greeting, deadlineMs)).capabilities;
      // The clock is late by at most the round trip, so a slow one is worth repeating.
      for (let attempt = 0; attempt < CLOCK_ATTEMPTS; attempt++) {
        const sent = Date.now();
        const stamp = Buffer.alloc(8);
        stamp.writeBigUInt64BE(BigInt(sent));
        void call.send(stamp);
        await call.message(done, REPLY_DEADLINE_MS);
        if (Date.now() - sent <= CLOCK_TOLERANCE_MS) return;
      }
    } finally {
      call.close();
    }
  }

  async start(spec: ProcessSpec): Promise<{ pid: number }> {
    return this.ask({ op: 'start', ...spec }, z.object({ pid: count }));
  }

  async signal(id: string, signal: number): Promise<void> {
    await this.ask({ op: 'signal', id, signal }, done);
  }

  async resize(id: string, pty: TerminalSize): Promise<void> {
    await this.ask({ op: 'resize', id, pty }, done);
  }

  /** Writes out what the guest's kernel still holds for its disk. */
  async flush(): Promise<void> {
    await this.ask({ op: 'flush' }, done);
  }

  /** Opens a raw connection to a port on the guest's loopback. The connection ends at once if nothing listens there. */
  bridge(port: number): Duplex {
    return this.open({ op: 'bridge', port }).socket;
  }

  processes(): Promise<LabelledProcess[]> {
    return this.collect({ op: 'processes' }, labelledProcess, MAX_LISTED_PROCESSES);
  }

  async *output(id: string, from: number, signal?: AbortSignal): AsyncGenerator<OutputEvent> {
    const call = this.open({ op: 'output', id, offset: from }, signal);
    try {
      for (let offset = from; ;) {
        const frame = await call.receive();
        if ((frame.kind === 'stdout' || frame.kind === 'stderr') && frame.payload.length > 0) {
          yield { type: frame.kind, offset, data: frame.payload };
          offset += frame.payload.length;
          continue;
        }
        const note = parseMessage(frame, outputNote);
        if ('exitCode' in note)
          return yield { type: 'exit', exitCode: note.exitCode, ...(note.outOfMemory && { outOfMemory: true }) };
        if (note.offset <= offset) throw misbehaved('an offset that goes backwards');
        yield { type: 'gap', offset, bytes: note.offset - offset };
        offset = note.offset;
      }
    } finally {
      call.close();
    }
  }

  input(id: string, writer: string, signal?: AbortSignal): Input {
    const call = this.open({ op: 'input', id, writer }, signal);
    return {
      write(sequence, data) {
        const frame = Buffer.concat([Buffer.alloc(4), data]);
        frame.writeUInt32BE(sequence);
        void call.send(frame);
        return call.message(inputStatus);
      },
      close: () => call.close(),
    };
  }

  /** Sends a request that has one reply. */
  async ask<T>(request: Request, schema: z.ZodType<T>, deadlineMs = REPLY_DEADLINE_MS): Promise<T> {
    const call = this.open(request);
    return call.message(schema, deadlineMs).finally(() => call.close());
  }

  /** Sends a request whose replies are a list, ended by a data frame. */
  async collect<T>(request: Request, schema: z.ZodType<T>, limit: number): Promise<T[]> {
    const call = this.open(request);
    const timer = setTimeout(() => call.close(silence(LIST_DEADLINE_MS)), LIST_DEADLINE_MS);
    try {
      const items: T[] = [];
      let bytes = 0;
      for (let frame = await call.receive(); frame.kind !== 'data'; frame = await call.receive()) {
        bytes += frame.payload.length;
        if (items.push(parseMessage(frame, schema)) <= limit && bytes <= MAX_LIST_BYTES) continue;
        const message = `The list has more than ${limit} entries or ${MAX_LIST_BYTES} bytes.`;
        throw new OutkeyError('too_large', message, 'Run a command in the sandbox that lists a part of it.');
      }
      return items;
    } finally {
      clearTimeout(timer);
      call.close();
    }
  }

  open(request: Request, signal?: AbortSignal): Call {
    if (this.#closedBecause) throw this.#closedBecause;
    const socket = this.#dial();
    const call = new Call(socket, request);
    const listener =
      signal && addAbortListener(signal, () => call.close(new AgentUnreachable('the call was cut short')));
    this.#calls.add(call);
    socket.once('close', () => {
      this.#calls.delete(call);
      listener?.[Symbol.dispose]();
    });
    return call;
  }

  /** Fails every call. A VM that is gone sends no reset, and an open socket would keep its namespace alive. */
  close(because: OutkeyError): void {
    this.#closedBecause ??= because;
    for (const call of this.#calls) call.close(this.#closedBecause);
  }
}
