import { repeat } from '../../core/repeat.ts';
import type { Services } from './services.ts';

const EVERY_MS = 10_000;

/** Warns once each time that the home's disk comes to be nearly full. Returns a function that stops it. */
export function watchDisk({ capacity, log }: Services): () => void {
  const stopping = new AbortController();
  const report = (error: unknown): void => log.warn({ err: error }, 'the disk is nearly full');
  void repeat({ everyMs: EVERY_MS, signal: stopping.signal, report }, async () => capacity.requireDiskReserve());
  return () => stopping.abort();
}
