// Keeps the values of a tenant's secrets out of the files that callers put into its guests. The values stay here.
import { setImmediate } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import type { Authority } from '../../../broker/authority.ts';
import { readAwsKeys } from '../../../broker/inject/aws-keys.ts';
import type { SecretOwner } from '../../../broker/secrets/secret-id.ts';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { holdsSecret, looksRandom } from '../../../core/secret.ts';
import { parseJson } from '../../../core/text.ts';
import { MIB } from '../../../core/units.ts';
import { pathBelowRoot } from './archive-header.ts';
import type { ArchiveEntry } from './archive.ts';
import { spellBytes } from './byte-names.ts';

/** Ordinary files hold any shorter text by chance. */
const MIN_CHARACTERS = 8;
/** A file up to this size is read whole before any of it goes on, so that it alone can be left out. */
const MAX_HELD_BYTES = 8 * MIB;
const MAX_LEFT_OUT = 1000;
/** A search can cost the product of both lengths, and tenants choose both. These bound one step to milliseconds. */
const SLICE_BYTES = 256 * 1024;
const ANCHOR_BYTES = 64;
const YIELD_AFTER_MS = 10;
const CACHE_MS = 5 * 60_000;

/**
 * A refusal tells the caller that a guess was right. So only the host's owner, who can read the store anyway, gets
 * `all`. For anyone else, a value that a person could have chosen, or that is short, is not looked for.
 */
export type Scrutiny = 'all' | 'unguessable';

/** Values are cached, so that a write does not ask the KMS for every secret again. */
const caches = new WeakMap<Authority, LRUCache<string, string[]>>();

export class SecretScreen {
  readonly #needles: readonly Buffer[];
  readonly #overlap: number;
  #yieldAt = performance.now() + YIELD_AFTER_MS;

  constructor(values: readonly string[], scrutiny: Scrutiny) {
    const wanted = values.filter((value) => (scrutiny === 'all' ? value.length >= MIN_CHARACTERS : looksRandom(value)));
    this.#needles = [...new Set(wanted)].map((value) => Buffer.from(value));
    this.#overlap = this.#needles.reduce((most, { length }) => Math.max(most, length - 1), 0);
  }

  get isEmpty(): boolean {
    return this.#needles.length === 0;
  }

  async finds(bytes: Buffer): Promise<boolean> {
    return (await this.#search(bytes, 1)).length > 0;
  }

  /** Gives the offsets in a stream at which values start, up to `most` of them. */
  async locate(source: AsyncIterable<Buffer>, most: number): Promise<number[]> {
    const offsets = new Set<number>();
    let [held, start]: [Buffer, number] = [Buffer.alloc(0), 0];
    for await (const chunk of source) {
      const bytes = Buffer.concat([held, chunk]);
      for (const at of await this.#search(bytes, most)) offsets.add(start + at);
      if (offsets.size >= most) break;
      held = bytes.subarray(Math.max(0, bytes.length - this.#overlap));
      start += bytes.length - held.length;
    }
    return [...offsets].slice(0, most);
  }

  async #search(bytes: Buffer, most: number): Promise<number[]> {
    const found: number[] = [];
    for (const needle of this.#needles) {
      const anchor = needle.subarray(0, ANCHOR_BYTES);
      for (let from = 0; from < bytes.length && found.length < most;) {
        const at = bytes.subarray(from, from + SLICE_BYTES + anchor.length - 1).indexOf(anchor);
        if (at >= 0 && bytes.subarray(from + at, from + at + needle.length).equals(needle)) found.push(from + at);
        from += at >= 0 ? at + 1 : SLICE_BYTES;
        if (performance.now() > this.#yieldAt)
          this.#yieldAt = await setImmediate().then(() => performance.now() + YIELD_AFTER_MS);
      }
    }
    return found;
  }

  /** Gives the same bytes, and throws before the first byte of a value. */
  async *pass(source: ArchiveEntry['content'], file: string): AsyncGenerator<Buffer, void> {
    let held: Buffer = Buffer.alloc(0);
    for await (const chunk of source) {
      const bytes = held.length === 0 ? chunk : Buffer.concat([held, chunk]);
      if (await this.finds(bytes)) throw holdsSecret(spellBytes(file));
      const cleared = Math.max(0, bytes.length - this.#overlap);
      held = bytes.subarray(cleared);
      if (cleared > 0) yield bytes.subarray(0, cleared);
    }
    if (held.length > 0) yield held;
  }
}

/**
 * Looks for the shared secrets, and for a subject's own. It fails if one cannot be read, since a file could then hold
 * that secret unnoticed.
 */
export async function screenFor(authority: Authority, owner: SecretOwner, scrutiny: Scrutiny): Promise<SecretScreen> {
  const shared = await valuesOf(authority, { tenant: owner.tenant });
  return new SecretScreen(
    [...shared, ...(owner.subject === undefined ? [] : await valuesOf(authority, owner))],
    scrutiny,
  );
}

async function valuesOf(authority: Authority, owner: SecretOwner): Promise<string[]> {
  const cache = caches.get(authority) ?? new LRUCache({ max: 10_000, ttl: CACHE_MS, ttlAutopurge: true });
  caches.set(authority, cache);
  const values: string[] = [];
  for (const { name, version, source } of await authority.secrets.list(owner)) {
    const key = JSON.stringify([owner, name, version]);
    const parts = cache.get(key) ?? (await read(name));
    // A source's value changes while its version does not, and sources have a cache of their own.
    if (source === null && !cache.has(key)) cache.set(key, parts);
    values.push(...parts);
  }
  // An earlier value is often still valid, and lies in a stale `.env`. An ordinary text must be free once it is removed.
  const { retired } = authority.secrets;
  for (const [name, keyIds] of await retired.keyIds(owner)) {
    const key = JSON.stringify([owner, name, keyIds]);
    if (!cache.has(key))
      cache.set(
        key,
        (await retired.list({ ...owner, name })).flatMap((value) => partsOf(value.reveal())),
      );
    values.push(...(cache.get(key) ?? []).filter(looksRandom));
  }
  return values;

  async function read(name: string): Promise<string[]> {
    const secret = await authority.secrets.open({ ...owner, name }).catch((cause: unknown) => {
      const message = `Files are checked for secrets, and "${name}" cannot be read: ${messageOf(cause)}`;
      throw new OutkeyError('unavailable', message, 'Mend its KMS or its source, or remove the secret.', { cause });
    });
    return secret ? partsOf(secret.value.reveal()) : [];
  }
}

/**
 * With `leftOut`, a file that holds a secret is named there and skipped. Without it, or for a large file, this throws.
 */
export async function* screenEntries(
  entries: AsyncIterable<ArchiveEntry>,
  screen: SecretScreen,
  leftOut: string[] | undefined,
): AsyncGenerator<ArchiveEntry, void> {
  if (screen.isEmpty) return yield* entries;
  for await (const { header, content } of entries) {
    const file = pathBelowRoot(header.name);
    // A hard link to a file that was left out has the same content, and nothing to link to.
    if (header.type === 'link' && leftOut?.includes(pathBelowRoot(header.linkname ?? ''))) {
      if (leftOut.length >= MAX_LEFT_OUT) throw holdsSecret(spellBytes(file));
      leftOut.push(file);
      continue;
    }
    if (!leftOut || leftOut.length >= MAX_LEFT_OUT || (header.size ?? 0) > MAX_HELD_BYTES) {
      yield { header, content: screen.pass(content, file || 'The file') };
      continue;
    }
    const chunks: Buffer[] = [];
    for await (const chunk of content) chunks.push(chunk);
    const whole = Buffer.concat(chunks);
    if (await screen.finds(whole)) leftOut.push(file);
    else yield { header, content: chunks };
  }
}

/** A key file is stored on one line, and lies on a disk in several. So its secret parts are looked for by themselves. */
function partsOf(value: string): string[] {
  const document = value.startsWith('{') ? parseJson(value) : undefined;
  const fields = Object.entries(document ?? {}).flatMap(([name, field]) =>
    typeof field === 'string' && /secret|password|(key|token)$/i.test(name) && !/url|uri/i.test(name) ? field : [],
  );
  const aws = value.includes('://') ? undefined : readAwsKeys(value);
  const awsParts = [aws?.secretAccessKey, aws?.sessionToken].filter((part) => part !== undefined);
  return [value, ...fields, ...awsParts].flatMap((text) => {
    const bodies = [...text.matchAll(/PRIVATE KEY-----([^-]+)-----END/g)].map(([, body = '']) => body.split(/\s+/));
    // A key's first line is much the same in all keys of its kind.
    return [text, ...bodies.flatMap((lines) => lines.findLast((line) => line.length >= 64) ?? [])];
  });
}
