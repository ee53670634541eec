// Several tries of one task, each in a branch of its own, with their output interleaved by lines.
import { StringDecoder } from 'node:string_decoder';
import { OutkeyError } from '../../../core/errors.ts';
import { printable } from '../../../core/text.ts';
import type { OutputLine } from '../../../orchestrator/frontends/rest/schemas.ts';
import { ConnectionLost, route, type Transport } from '../../sdk/transport.ts';
import { EXIT_OWN_FAILURE } from '../exit.ts';
import { LineBuffer } from '../line-buffer.ts';
import { printJson, printTable, progress, reportFailure } from '../output.ts';
import { startAgent, type Try, withInterrupts } from './process.ts';
import type { Job } from './sandboxes.ts';
import { printRefusals, type Report, reportOn } from './summary.ts';
import type { Task } from './task.ts';
import { OUT_OF_MEMORY } from '../../sdk/process.ts';

const AGAIN = 'The agents may still run. To reattach, run the same command with the same --name.';

interface Outcome extends Report {
  /** This is null if the agent's end was not seen. */
  readonly exitCode: number | null;
  /** This is null for an agent that an earlier command started. */
  readonly seconds: number | null;
}

/** The result is 0 if any try succeeded. One try's failure does not stop the others. */
export async function runSideBySide(
  { daemon, folder }: Job,
  tries: readonly Try[],
  task: Task,
  { json }: { json: boolean },
): Promise<number> {
  const running: { sandbox: string; id: string }[] = [];
  async function run({ sandbox, earlier }: Try): Promise<number> {
    const id = earlier?.id ?? (await startAgent(daemon, sandbox.id, task, { pty: false }));
    running.push({ sandbox: sandbox.id, id });
    return follow(daemon, route`/v1/sandboxes/${sandbox.id}/processes/${id}`, `[${sandbox.name}] `);
  }
  async function outcomeOf(each: Try): Promise<Outcome> {
    const startedAt = performance.now();
    const exitCode = await run(each).catch((error: unknown) => {
      reportFailure(error instanceof ConnectionLost ? new OutkeyError(error.code, error.message, AGAIN) : error);
      return null;
    });
    const seconds = each.earlier ? null : Math.round((performance.now() - startedAt) / 1000);
    return { ...(await reportOn(daemon, each.sandbox, folder)), exitCode, seconds };
  }

  const outcomes = await withInterrupts(daemon, running, AGAIN, () => Promise.all(tries.map(outcomeOf)));
  if (json) outcomes.map(figuresOf).forEach(printJson);
  else printOutcomes(outcomes);
  return Math.min(...outcomes.map(({ exitCode }) => exitCode ?? EXIT_OWN_FAILURE));
}

async function follow(daemon: Transport, path: string, prefix: string): Promise<number> {
  const open = (): { lines: LineBuffer; decoder: StringDecoder } => ({
    lines: new LineBuffer((line) => progress(prefix + line)),
    decoder: new StringDecoder(),
  });
  const streams = { stdout: open(), stderr: open() };
  for await (const event of daemon.lines<OutputLine>('GET', `${path}/output`)) {
    if (event.type === 'gap') progress(`${prefix}(${event.bytes} bytes were dropped while nobody was reading)`);
    else if (event.type !== 'exit') {
      const { lines, decoder } = streams[event.type];
      lines.add(decoder.write(Buffer.from(event.data, 'base64')));
    } else {
      for (const { lines } of Object.values(streams)) lines.flush();
      if (event.outOfMemory) progress(prefix + OUT_OF_MEMORY);
      return event.exitCode;
    }
  }
  throw new ConnectionLost('The output stream closed before the agent exited.', AGAIN);
}

function figuresOf({ name, exitCode, seconds, change, traffic }: Outcome): Record<string, string | number | null> {
  const filesChanged = typeof change === 'string' ? null : change.files.length;
  return {
    name,
    exitCode,
    filesChanged,
    seconds,
    refusals: typeof traffic === 'string' ? null : traffic.summary.totals.denied,
  };
}

function printOutcomes(outcomes: readonly Outcome[]): void {
  progress('');
  const rows = outcomes.map((outcome) => Object.values(figuresOf(outcome)).map((value) => String(value ?? '-')));
  printTable(['NAME', 'EXIT', 'FILES', 'SECONDS', 'REFUSED'], rows);
  for (const outcome of outcomes) {
    if (typeof outcome.change === 'string') progress(`${outcome.name}: ${printable(outcome.change)}`);
    printRefusals(outcome);
  }
  progress('Read one with `outkey diff NAME`, and keep it with `outkey pull NAME`. `git diff` compares pulled ones.');
}
