// Sends the log's records to an OpenTelemetry collector, as OTLP over HTTP in JSON. The log itself is the queue.
import { statSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { z } from 'zod';
import { OutkeyError } from '../../../core/errors.ts';
import { parseJson } from '../../../core/text.ts';
import type { BrokerStore } from '../../store/tables.ts';
import { chainsIn, fileOf, type Line, linesOf, parseRecord } from '../files.ts';
import type { AuditRecord, Outcome, RequestFacts } from '../record.ts';
import type { Chains } from '../sign/chains.ts';
import { SandboxOwners } from './owners.ts';

/** Escaped and wrapped, a batch is up to three times as large, and some collectors take under a million bytes. */
const BATCH_BYTES = 256 * 1024;
const SEVERITY = { info: 9, warn: 13 };
const [BAD_REQUEST, TOO_LARGE] = [400, 413];

const replySchema = z.object({ partialSuccess: z.object({ rejectedLogRecords: z.coerce.number() }) });

type SendBatch = (body: string) => Promise<{ status: number; text: string }>;

/** Is told of records that the collector will not take, which no retry would change. */
export type Report = (problem: OutkeyError) => void;

export class Shipper {
  readonly #store: BrokerStore;
  readonly #chains: Pick<Chains, 'folder' | 'writer'>;
  readonly #send: SendBatch;
  /** OTLP forbids sending a refused batch again, and no record is skipped, so these chains wait for a restart. */
  readonly #halted = new Set<string>();
  readonly #owners: SandboxOwners;
  #batchBytes = BATCH_BYTES;

  constructor(store: BrokerStore, chains: Pick<Chains, 'folder' | 'writer'>, send: SendBatch) {
    this.#store = store;
    this.#chains = chains;
    this.#send = send;
    this.#owners = new SandboxOwners(chains.folder);
  }

  /** Sends one batch from each chain that has new records, and says whether more are waiting. One may go twice. */
  async ship(report: Report): Promise<boolean> {
    const { folder, writer } = this.#chains;
    const all = this.#store.selectFrom('audit_chains').select(['id', 'shipped_bytes']);
    const rows = await (writer === null ? all : all.where('writer', '=', writer)).execute();
    const shipped = new Map(rows.map((row) => [row.id, row.shipped_bytes]));
    const waiting = chainsIn(folder).flatMap((chain) => {
      const from = shipped.get(chain);
      if (from === undefined || this.#halted.has(chain)) return [];
      return (statSync(fileOf(folder, chain), { throwIfNoEntry: false })?.size ?? 0) > from ? { chain, from } : [];
    });
    // A sandbox's creation and its requests are in different chains, and either may come first.
    for (const { chain, from } of waiting) {
      this.#owners.learn(batchFrom(fileOf(folder, chain), from, this.#batchBytes));
      await setImmediate();
    }
    let hasMore = false;
    for (const { chain, from } of waiting) if (await this.#shipBatch(chain, from, report)) hasMore = true;
    return hasMore;
  }

  async #shipBatch(chain: string, from: number, report: Report): Promise<boolean> {
    const lines = batchFrom(fileOf(this.#chains.folder, chain), from, this.#batchBytes);
    const bytes = lines.reduce((sum, line) => sum + line.bytes, 0);
    if (lines.length === 0) return false;
    const parsed = lines.map((line) => parseRecord(line.text));
    const owners = await this.#owners.of(parsed);
    const logRecords = lines.map((line, index) => logRecordOf(chain, line.text, parsed[index], owners[index]));
    const { status, text } = await this.#send(JSON.stringify(exportRequest(logRecords)));
    const records = `the ${lines.length} records from byte ${from} of chain ${chain}`;
    if (status === TOO_LARGE && lines.length > 1) {
      this.#batchBytes = Math.ceil(Math.min(this.#batchBytes, bytes) / 2);
      return true;
    }
    if (status === TOO_LARGE || status === BAD_REQUEST) {
      this.#halted.add(chain);
      const fix = "See the collector's log, mend that, and restart Outkey. The records are kept until then.";
      report(new OutkeyError('unavailable', `The collector refused ${records}, with status ${status}.`, fix));
      return false;
    }
    if (status >= 300)
      throw new OutkeyError('unavailable', `The collector answered ${status}.`, 'Check audit.otlp in config.yaml.');

    const rejected = replySchema.safeParse(parseJson(text)).data?.partialSuccess.rejectedLogRecords;
    const fix = "See the collector's log. `outkey audit export` gives them again.";
    if (rejected) report(new OutkeyError('unavailable', `The collector dropped ${rejected} of ${records}.`, fix));
    await this.#store
      .updateTable('audit_chains')
      .set({ shipped_bytes: from + bytes })
      .where('id', '=', chain)
      .where('shipped_bytes', '<', from + bytes)
      .execute();
    return bytes >= this.#batchBytes;
  }
}

export async function isShipped(store: BrokerStore, folder: string, chain: string): Promise<boolean> {
  const row = await store.selectFrom('audit_chains').select('shipped_bytes').where('id', '=', chain).executeTakeFirst();
  return batchFrom(fileOf(folder, chain), row?.shipped_bytes ?? 0, 1).length === 0;
}

/** The last line may end past `bytes`. */
function batchFrom(file: string, from: number, bytes: number): Line[] {
  const lines: Line[] = [];
  for (const line of linesOf(file, from)) {
    if (line.isTorn || line.offset - from >= bytes) break;
    lines.push(line);
  }
  return lines;
}

function logRecordOf(chain: string, text: string, record: AuditRecord | undefined, owner: string | undefined): object {
  const { type, seq, requestId, tenant, sandbox } = record ?? {};
  const { effect, model, inputTokens, outputTokens } = (record ?? {}) as Partial<RequestFacts & Outcome>;
  return {
    timeUnixNano: `${record ? Date.parse(record.time) : Date.now()}000000`,
    severityNumber: !record || ('verdict' in record && record.verdict === 'deny') ? SEVERITY.warn : SEVERITY.info,
    // The body is the unchanged line, so that the collector's side can verify the chain too.
    body: { stringValue: text },
    attributes: attributes({
      'outkey.chain': chain,
      'outkey.seq': seq,
      'outkey.type': type,
      'outkey.request_id': requestId,
      'outkey.tenant': tenant,
      'outkey.sandbox': sandbox,
      'outkey.owner': owner,
      'outkey.effect': effect,
      'outkey.model': model,
      'outkey.input_tokens': inputTokens,
      'outkey.output_tokens': outputTokens,
    }),
  };
}

function exportRequest(logRecords: readonly object[]): object {
  const resource = { attributes: attributes({ 'service.name': 'outkey' }) };
  return { resourceLogs: [{ resource, scopeLogs: [{ scope: { name: 'outkey.audit' }, logRecords }] }] };
}

function attributes(values: Record<string, string | number | null | undefined>): object[] {
  return Object.entries(values).flatMap(([key, value]) => {
    if (value === undefined || value === null) return [];
    return { key, value: typeof value === 'number' ? { intValue: String(value) } : { stringValue: value } };
  });
}
