import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { OutkeyError } from '../../core/errors.ts';

const EXIT_POLL_MS = 5;
const EXIT_DEADLINE_MS = 30_000;

export interface HostProcess {
  pid: number;
  argv: string[];
}

/** Empty for a process that has ended, reaped or not. */
function readArgv(pid: number): string[] {
  try {
    return readFileSync(`/proc/${pid}/cmdline`, 'utf8').split('\0').slice(0, -1);
  } catch {
    return [];
  }
}

export function listProcesses(): HostProcess[] {
  return readdirSync('/proc')
    .map(Number)
    .filter(Number.isInteger)
    .map((pid) => ({ pid, argv: readArgv(pid) }));
}

/** Kills a process and waits for its end. `marker` is one of its arguments, in case the number was reused. */
export async function killProcess(pid: number, marker: string): Promise<void> {
  const deadline = Date.now() + EXIT_DEADLINE_MS;
  while (readArgv(pid).includes(marker)) {
    if (Date.now() > deadline) {
      throw new OutkeyError(
        'host_failure',
        `Process ${pid} survives SIGKILL.`,
        "Look for stuck I/O in the kernel's log.",
      );
    }
    try {
      process.kill(pid, 'SIGKILL');
    } catch {
      return;
    }
    await sleep(EXIT_POLL_MS);
  }
}
