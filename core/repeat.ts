import { setTimeout as sleep } from 'node:timers/promises';

const LONGEST_RETRY_MS = 10_000;

interface Schedule {
  readonly everyMs: number;
  readonly signal: AbortSignal;
  /** Hears only of the first failure in a row. */
  readonly report: (error: unknown) => void;
}

/** Does `work` now and then until the signal, and at once again when it gives `true`. Failures slow it down. */
export async function repeat({ everyMs, signal, report }: Schedule, work: () => Promise<unknown>): Promise<void> {
  for (let failures = 0; !signal.aborted;) {
    try {
      const hasMore = (await work()) === true;
      failures = 0;
      if (hasMore) continue;
    } catch (error) {
      if (failures++ === 0 && !signal.aborted) report(error);
    }
    const delayMs = Math.max(everyMs, Math.min(LONGEST_RETRY_MS, everyMs * failures));
    await sleep(delayMs, undefined, { signal, ref: false }).catch(() => {});
  }
}
