import { hash } from 'node:crypto';
import { closeSync, fdatasync, fdatasyncSync, fstatSync, ftruncateSync, writeSync } from 'node:fs';
import { codeOf, messageOf, OutkeyError } from '../../../core/errors.ts';
import { AUDIT_VERSION, type AuditEvent, type Attribution } from '../record.ts';

const SYNC_DELAY_MS = 50;
/** How soon the signer is asked again about a file that it has found in place. */
const RECHECK_INTERVAL_MS = 1000;

/** How far a chain has come. */
export interface ChainHead {
  readonly records: number;
  /** The first record links to the chain's id, so that a file cannot pass for another. */
  readonly hash: string;
  readonly bytes: number;
}

export interface WriterStatus {
  /** The head of what is synced to disk. Only this may be signed, or a power cut would look like truncation. */
  readonly head: ChainHead;
  /** The file has no name, or no longer holds just what was written. */
  readonly isLost: boolean;
}

/** The descriptors of a chain's file and of its second copy. The writer closes them. */
export type WriterFiles = readonly [log: number, shadow: number];

export function startOf(chain: string): ChainHead {
  return { records: 0, hash: chain, bytes: 0 };
}

/** Appends to one hash chain at a time, in a file that the audit service has made and no other writer shares. */
export class AuditWriter {
  readonly #askSigner: () => Promise<void>;
  #files: WriterFiles;
  #head: ChainHead;
  #durable: ChainHead;
  /** The lines that the second copy lacks, or undefined once a write to that copy has failed. */
  #unshadowed: Buffer[] | undefined = [];
  #syncTimer: NodeJS.Timeout | undefined;
  #asking: Promise<void> | undefined;
  #nextRecheckAt = 0;
  /** Is set once the file can no longer be trusted to hold what was written. */
  #broken: unknown;

  /** `askSigner` has a displaced file replaced through `rotate`. */
  constructor(files: WriterFiles, chain: string, askSigner: () => Promise<void>) {
    this.#files = files;
    this.#durable = this.#head = startOf(chain);
    this.#askSigner = askSigner;
  }

  status(): WriterStatus {
    return { head: this.#durable, isLost: this.#inspect() === 'lost' };
  }

  /**
   * Resolves once a record would go into a file that has a name. Call it before writing a record that permits sending.
   */
  async ready(): Promise<void> {
    const state = this.#inspect();
    if (state === 'sound' || (state === 'perhaps moved' && performance.now() < this.#nextRecheckAt)) return;
    const files = this.#files;
    this.#asking ??= this.#askSigner().finally(() => (this.#asking = undefined));
    const failure: unknown = await this.#asking.catch((error: unknown) => error);
    if (files === this.#files) this.#nextRecheckAt = performance.now() + RECHECK_INTERVAL_MS;
    if (this.#inspect() === 'lost') throw unavailable(failure ?? new Error('its file was deleted or changed'));
  }

  /** Returns the record's size once the kernel has all of it. Otherwise it throws, and leaves no part behind. */
  append({ tenant, sandbox, vmm, subject }: Attribution, event: AuditEvent): number {
    if (this.#broken) throw unavailable(this.#broken);
    const { records: seq, hash: prev, bytes } = this.#head;
    const record = { v: AUDIT_VERSION, seq, prev, time: timeNow(), tenant, sandbox, vmm, subject, ...event };
    const json = JSON.stringify(record);
    const digest = hash('sha256', json);
    const line = Buffer.from(`${json.slice(0, -1)},"hash":"${digest}"}\n`);
    try {
      writeAll(this.#files[0], line);
    } catch (cause) {
      this.#dropPartialLine();
      throw unavailable(cause);
    }
    this.#head = { records: seq + 1, hash: digest, bytes: bytes + line.length };
    this.#unshadowed?.push(line);
    this.#syncTimer ??= setTimeout(() => void this.#sync(), SYNC_DELAY_MS);
    return line.length;
  }

  /** Resolves once all that was appended is on disk. */
  async sync(): Promise<void> {
    if (!this.#broken) await this.#sync();
    if (this.#broken) throw unavailable(this.#broken);
  }

  /** Continues in another chain, and returns the last head of this one. */
  rotate(chain: string, files: WriterFiles): ChainHead {
    let unused = files;
    try {
      const last = this.#flush();
      unused = this.#files;
      this.#files = files;
      this.#unshadowed = [];
      this.#durable = this.#head = startOf(chain);
      return last;
    } finally {
      for (const fd of unused) closeSync(fd);
    }
  }

  close(): ChainHead {
    const last = this.#flush();
    this.#broken = new Error('it is closed');
    for (const fd of this.#files) closeSync(fd);
    return last;
  }

  /**
   * A jailed writer cannot look its file up by name, but a rename shows: it updates the file's ctime and not its mtime.
   */
  #inspect(): 'sound' | 'perhaps moved' | 'lost' {
    if (this.#broken) throw unavailable(this.#broken);
    const { nlink, size, ctimeMs, mtimeMs } = fstatSync(this.#files[0]);
    if (nlink === 0 || size !== this.#head.bytes) return 'lost';
    return ctimeMs > mtimeMs ? 'perhaps moved' : 'sound';
  }

  #flush(): ChainHead {
    if (this.#broken) throw unavailable(this.#broken);
    this.#catchUp();
    fdatasyncSync(this.#files[0]);
    return this.#head;
  }

  #dropPartialLine(): void {
    try {
      ftruncateSync(this.#files[0], this.#head.bytes);
    } catch (error) {
      this.#broken = error;
    }
  }

  /** The second copy is written in batches, off the path of requests. A failure costs only that copy. */
  #catchUp(): void {
    clearTimeout(this.#syncTimer);
    this.#syncTimer = undefined;
    const lines = this.#unshadowed?.splice(0);
    try {
      if (lines) writeAll(this.#files[1], Buffer.concat(lines));
    } catch {
      this.#unshadowed = undefined;
    }
  }

  async #sync(): Promise<void> {
    this.#catchUp();
    const files = this.#files;
    const head = this.#head;
    const error = await new Promise((resolve) => fdatasync(files[0], resolve));
    // A rotation has synced that file itself.
    if (files !== this.#files) return;
    this.#broken ??= error;
    if (!this.#broken && head.records > this.#durable.records) this.#durable = head;
  }
}

let lastTime = { ms: 0, text: '' };

/** Under load, several records share a millisecond, and formatting one costs as much as hashing a record. */
function timeNow(): string {
  const ms = Date.now();
  if (ms !== lastTime.ms) lastTime = { ms, text: new Date(ms).toISOString() };
  return lastTime.text;
}

function writeAll(fd: number, bytes: Buffer): void {
  for (let written = 0; written < bytes.length;) written += writeSync(fd, bytes, written);
}

function unavailable(cause: unknown): OutkeyError {
  const message = `The audit log cannot be written (${codeOf(cause) ?? messageOf(cause)}), so nothing is sent.`;
  return new OutkeyError('audit_unavailable', message, 'Free space on the host, or restart Outkey.', { cause });
}
