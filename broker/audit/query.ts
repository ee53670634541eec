import { createReadStream, existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { AUDIT_VERSION, type AuditRecord, type Outcome, type RequestFacts, type Subject } from './record.ts';

/** A request with its start and end merged, a refusal, or a count of refusals. */
export type AuditEntry = Subject &
  Partial<RequestFacts & Outcome> & { time: string; verdict: 'allow' | 'deny'; counts?: Record<string, number> };

export interface AuditFilter {
  readonly tenant: string;
  readonly sandbox?: string | undefined;
}

export interface AuditResult {
  /** Oldest first. */
  readonly entries: AuditEntry[];
  /** `file:line` of each line that is not a record of a known version. */
  readonly unreadable: string[];
}

export async function queryAudit(folder: string, filter: AuditFilter): Promise<AuditResult> {
  const result: AuditResult = { entries: [], unreadable: [] };
  const names = existsSync(folder) ? await readdir(folder) : [];
  for (const name of names.filter((file) => file.endsWith('.jsonl')).sort()) {
    await readChain(join(folder, name), filter, result);
  }
  result.entries.sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
  return result;
}

async function readChain(file: string, filter: AuditFilter, { entries, unreadable }: AuditResult): Promise<void> {
  const open = new Map<string, AuditEntry>();
  let lineNumber = 0;
  for await (const line of completeLines(file)) {
    lineNumber += 1;
    const record = parseRecord(line);
    if (!record) unreadable.push(`${file}:${lineNumber}`);
    if (record?.tenant !== filter.tenant || record.sandbox !== (filter.sandbox ?? record.sandbox)) continue;
    const { v: _v, seq: _seq, prev: _prev, hash: _hash, type: _type, ...fields } = record;
    if (record.type === 'end') {
      const entry = open.get(record.requestId);
      if (entry) Object.assign(entry, fields, { time: entry.time });
      open.delete(record.requestId);
    } else {
      const entry = { ...fields, status: 'status' in record ? record.status : null } as AuditEntry;
      if (record.type === 'start') open.set(record.requestId, entry);
      entries.push(entry);
    }
  }
}

/** A last line without its newline is still being written, or was cut by a crash. Nothing was sent on its strength. */
async function* completeLines(file: string): AsyncGenerator<string> {
  let rest = '';
  for await (const chunk of createReadStream(file, 'utf8')) {
    const lines = (rest + String(chunk)).split('\n');
    rest = lines.pop() ?? '';
    yield* lines;
  }
}

function parseRecord(line: string): (AuditRecord & { hash: string }) | undefined {
  try {
    const record = JSON.parse(line) as AuditRecord & { hash: string };
    return record.v === AUDIT_VERSION && typeof record.time === 'string' ? record : undefined;
  } catch {
    return undefined;
  }
}
