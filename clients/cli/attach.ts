// Joins this process's streams and signals to a command in a sandbox.
import { codeOf, OutkeyError } from '../../core/errors.ts';
import type { OutputLine, StartRequest } from '../../orchestrator/api/schemas.ts';
import { route, type Transport } from '../sdk/transport.ts';
import { progress } from './output.ts';
import { ENDING_SIGNALS, exitCodeOf } from './signals.ts';

const FORWARDED_SIGNALS = [...ENDING_SIGNALS, 'SIGQUIT', 'SIGUSR1', 'SIGUSR2'] as const;
/** The same request to end, twice within this time, kills the command. */
const INSIST_MS = 2000;
const KILL_WAIT_MS = 2000;

/** Runs a command as if it were this process, and returns its exit code. */
export async function runAttached(daemon: Transport, sandbox: string, request: StartRequest): Promise<number> {
  const started = daemon
    .call<{ id: string }>('POST', route`/v1/sandboxes/${sandbox}/processes`, { json: { ...request, stdin: true } })
    .then(({ id }) => route`/v1/sandboxes/${sandbox}/processes/${id}`);
  const over = new AbortController();
  const { signal } = over;
  const send = (name: NodeJS.Signals): void =>
    void started
      .then((path) => daemon.call('POST', `${path}/signal`, { json: { signal: name }, signal }))
      .catch(() => {});

  let lastAsked = 0;
  const forward = (name: NodeJS.Signals): void => {
    const ending = (ENDING_SIGNALS as readonly string[]).includes(name);
    const insists = ending && Date.now() - lastAsked < INSIST_MS;
    if (ending) lastAsked = Date.now();
    send(insists ? 'SIGKILL' : name);
    // A guest that does not even answer that must not hold the terminal.
    if (insists) setTimeout(() => process.exit(exitCodeOf(name)), KILL_WAIT_MS).unref();
  };
  for (const name of FORWARDED_SIGNALS) process.on(name, forward);

  try {
    const path = await started;
    // Whatever breaks the input also breaks the output, which reports it.
    daemon.call('POST', `${path}/input`, { bytes: process.stdin, signal }).catch(() => {});
    return await copyOutput(daemon.lines('GET', `${path}/output`, { signal }), () => send('SIGPIPE'));
  } finally {
    over.abort();
    process.stdin.destroy();
    for (const name of FORWARDED_SIGNALS) process.off(name, forward);
  }
}

async function copyOutput(lines: AsyncIterable<OutputLine>, onBrokenPipe: () => void): Promise<number> {
  let broken = false;
  for await (const line of lines) {
    if (line.type === 'exit') return line.exitCode;
    if (line.type === 'gap') {
      progress(`outkey: ${line.bytes} bytes of output were dropped while nobody was reading.`);
      continue;
    }
    const error = await new Promise((resolve) => process[line.type].write(Buffer.from(line.data, 'base64'), resolve));
    if (!error || broken) continue;
    if (codeOf(error) !== 'EPIPE') throw error;
    broken = true;
    onBrokenPipe();
  }
  throw new OutkeyError(
    'unavailable',
    "The command's output ended before it did.",
    'See daemon.log in the home folder.',
  );
}
