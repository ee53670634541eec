// The archives that a template's COPY steps have sent. Each rests as it came in a private folder, until its builds end.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createWriteStream } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { OutkeyError } from '../../../../core/errors.ts';
import { MIB } from '../../../../core/units.ts';
import { freeBytes } from '../../../host/disk-space.ts';
import type { Scratch } from '../../../host/scratch.ts';
import { MAX_STEPS } from './schemas.ts';

const MAX_UPLOAD_MIB = 1024;
const MAX_TENANT_MIB = 4096;
const MAX_UPLOADS = 2 * MAX_STEPS;

export class Uploads {
  /** An upload's URL has this in it, and so is of no use to a later build. */
  readonly id = randomUUID();
  /** This counts the uploads that are still arriving too. */
  bytes = 0;
  readonly #pathsByHash = new Map<string, string>();
  readonly #discarded = new AbortController();
  readonly #scratch: Pick<Scratch, 'withFolder'>;
  #count = 0;
  #folder: Promise<string> | undefined;
  #removal: Promise<unknown> | undefined;

  constructor(scratch: Pick<Scratch, 'withFolder'>) {
    this.#scratch = scratch;
  }

  /** The caller chose the hash, and nothing can check it. */
  pathOf(hash: string): string | undefined {
    return this.#pathsByHash.get(hash);
  }

  /** `body` has `size` bytes, as HTTP sees to. `tenantBytes` are those of all the tenant's uploads. */
  async receive(hash: string, body: AsyncIterable<Buffer>, size: number, tenantBytes: number): Promise<void> {
    if (size > MAX_UPLOAD_MIB * MIB) throw tooLarge(`An upload holds at most ${MAX_UPLOAD_MIB} MiB.`);
    if (tenantBytes + size > MAX_TENANT_MIB * MIB)
      throw tooLarge(`The uploads of a tenant's unfinished builds hold at most ${MAX_TENANT_MIB} MiB.`);
    const name = String(++this.#count);
    if (this.#count > MAX_UPLOADS) throw tooLarge(`A template's unfinished builds take ${MAX_UPLOADS} uploads.`);
    this.bytes += size;
    const folder = await this.#open();
    if (tenantBytes + size > freeBytes(folder) / 2)
      throw tooLarge("The uploads would take over half of the host's free space.");
    const path = join(folder, name);
    await pipeline(body, createWriteStream(path, { flags: 'wx', mode: 0o600 }), { signal: this.#discarded.signal });
    this.#pathsByHash.set(hash, path);
  }

  async discard(): Promise<void> {
    this.#discarded.abort();
    await this.#removal;
  }

  #open(): Promise<string> {
    const { signal } = this.#discarded;
    signal.throwIfAborted();
    this.#folder ??= new Promise((resolve, reject) => {
      const discarded = once(signal, 'abort');
      this.#removal = this.#scratch.withFolder((folder) => (resolve(folder), discarded)).catch(reject);
    });
    return this.#folder;
  }
}

function tooLarge(message: string): OutkeyError {
  return new OutkeyError('too_large', message, 'Copy less, with a .dockerignore, or fetch the files in a RUN step.');
}
