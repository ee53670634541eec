// What a daemon or a lone broker does for the audit log in the background: shipping and retention.
import { setTimeout as sleep } from 'node:timers/promises';
import type { PoolOptions } from './pool.ts';

const SHIP_EVERY_MS = 1000;
const LONGEST_RETRY_MS = 30_000;
const RETIRE_EVERY_MS = 3_600_000;

/** Runs until `signal` is aborted. */
export function keepHouse({ authority, config, log }: PoolOptions, signal: AbortSignal): void {
  const repeat = async (name: string, everyMs: number, work: () => Promise<boolean>): Promise<void> => {
    for (let failures = 0; !signal.aborted;) {
      const hasMore = await work().catch((error: unknown) => {
        if (failures === 0 && !signal.aborted)
          log.error({ err: error }, `audit ${name} failed; it will be tried again`);
      });
      failures = hasMore === undefined ? failures + 1 : 0;
      const delayMs = Math.max(everyMs, Math.min(LONGEST_RETRY_MS, everyMs * failures));
      if (!hasMore) await sleep(delayMs, undefined, { signal, ref: false }).catch(() => {});
    }
  };
  if (config.audit.otlp) void repeat('shipping', SHIP_EVERY_MS, () => authority.outbound.shipAudit());
  if (config.audit.retainDays === undefined) return;
  void repeat('retention', RETIRE_EVERY_MS, async () => {
    const chains = await authority.outbound.retireAudit();
    if (chains.length > 0) log.error({ chains }, 'audit chains do not verify, and are kept past their time');
    return false;
  });
}
