// What a daemon or a lone broker does in the background: keeping the store and the audit log, and reporting lapses.
import type { Logger } from 'pino';
import type { Config } from '../../core/config.ts';
import { repeat } from '../../core/repeat.ts';
import { DAY_MS } from '../../core/units.ts';
import type { Authority } from '../authority.ts';

const PRESIGN_EVERY_MS = 10_000;
const ARCHIVE_EVERY_MS = 5000;
const SHIP_EVERY_MS = 1000;
const CONSENTS_EVERY_MS = 2000;
const RETIRE_EVERY_MS = 3_600_000;
/** Pruning reads every counter, and what it deletes has long been out of use. */
const PRUNE_EVERY_MS = 3_600_000;

/** Runs until `signal` is aborted. */
export function runMaintenance(
  { authority, config, log }: { authority: Authority; config: Config; log: Logger },
  signal: AbortSignal,
): void {
  function keep(name: string, everyMs: number, work: () => Promise<unknown>): void {
    const report = (error: unknown): void => log.error({ err: error }, `${name} failed; it will be tried again`);
    void repeat({ everyMs, signal, report }, work);
  }
  keep('audit signing ahead', PRESIGN_EVERY_MS, () => authority.auditService.chains.refillPresigned());
  if (config.fleet) keep('audit archiving', ARCHIVE_EVERY_MS, () => authority.auditService.chains.archive());
  const reportUnshipped = (err: Error): void => log.error({ err }, 'audit records did not reach the collector');
  if (config.audit.otlp) keep('audit shipping', SHIP_EVERY_MS, () => authority.outbound.shipAudit(reportUnshipped));
  keep('storing rotated refresh tokens', CONSENTS_EVERY_MS, () => authority.refreshTokens.saveRotated());
  const reportUnheard = (err: unknown): void =>
    log.error({ err }, 'the consent webhook failed; it will be tried again');
  keep('announcing lapses', CONSENTS_EVERY_MS, () => authority.outbound.announceLapses(reportUnheard));
  keep('pruning', PRUNE_EVERY_MS, () => authority.prune());
  const { retainDays } = config.audit;
  if (retainDays === undefined) return;
  keep('audit retention', RETIRE_EVERY_MS, async () => {
    const before = Date.now() - retainDays * DAY_MS;
    const chains = await authority.auditService.chains.retire(before, (chain) => authority.outbound.hasShipped(chain));
    if (chains.length > 0) log.error({ chains }, 'audit chains do not verify, and are kept past their time');
  });
}
