// Reads the audit log's files.
import { closeSync, existsSync, mkdirSync, openSync, readdirSync, readSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { codeOf } from '../../core/errors.ts';
import { parseJson } from '../../core/text.ts';
import { MIB } from '../../core/units.ts';
import { AUDIT_VERSION, type AuditRecord } from './record.ts';

const CHUNK_BYTES = MIB;
const NEWLINE = 0x0a;

export interface Line {
  readonly text: string;
  readonly offset: number;
  /** The line's length, with its newline. */
  readonly bytes: number;
  /** A last line without its newline is still being written, or was cut off by a crash. No request was sent for it. */
  readonly isTorn: boolean;
}

export function fileOf(folder: string, chain: string): string {
  return join(folder, `${chain}.jsonl`);
}

/** Does not create the data directory, which a running daemon must not bring back after it was moved. */
export function makeAuditFolder(folder: string): void {
  try {
    mkdirSync(folder, { mode: 0o700 });
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw error;
  }
}

/** Lists the chains that have a file, the oldest first. */
export function chainsIn(folder: string): string[] {
  const names = existsSync(folder) ? readdirSync(folder) : [];
  return names.flatMap((name) => /^(.+)\.jsonl$/.exec(name)?.[1] ?? []).sort();
}

/** Reads a file one chunk at a time. No record is longer than a chunk, so a longer line is returned in parts. */
export function* linesOf(file: string, from = 0): Generator<Line, void> {
  const fd = openSync(file, 'r');
  try {
    const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
    for (let offset = from; ;) {
      const filled = chunk.subarray(0, readSync(fd, chunk, 0, CHUNK_BYTES, offset));
      if (filled.length === 0) return;
      let start = 0;
      for (let end = filled.indexOf(NEWLINE); end !== -1; end = filled.indexOf(NEWLINE, start)) {
        yield {
          text: filled.toString('utf8', start, end),
          offset: offset + start,
          bytes: end + 1 - start,
          isTorn: false,
        };
        start = end + 1;
      }
      if (start === 0) {
        const isTorn = filled.length < CHUNK_BYTES;
        yield { text: filled.toString(), offset, bytes: filled.length, isTorn };
        if (isTorn) return;
      }
      offset += start || filled.length;
    }
  } finally {
    closeSync(fd);
  }
}

/** Where a file's last whole line ends, or 0 if there is no file. */
export function wholeLinesEnd(file: string): number {
  const size = statSync(file, { throwIfNoEntry: false })?.size ?? 0;
  if (size === 0) return 0;
  const fd = openSync(file, 'r');
  try {
    const tail = Buffer.allocUnsafe(Math.min(size, CHUNK_BYTES));
    const read = readSync(fd, tail, 0, tail.length, size - tail.length);
    return size - tail.length + tail.subarray(0, read).lastIndexOf(NEWLINE) + 1;
  } finally {
    closeSync(fd);
  }
}

export function readText(fd: number, offset: number, bytes: number): string {
  const buffer = Buffer.allocUnsafe(bytes);
  return buffer.toString('utf8', 0, readSync(fd, buffer, 0, bytes, offset));
}

/** Returns undefined unless the text is a record of a version that this Outkey knows. */
export function parseRecord(text: string): AuditRecord | undefined {
  const record = parseJson(text) as AuditRecord | null | undefined;
  const isKnown = record?.v === AUDIT_VERSION && [record.requestId, record.tenant, record.time].every(isText);
  return isKnown && Number.isFinite(Date.parse(record.time)) ? record : undefined;
}

/** Gives the fields of a line of an export, and none if it is not a JSON object. */
export function fieldsOf(text = ''): Record<string, unknown> {
  return { ...(parseJson(text) as object) };
}

function isText(value: unknown): boolean {
  return typeof value === 'string';
}
