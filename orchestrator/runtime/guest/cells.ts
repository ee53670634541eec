// The host's side of the programs in guest-image/files/cells, which run code on an IPython kernel in a guest.
// Their replies are JSON Lines. The guest is hostile, so a line is small, and a large value comes in parts.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { type ErrorCode, OutkeyError } from '../../../core/errors.ts';
import { printable } from '../../../core/text.ts';
import { MIB } from '../../../core/units.ts';
import { ROOT_FILES } from '../../../guest-image/image.ts';
import type { OutputEvent } from './agent.ts';

export const CONTEXT_NAME = /^\w[\w.-]{0,63}$/;
export const MAX_CONTEXTS = 32;
const MAX_OUTPUT_BYTES = 16 * MIB;
const MAX_LINE_BYTES = MIB;
/** Parsed JSON takes many times the memory of its text, so a result has only this much of it. */
const MAX_JSON_BYTES = 2 * MIB;
const MAX_JSON_DEPTH = 200;
const MAX_MEDIA_TYPES = 64;
const LAST_WORDS_CHARACTERS = 300;
const EXIT_NOT_FOUND = 127;
const MEDIA_TYPE = /^[\w.+-]{1,64}\/[\w.+-]{1,128}$/;
const RUN_AGAIN = 'The next cell gets a new kernel, so run the earlier cells again.';

const FAILURES = {
  no_kernel: [
    'invalid_input',
    'This sandbox cannot run cells, since it lacks Python or ipykernel.',
    'Create it from the template code-interpreter-v1, or run `pip install ipykernel` in it.',
  ],
  no_folder: ['invalid_input', "The context's folder does not exist.", 'Make it first, or name another.'],
  too_many_contexts: ['too_large', `The sandbox has ${MAX_CONTEXTS} contexts.`, 'Remove one.'],
  start_failed: [
    'guest_failure',
    'The kernel ended as it started.',
    'Run `python3 -m ipykernel_launcher` in the sandbox to see why.',
  ],
  died: [
    'guest_failure',
    'The kernel died, perhaps for want of memory, and its variables are lost.',
    `${RUN_AGAIN} If it recurs, give the sandbox more memory.`,
  ],
  died_earlier: [
    'guest_failure',
    'The kernel died before this cell, which did not run, and its variables are lost.',
    RUN_AGAIN,
  ],
  ended: ['conflict', 'The context was removed or restarted before the cell ended.', RUN_AGAIN],
  flood: [
    'too_large',
    `The cell was interrupted, since its output passed ${MAX_OUTPUT_BYTES / MIB} MiB.`,
    'Print less, or write to a file.',
  ],
} as const satisfies Record<string, readonly [ErrorCode, string, string]>;
type Cause = keyof typeof FAILURES;

const key = z.string().max(200);
const lineSchema = z.discriminatedUnion('type', [
  z.object({ type: z.enum(['accepted', 'done', 'error']) }),
  z.object({ type: z.literal('start'), executionCount: z.int().nonnegative() }),
  z.object({ type: z.enum(['stdout', 'stderr']), text: z.string() }),
  z.object({ type: z.literal('part'), key, text: z.string() }),
  z.object({ type: z.literal('result'), isMain: z.boolean(), structured: z.array(key).max(MAX_MEDIA_TYPES) }),
  z.object({ type: z.literal('context'), name: z.string().regex(CONTEXT_NAME), cwd: z.string().max(4096) }),
  z.object({ type: z.literal('failure'), cause: z.enum(['no_context', ...(Object.keys(FAILURES) as Cause[])]) }),
]);

export class NoSuchContext extends OutkeyError {
  constructor() {
    super('not_found', 'There is no such context.', 'It may have been removed. Create another.');
  }
}

export type CellOutput =
  | { type: 'stdout' | 'stderr'; text: string }
  /** The main result is the value of the cell's last expression. `data` is by media type, with bytes in base64. */
  | { type: 'result'; isMain: boolean; data: Record<string, unknown> }
  | { type: 'error'; name: string; value: string; traceback: string };

export interface ContextInfo {
  name: string;
  cwd: string;
}

/** A request is `accepted` once its context exists. A cell has its `start` once the kernel has taken it up. */
export type Progress = { type: 'accepted' } | { type: 'start'; executionCount: number };
export type Reply = CellOutput | Progress | ({ type: 'context' } & ContextInfo);

export interface ContextRequest {
  op: 'run' | 'open' | 'restart' | 'close' | 'list';
  context: string;
  /** The context is made if it is missing, with its kernel in `cwd`. */
  creates: boolean;
  cwd?: string | undefined;
  /** A new kernel adds the forms of results that E2B's clients read. */
  hasE2bFormats?: boolean | undefined;
  code?: string;
  env?: Readonly<Record<string, string>>;
}

const source = (name: string): string => readFileSync(join(ROOT_FILES, 'cells', name), 'utf8');
/** These are read once, since an upgrade replaces the files under a running daemon. */
const PROGRAMS = {
  client: source('client.py'),
  server: source('server.py'),
  outputLimit: `${source('output_limit.py')}\ninstall(${MAX_OUTPUT_BYTES})\n`,
  e2bFormats: ['e2b_formats.py', 'e2b_charts.py'].map(source),
};

/** Gives the command that makes a request, and its input. The last words are only for the list of processes. */
export function commandFor({ hasE2bFormats, ...request }: ContextRequest): { command: string[]; input: Buffer[] } {
  const client = Buffer.from(PROGRAMS.client);
  const whole = {
    ...request,
    server: PROGRAMS.server,
    startup: hasE2bFormats ? [PROGRAMS.outputLimit, ...PROGRAMS.e2bFormats] : [PROGRAMS.outputLimit],
    maxContexts: MAX_CONTEXTS,
    maxOutputBytes: MAX_OUTPUT_BYTES,
    maxJsonBytes: MAX_JSON_BYTES,
    maxMediaTypes: MAX_MEDIA_TYPES,
  };
  const loader = `import sys; exec(sys.stdin.buffer.read(${client.length}))`;
  return {
    command: ['python3', '-ISc', loader, 'outkey-code', request.op, request.context],
    input: [Buffer.concat([client, Buffer.from(JSON.stringify(whole))])],
  };
}

/** Reads that command's output. It ends only if the guest says that the request is done, and throws otherwise. */
export async function* readReplies(output: AsyncIterable<OutputEvent>): AsyncGenerator<Reply, void> {
  let parts = new Map<string, string>();
  for await (const text of linesOf(output)) {
    const line = parseLine(text);
    switch (line.type) {
      case 'done':
        return;
      case 'failure':
        throw line.cause === 'no_context' ? new NoSuchContext() : failure(line.cause);
      case 'part':
        if (parts.set(line.key, (parts.get(line.key) ?? '') + line.text).size > MAX_MEDIA_TYPES)
          throw malformed('too many parts');
        break;
      case 'result':
        yield { type: 'result', isMain: line.isMain, data: dataOf(parts, line.structured) };
        parts = new Map();
        break;
      case 'error': {
        const [name = '', value = '', traceback = ''] = ['name', 'value', 'traceback'].map((each) => parts.get(each));
        yield { type: 'error', name, value, traceback };
        parts = new Map();
        break;
      }
      case 'accepted':
        yield { type: 'accepted' };
        break;
      default:
        yield line as Reply;
    }
  }
  throw failure('died');
}

export function malformed(what: string): OutkeyError {
  const fix = 'Something in the sandbox has tampered with it. Remove the context, or the sandbox.';
  return new OutkeyError('guest_failure', `The kernel's server sent ${what}.`, fix);
}

async function* linesOf(output: AsyncIterable<OutputEvent>): AsyncGenerator<string, void> {
  // One buffer serves every line, since a guest could otherwise make us keep millions of one-byte ones.
  const line = Buffer.allocUnsafe(MAX_LINE_BYTES);
  let [length, total, said] = [0, 0, ''];
  for await (const event of output) {
    if (event.type === 'gap')
      throw new OutkeyError('guest_failure', "The guest dropped some of the cell's output.", 'Run it again.');
    if (event.type === 'exit') {
      if (event.exitCode === EXIT_NOT_FOUND) throw failure('no_kernel');
      if (total > 0 || said === '') return;
      const message = `The sandbox's Python could not take the request: ${printable(said.trim())}.`;
      throw new OutkeyError('guest_failure', message, 'Check that its `python3` is 3.10 or later.');
    }
    if (event.type === 'stderr') said = (said + event.data.toString()).slice(-LAST_WORDS_CHARACTERS);
    if (event.offset + event.data.length > MAX_OUTPUT_BYTES + MAX_LINE_BYTES) throw failure('flood');
    if (event.type === 'stderr') continue;
    total += event.data.length;
    for (let at = 0; at < event.data.length;) {
      const newline = event.data.indexOf('\n', at);
      const end = newline === -1 ? event.data.length : newline;
      if (length + end - at > MAX_LINE_BYTES) throw malformed(`a line of more than ${MAX_LINE_BYTES} bytes`);
      length += event.data.copy(line, length, at, end);
      at = end + 1;
      if (newline === -1) break;
      yield line.toString('utf8', 0, length);
      length = 0;
    }
  }
}

function parseLine(text: string): z.output<typeof lineSchema> {
  try {
    return lineSchema.parse(JSON.parse(text));
  } catch {
    throw malformed('a malformed line');
  }
}

function dataOf(parts: ReadonlyMap<string, string>, structured: readonly string[]): Record<string, unknown> {
  let room = MAX_JSON_BYTES;
  const data: Record<string, unknown> = {};
  for (const [type, text] of parts) {
    if (!MEDIA_TYPE.test(type)) throw malformed('a malformed media type');
    if (!structured.includes(type)) data[type] = text;
    else if ((room -= text.length) < 0) throw malformed(`more than ${MAX_JSON_BYTES} bytes of JSON in a result`);
    else {
      const value = parseValue(text);
      // Such a value would overflow the stack of whoever writes or reads it next.
      if (isShallow(value, MAX_JSON_DEPTH)) data[type] = value;
    }
  }
  return data;
}

function parseValue(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw malformed('malformed JSON in a result');
  }
}

function isShallow(value: unknown, depth: number): boolean {
  if (typeof value !== 'object' || value === null) return true;
  return depth > 0 && Object.values(value).every((inner) => isShallow(inner, depth - 1));
}

function failure(cause: Cause): OutkeyError {
  const [code, message, fix] = FAILURES[cause];
  return new OutkeyError(code, message, fix);
}
