// The signer's own handle on a chain's file. It checks what the writer claims, and can put the file back.
import { closeSync, constants, createReadStream, createWriteStream, fstatSync, lstatSync } from 'node:fs';
import { openSync, renameSync, rmSync, statSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { syncFolder } from '../../../core/files.ts';
import { fileOf, linesOf, makeAuditFolder, readText } from '../files.ts';
import { linkOf } from '../sign/verify.ts';
import { type ChainHead, startOf, type WriterFiles } from './writer.ts';

/** This many lines take a few milliseconds to hash. */
const LINES_PER_TURN = 500;
const APPEND_ONLY = constants.O_WRONLY | constants.O_APPEND;

export type Displacement = 'deleted' | 'moved' | 'replaced' | 'truncated';

export class ChainFile<Id extends { readonly chain: string }> {
  readonly id: Id;
  readonly #path: string;
  readonly #log: number;
  /** A second copy without a name, which outlasts a truncation of the first, and goes when the chain is closed. */
  readonly #shadow: number;
  #verified: ChainHead;

  constructor(folder: string, id: Id) {
    this.id = id;
    this.#path = fileOf(folder, id.chain);
    this.#verified = startOf(id.chain);
    this.#log = openSync(this.#path, 'r');
    try {
      this.#shadow = openSync(`${this.#path}.shadow`, constants.O_RDONLY | constants.O_CREAT, 0o600);
      rmSync(`${this.#path}.shadow`, { force: true });
    } catch (error) {
      closeSync(this.#log);
      throw error;
    }
  }

  /** How far this process has itself followed the chain. It only ever moves on, and nothing else may be signed. */
  get verified(): ChainHead {
    return this.#verified;
  }

  get size(): number {
    return fstatSync(this.#log).size;
  }

  /** The caller must close the descriptors. */
  openForWriter(): WriterFiles {
    return [openSync(pathOf(this.#log), APPEND_ONLY), openSync(pathOf(this.#shadow), APPEND_ONLY)];
  }

  /** Moves on to `head` if the file's records lead there from the verified one, and says whether they do. */
  async follow(head: ChainHead): Promise<boolean> {
    const { bytes, hash } = this.#verified;
    const ending = `${hash}"}\n`;
    if (bytes > 0 && readText(this.#log, bytes - ending.length, ending.length) !== ending) return false;
    if (!isSameHead(await walk(this.#log, this.#verified, head.bytes), head)) return false;
    this.#verified = head;
    return true;
  }

  /**
   * Says what happened to the file. Returns undefined while the chain's name leads to this file, and it has not shrunk.
   */
  displacement(): Displacement | undefined {
    const held = fstatSync(this.#log);
    const named = statSync(this.#path, { throwIfNoEntry: false });
    if (named?.ino === held.ino && named.dev === held.dev)
      return held.size < this.#verified.bytes ? 'truncated' : undefined;
    if (held.nlink > 0) return 'moved';
    return named ? 'replaced' : 'deleted';
  }

  /**
   * Repairs a chain that its writer has left. Puts the longest copy that extends the verified head under the chain's
   * name. A file that had that name is kept, and its new name is returned.
   */
  async restore(): Promise<string | undefined> {
    let best: { fd: number; head: ChainHead } | undefined;
    for (const fd of [this.#log, this.#shadow]) {
      const known = await walk(fd, startOf(this.id.chain), this.#verified.bytes);
      const head = isSameHead(known, this.#verified) ? await walk(fd, known, fstatSync(fd).size) : undefined;
      if (head && head.bytes > (best?.head.bytes ?? -1)) best = { fd, head };
    }
    const isNamed = [undefined, 'truncated'].includes(this.displacement());
    const isBestInPlace = !best || (best.fd === this.#log && best.head.bytes === this.size);
    // With no sound copy, whatever the file holds is still evidence.
    const setAside =
      isNamed && isBestInPlace ? undefined : await this.#putBack(best?.fd ?? this.#log, best?.head.bytes ?? this.size);
    this.#verified = best?.head ?? this.#verified;
    return setAside;
  }

  close(): void {
    for (const fd of [this.#log, this.#shadow]) closeSync(fd);
  }

  async #putBack(fd: number, bytes: number): Promise<string | undefined> {
    const folder = dirname(this.#path);
    const draft = `${this.#path}.restoring`;
    makeAuditFolder(folder);
    try {
      const content = bytes > 0 ? createReadStream(pathOf(fd), { end: bytes - 1 }) : [];
      await pipeline(content, createWriteStream(draft, { mode: 0o600, flush: true }));
      const isTaken = (lstatSync(this.#path, { throwIfNoEntry: false })?.size ?? 0) > 0;
      const aside = `${this.#path}.displaced-${Date.now()}`;
      if (isTaken) renameSync(this.#path, aside);
      renameSync(draft, this.#path);
      syncFolder(folder);
      return isTaken ? basename(aside) : undefined;
    } finally {
      rmSync(draft, { force: true });
    }
  }
}

export function isSameHead(a: ChainHead, b: ChainHead): boolean {
  return a.records === b.records && a.hash === b.hash && a.bytes === b.bytes;
}

/** This path leads to the open file even when that has no name. */
function pathOf(fd: number): string {
  return `/proc/self/fd/${fd}`;
}

/** Follows intact records from `from`, and stops at the first that is not, or at the offset `end`. */
async function walk(fd: number, from: ChainHead, end: number): Promise<ChainHead> {
  let head = from;
  if (head.bytes >= end) return head;
  for (const { text, bytes, isTorn } of linesOf(pathOf(fd), from.bytes)) {
    const link = isTorn ? undefined : linkOf(text);
    if (link?.seq !== head.records || link.prev !== head.hash) break;
    head = { records: head.records + 1, hash: link.hash, bytes: head.bytes + bytes };
    if (head.bytes >= end) break;
    if (head.records % LINES_PER_TURN === 0) await nextTurn();
  }
  return head;
}
