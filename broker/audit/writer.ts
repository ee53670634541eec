import { createHash } from 'node:crypto';
import { closeSync, fdatasync, fdatasyncSync, fsyncSync, ftruncateSync, mkdirSync, openSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { codeOf, messageOf, OutkeyError } from '../../core/errors.ts';
import { AUDIT_VERSION, type AuditEvent, type AuditRecord, type Subject } from './record.ts';

const SYNC_DELAY_MS = 50;

/** Appends to one hash chain, in a file that no other writer shares. */
export class AuditWriter {
  readonly #fd: number;
  #size = 0;
  #seq = 0;
  /** The first record links to the chain's id, so that a file cannot pass for another. */
  #prev: string;
  #syncTimer: NodeJS.Timeout | undefined;
  /** Set once the file can no longer be trusted to hold what was written. */
  #broken: unknown;

  constructor(folder: string, chain: string) {
    this.#prev = chain;
    try {
      mkdirSync(folder, { recursive: true, mode: 0o700 });
      this.#fd = openSync(join(folder, `${chain}.jsonl`), 'ax', 0o600);
      const directory = openSync(folder, 'r');
      fsyncSync(directory);
      closeSync(directory);
    } catch (cause) {
      const message = `Cannot start an audit log in ${folder}: ${messageOf(cause)}.`;
      throw new OutkeyError('audit_unavailable', message, 'Make it a folder that you can write.', { cause });
    }
  }

  /** Returns the record's size once the kernel has all of it. Otherwise it throws, and leaves no part behind. */
  append(subject: Subject, event: AuditEvent): number {
    if (this.#broken) throw unavailable(this.#broken);
    const time = new Date().toISOString();
    const record: AuditRecord = { v: AUDIT_VERSION, seq: this.#seq, prev: this.#prev, time, ...subject, ...event };
    const json = JSON.stringify(record);
    const hash = createHash('sha256').update(json).digest('hex');
    const line = Buffer.from(`${json.slice(0, -1)},"hash":"${hash}"}\n`);
    try {
      for (let written = 0; written < line.length;) written += writeSync(this.#fd, line, written);
    } catch (cause) {
      this.#dropPartialLine();
      throw unavailable(cause);
    }
    this.#size += line.length;
    this.#seq += 1;
    this.#prev = hash;
    this.#syncTimer ??= setTimeout(() => this.#sync(), SYNC_DELAY_MS);
    return line.length;
  }

  close(): void {
    clearTimeout(this.#syncTimer);
    this.#broken = new Error('it is closed');
    fdatasyncSync(this.#fd);
    closeSync(this.#fd);
  }

  #dropPartialLine(): void {
    try {
      ftruncateSync(this.#fd, this.#size);
    } catch (error) {
      this.#broken = error;
    }
  }

  #sync(): void {
    this.#syncTimer = undefined;
    fdatasync(this.#fd, (error) => (this.#broken ??= error));
  }
}

function unavailable(cause: unknown): OutkeyError {
  const message = `The audit log cannot be written (${codeOf(cause) ?? messageOf(cause)}), so nothing is sent.`;
  return new OutkeyError('audit_unavailable', message, 'Free space on the host, or restart Outkey.', { cause });
}
