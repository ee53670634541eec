import { randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { TokenBucket } from '../../../core/token-bucket.ts';
import type { AuditEvent, Finding, Outcome, RequestFacts, Attribution } from '../record.ts';
import type { Counters } from './counters.ts';
import type { AuditWriter } from './writer.ts';

const MINUTE_MS = 60_000;
const COUNT_INTERVAL_MS = 5000;
const REFUSALS_SHARE = 1 / 16;
const NAME_REPEAT_MS = 300_000;
const MAX_TEXT_LENGTH = 2048;
const MAX_RECENT_REFUSALS = 50;

/**
 * Writes one sandbox's audit records. Refusals have a separate budget, so that a flood of them stops no allowed
 * request.
 */
export class SandboxAuditLogger {
  /** The latest refusals, the newest last. The guest can read them at outkey.internal. */
  readonly recentRefusals: object[] = [];
  readonly #writer: AuditWriter;
  readonly #attribution: Attribution;
  readonly #onLoss: (error: unknown) => void;
  readonly #requestBytes: TokenBucket;
  readonly #refusalBytes: TokenBucket;
  readonly #nameBytes: TokenBucket;
  readonly #counters: Counters;
  #names: LRUCache<string, true> | undefined;
  #counts: Record<string, number> = {};
  readonly #countedFindings = new Set<Finding>();
  #countTimer: NodeJS.Timeout | undefined;

  /** `onLoss` is called for a record that could not be written when it was too late to refuse the request. */
  constructor(
    { writer, counters }: { writer: AuditWriter; counters: Counters },
    attribution: Attribution,
    bytesPerMinute: number,
    onLoss: (error: unknown) => void,
  ) {
    this.#writer = writer;
    this.#counters = counters;
    this.#attribution = attribution;
    this.#onLoss = onLoss;
    this.#requestBytes = new TokenBucket(bytesPerMinute, MINUTE_MS);
    this.#refusalBytes = new TokenBucket(bytesPerMinute * REFUSALS_SHARE, MINUTE_MS);
    this.#nameBytes = new TokenBucket(bytesPerMinute * REFUSALS_SHARE, MINUTE_MS);
  }

  get isOverBudget(): boolean {
    return this.#requestBytes.isEmpty;
  }

  /** Throws `audit_unavailable` if the record was not written to a file that has a name. */
  async start(facts: RequestFacts): Promise<void> {
    await this.#writer.ready();
    this.#counters.noteFindings(facts.findings);
    this.#requestBytes.spend(
      this.#writer.append(this.#attribution, { type: 'start', ...facts, path: clip(facts.path) }),
    );
  }

  end(requestId: string, outcome: Outcome): void {
    this.#counters.note(outcome);
    this.#requestBytes.spend(this.#tryAppend({ type: 'end', requestId, ...outcome }));
  }

  refusal(facts: RequestFacts, outcome: Outcome & { error: string; reason: string }): void {
    const event = {
      type: 'refusal',
      ...facts,
      ...outcome,
      path: clip(facts.path),
      reason: clip(outcome.reason),
    } as const;
    const { requestId, method, host, path, operations, rule, error, reason } = event;
    const told = { time: new Date().toISOString(), requestId, method, host, path, operations, rule, error, reason };
    if (this.recentRefusals.push(told) > MAX_RECENT_REFUSALS) this.recentRefusals.shift();
    this.#counters.note(event);
    const bytes = this.#refusalBytes.isEmpty ? 0 : this.#tryAppend(event);
    this.#refusalBytes.spend(bytes);
    if (bytes === 0) this.#count(outcome.error, event.findings);
  }

  /** Records a name that the guest looked up. It is recorded again only when the answer's time to live has passed. */
  name(host: string): void {
    this.#names ??= new LRUCache({ max: 256, ttl: NAME_REPEAT_MS });
    if (this.#names.has(host)) return;
    this.#names.set(host, true);
    if (this.#nameBytes.isEmpty) this.#count('dns_query');
    else this.#nameBytes.spend(this.#tryAppend({ type: 'dns', requestId: randomUUID(), host }));
  }

  /** Writes the refusals that so far are only counted. */
  flush(): void {
    clearTimeout(this.#countTimer);
    this.#countTimer = undefined;
    if (Object.keys(this.#counts).length === 0) return;
    const findings = [...this.#countedFindings];
    const counted = { counts: this.#counts, ...(findings.length > 0 && { findings }) };
    if (this.#tryAppend({ type: 'suppressed', requestId: randomUUID(), verdict: 'deny', ...counted }) === 0) return;
    this.#counts = {};
    this.#countedFindings.clear();
  }

  #count(cause: string, findings: readonly Finding[] = []): void {
    for (const finding of findings) this.#countedFindings.add(finding);
    this.#counts[cause] = (this.#counts[cause] ?? 0) + 1;
    this.#countTimer ??= setTimeout(() => this.flush(), COUNT_INTERVAL_MS);
  }

  #tryAppend(event: AuditEvent): number {
    try {
      return this.#writer.append(this.#attribution, event);
    } catch (error) {
      if (event.type !== 'refusal') this.#onLoss(error);
      return 0;
    }
  }
}

function clip<Text extends string | null>(text: Text): Text | string {
  return text !== null && text.length > MAX_TEXT_LENGTH ? `${text.slice(0, MAX_TEXT_LENGTH)}…` : text;
}
