// What the daemon does now and then, for no sandbox in particular.
import { repeat } from '../core/repeat.ts';
import type { Services } from './sandbox/services.ts';

const EVERY_MS = 10_000;

/** Returns a function that stops it. */
export function startUpkeep({ authority, capacity, log }: Services): () => void {
  const stopping = new AbortController();
  const keep = (warning: string, work: () => Promise<void>): void =>
    void repeat({ everyMs: EVERY_MS, signal: stopping.signal, report: (err) => log.warn({ err }, warning) }, work);
  keep('no spare audit chains were signed', () => authority.journal.chains.keepSpares());
  keep('the disk is nearly full', async () => capacity.requireDiskReserve());
  return () => stopping.abort();
}
