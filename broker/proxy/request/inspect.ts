// Reads a request's body, where a rule, a key's slot or a signature needs it. Every other body is streamed.
import type { Readable } from 'node:stream';
import { contentCodingsOf, type RequestHead, tokensOf } from '../../http/message.ts';
import { injectorFor } from '../../inject/kinds.ts';
import type { CancelToken } from '../../net/cancel-token.ts';
import { Refusal } from '../../net/refusal.ts';
import type { Credential } from '../../policy/model.ts';
import { MAX_INSPECTED_BYTES_AT_ONCE } from '../bounds.ts';

/** Whether the body must be read. Throws if it must be read and cannot be. */
export function mayHoldKey(head: RequestHead, credentials: readonly Credential[]): boolean {
  const readers = credentials.flatMap(({ inject }) => inject.flatMap((slot) => injectorFor(slot).readsBody ?? []));
  if (readers.length === 0) return false;
  // Servers differ on which of two types counts.
  if (tokensOf(head.headers, 'content-type').length > 1) throw unreadable('have one Content-Type');
  if (!readers.some((readsBody) => readsBody(head))) return false;
  if (contentCodingsOf(head.headers).length > 0) throw unreadable('not be compressed');
  return true;
}

/** Bounds the memory that one sandbox's request bodies take. */
export class BodyBuffers {
  readonly #held = new Map<Readable, number>();
  #total = 0;

  /**
   * Reads the body, one byte a character. Past `maxBytes` it stops, and puts back what it took. The bytes count against
   * the sandbox's share until `release`.
   */
  read(body: Readable, maxBytes: number, cancelToken: CancelToken): Promise<{ text: string; isWhole: boolean }> {
    this.release(body);
    const reading = new Promise<{ text: string; isWhole: boolean }>((resolve, reject) => {
      let text = '';
      const take = (chunk: Buffer): void => {
        const refusal = this.#objection(chunk.length);
        if (refusal || !this.#held.has(body)) {
          body.off('data', take);
          return reject(refusal);
        }
        text += chunk.toString('latin1');
        this.#held.set(body, text.length);
        this.#total += chunk.length;
        if (text.length <= maxBytes) return;
        body.off('data', take).pause().unshift(Buffer.from(text, 'latin1'));
        resolve({ text, isWhole: false });
      };
      this.#held.set(body, 0);
      body
        .on('data', take)
        .once('end', () => resolve({ text, isWhole: true }))
        .resume();
    });
    return cancelToken.race(reading);
  }

  /** Counts more bytes for a body that was read, or refuses them. */
  add(body: Readable, bytes: number): void {
    const refusal = this.#objection(bytes);
    if (refusal) throw refusal;
    this.#held.set(body, (this.#held.get(body) ?? 0) + bytes);
    this.#total += bytes;
  }

  /** Does nothing for a body that was not read. */
  release(body: Readable): void {
    this.#total -= this.#held.get(body) ?? 0;
    this.#held.delete(body);
  }

  #objection(more: number): Refusal | undefined {
    if (this.#total + more <= MAX_INSPECTED_BYTES_AT_ONCE) return undefined;
    return new Refusal('inspection_budget', 'Too many bodies are being checked at once. Send fewer at a time.');
  }
}

export function unreadable(demand: string): Refusal {
  return new Refusal('unsupported_request', `This body could hold a key, so it must ${demand}.`);
}

export function tooLarge(maxBytes: number): Refusal {
  return new Refusal(
    'body_too_large',
    `This body must be read whole before it is sent, so it may have at most ${maxBytes} bytes.`,
  );
}
