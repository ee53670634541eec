// envd's Process service.
import { z } from 'zod';
import { invalidInput, OutkeyError } from '../../../../core/errors.ts';
import type { LabelledProcess } from '../../../runtime/guest/agent.ts';
import { isCodeRequest } from '../../../sandbox/code.ts';
import { argument, noNul, variables } from '../../http/schemas.ts';
import type { Caller } from './caller.ts';
import type { Rpc } from './rpc.ts';
import { fromHome } from './entry.ts';

const KEEPALIVE = { event: { keepalive: {} } };
const SIGNALS = { SIGNAL_SIGTERM: 'SIGTERM', SIGNAL_SIGKILL: 'SIGKILL' } as const;

const config = z.object({
  cmd: argument,
  args: z.array(argument).max(10_000).default([]),
  envs: variables.default({}),
  cwd: noNul(4096).optional(),
});
const side = z.int().min(1).max(10_000);
const pty = z
  .object({ size: z.object({ rows: side, cols: side }) })
  .transform(({ size }) => ({ rows: size.rows, columns: size.cols }));
const tag = z.string().max(256).optional();
const startRequest = z.object({ process: config, pty: pty.optional(), tag, stdin: z.boolean().default(true) });
/** The label is kept with the process in the guest, so that it is still there after a pause or in a fork. */
const label = z.object({ config, tag, stdin: z.boolean() });

const selector = z.object({ pid: z.int().optional(), tag });
const selecting = z.object({ process: selector });
const input = z
  .object({ stdin: z.base64().optional(), pty: z.base64().optional() })
  .transform(({ stdin, pty: typed }) => Buffer.from(stdin ?? typed ?? '', 'base64'));
const inputEvent = z.object({ start: selecting.optional(), data: z.object({ input }).optional() });

type Running = LabelledProcess & z.output<typeof label>;

export function processService(rpc: Rpc): void {
  rpc.unary('List', z.object({}), async (caller) => ({
    processes: (await running(caller)).map((each) => ({ pid: each.pid, tag: each.tag, config: each.config })),
  }));

  rpc.serverStream(
    'Start',
    startRequest,
    async function* (caller, { process, pty: size, stdin, ...rest }) {
      const { sandboxes, actor, user, timeoutMs } = caller;
      const spec = {
        command: [process.cmd, ...process.args],
        env: process.envs,
        cwd: fromHome(process.cwd ?? ''),
        user,
        stdin,
        pty: size,
        label: JSON.stringify({ config: process, tag: rest.tag, stdin }),
      };
      const { id, pid } = await sandboxes.commands.start(actor, caller.id, spec, { timeoutMs });
      // The timeout holds although the caller disconnects.
      const stop = (): unknown => sandboxes.commands.kill(actor, caller.id, id).catch(() => {});
      const timer = timeoutMs && setTimeout(stop, timeoutMs).unref();
      yield* events(caller, { id, pid, pty: size !== undefined, outputBytes: 0 });
      clearTimeout(timer);
    },
    KEEPALIVE,
  );

  rpc.serverStream(
    'Connect',
    selecting,
    async function* (caller, { process }) {
      yield* events(caller, await find(caller, process));
    },
    KEEPALIVE,
  );

  rpc.unary('Update', selecting.extend({ pty: pty.optional() }), async (caller, { process, pty: size }) => {
    const { id } = await find(caller, process);
    if (size) await caller.sandboxes.commands.resize(caller.actor, caller.id, id, size);
  });

  rpc.unary('SendInput', selecting.extend({ input }), async (caller, message) =>
    feed(caller, await find(caller, message.process), [message.input]),
  );

  rpc.clientStream('StreamInput', inputEvent, async (caller, messages) => {
    const { value: first } = await messages.next();
    async function* chunks(): AsyncGenerator<Buffer> {
      for await (const { data } of messages) if (data) yield data.input;
    }
    await feed(caller, await find(caller, first?.start?.process ?? {}), chunks());
  });

  rpc.unary('CloseStdin', selecting, async (caller, { process }) => {
    const { id, pty: isTerminal } = await find(caller, process);
    if (isTerminal) throw invalidInput('A PTY has no stdin to close.', 'Send Ctrl+D.');
    await caller.sandboxes.commands.input(
      caller.actor,
      caller.id,
      { process: id, close: true, signal: caller.left },
      [],
    );
  });

  rpc.unary(
    'SendSignal',
    selecting.extend({ signal: z.enum(['SIGNAL_SIGTERM', 'SIGNAL_SIGKILL']) }),
    async (caller, { process, signal }) =>
      caller.sandboxes.commands.signal(caller.actor, caller.id, (await find(caller, process)).id, SIGNALS[signal]),
  );
}

/** Output starts at `outputBytes`, since a caller that connects is owed only what comes after. */
async function* events(
  { sandboxes, actor, id, left }: Caller,
  { id: process, pid, pty: isTerminal, outputBytes }: Pick<Running, 'id' | 'pid' | 'pty' | 'outputBytes'>,
): AsyncGenerator<object> {
  yield { event: { start: { pid } } };
  for await (const event of sandboxes.commands.output(actor, id, { process, offset: outputBytes, signal: left })) {
    if (event.type === 'exit') {
      const status = `exit status ${event.exitCode}`;
      yield {
        event: { end: { exitCode: event.exitCode, exited: true, status, error: event.exitCode ? status : undefined } },
      };
    } else if (event.type !== 'gap')
      yield { event: { data: { [isTerminal ? 'pty' : event.type]: event.data.toString('base64') } } };
  }
}

async function feed(
  { sandboxes, actor, id, left }: Caller,
  process: Running,
  source: AsyncIterable<Buffer> | Buffer[],
): Promise<void> {
  if (!process.stdin && !process.pty)
    throw invalidInput(`Process ${process.pid} has no stdin.`, 'Start it with the stdin option.');
  await sandboxes.commands.input(actor, id, { process: process.id, close: false, signal: left }, source);
}

async function running({ sandboxes, actor, id }: Caller): Promise<Running[]> {
  const all = await sandboxes.commands.list(actor, id);
  return all
    .filter((process) => process.exitCode === null && !isCodeRequest(process))
    .map((process) => ({ ...process, ...readLabel(process) }));
}

/** A process that was started through Outkey's own API has no label. */
function readLabel(process: LabelledProcess): z.output<typeof label> {
  try {
    return label.parse(JSON.parse(process.label ?? ''));
  } catch {
    return { config: { cmd: process.command, args: [], envs: {} }, stdin: true };
  }
}

async function find(caller: Caller, wanted: z.output<typeof selector>): Promise<Running> {
  const found = (await running(caller)).find((each) =>
    wanted.tag === undefined ? each.pid === wanted.pid : each.tag === wanted.tag,
  );
  if (found) return found;
  throw new OutkeyError('not_found', `No process ${wanted.tag ?? wanted.pid} is running.`, 'It may have ended.');
}
