// Words for a guest that did not start, or that ended by itself.
import { OutkeyError } from '../../core/errors.ts';

const LAST_WORDS_LINES = 3;

export function failedToStart(vmm: string, reason: string, cause: unknown): OutkeyError {
  return new OutkeyError('host_failure', `${vmm} did not start: ${reason}`, 'Run `outkey doctor`.', { cause });
}

/** Says why a guest shut down, from the end of its console. */
export function describeShutdown(consoleText: string): string {
  const telling = consoleText.split(/\r?\n/).filter((line) => /outkey-agent|panic|reboot:/.test(line));
  return `the guest shut down${telling.length > 0 ? ` (${telling.slice(0, LAST_WORDS_LINES).join('; ')})` : ''}`;
}
