// The scrubber can only find a secret in a reply that is whole and in plain bytes.
import type { Transform } from 'node:stream';
import { createBrotliDecompress, createGunzip, createInflate, type Zlib } from 'node:zlib';
import { contentCodingsOf, type Header, valuesOf, without } from '../../http/message.ts';
import { Refusal } from '../../net/refusal.ts';
import type { Permit } from '../../policy/model.ts';
import { FREE_DECODED_BYTES, MAX_COMPRESSION_RATIO } from '../bounds.ts';
import type { Reply } from '../upstream/forward.ts';

export type Decoder = Transform & Zlib;

/** Decoded bytes, or else an encoded chunk all of whose decoded bytes have been given. */
export type DecodingStep = { readonly decoded: Buffer } | { readonly encoded: Buffer };

const DECODERS: ReadonlyMap<string, () => Decoder> = new Map([
  ['gzip', createGunzip],
  ['x-gzip', createGunzip],
  ['deflate', createInflate],
  ['br', createBrotliDecompress],
]);

/** Charsets that do not spell ASCII as ASCII. */
const WIDE_CHARSET = /charset\s*=\s*"?(utf-?(7|16|32)|ucs|unicode|ebcdic|(cp|ibm)-?(037|500|1047))/i;

/** Refuses a reply that cannot be read. Returns a decoder if the origin compressed it, though it was asked not to. */
export function requireScannable({ status, headers }: Reply, permits: readonly Permit[]): Decoder | undefined {
  if (status === 206 && !permits.includes('ranges'))
    throw unscannable('is only part of a resource', ' If that is safe here, add `permit: ranges` to the rule.');
  if (valuesOf(headers, 'content-type').some((type) => WIDE_CHARSET.test(type)))
    throw unscannable('is in a wide charset');
  const codings = contentCodingsOf(headers);
  if (codings.length === 0) return undefined;
  const createDecoder = codings.length === 1 ? DECODERS.get(codings.join()) : undefined;
  if (!createDecoder) throw unscannable('has a Content-Encoding other than gzip, deflate or br');
  return createDecoder();
}

/** Returns the reply in plain bytes. */
export function decodeReply(reply: Reply): Reply {
  const decoder = requireScannable(reply, []);
  if (!decoder) return reply;
  async function* body(steps: AsyncIterable<DecodingStep>): AsyncGenerator<Buffer> {
    for await (const step of steps) if ('decoded' in step) yield step.decoded;
  }
  return { ...reply, body: body(decode(reply.body, decoder)), headers: asDecoded(reply.headers) };
}

export function asDecoded(headers: readonly Header[]): Header[] {
  return without(headers, 'content-encoding', 'content-length', 'content-md5', 'content-digest');
}

/** Memory is bounded by the guest's reading. The ratio bounds the work that a few bytes can cause. */
export async function* decode(body: AsyncIterable<Buffer>, decoder: Decoder): AsyncGenerator<DecodingStep, void> {
  let decodedBytes = 0;
  let wake = (): void => {};
  decoder.on('readable', () => wake()).on('error', () => wake());
  async function* outputOf(give: (done: () => void) => void): AsyncGenerator<DecodingStep> {
    let isDone = false;
    give(() => ((isDone = true), wake()));
    for (;;) {
      const decoded = decoder.read() as Buffer | null;
      if (decoder.errored) throw decoder.errored;
      if (decoded === null && isDone) return;
      if (decoded === null) await new Promise<void>((resolve) => (wake = resolve));
      else if ((decodedBytes += decoded.length) <= limitFor(decoder)) yield { decoded };
      else throw unscannable(`is compressed to less than 1/${MAX_COMPRESSION_RATIO} of its size`);
    }
  }
  try {
    let encodedBytes = 0;
    for await (const encoded of body) {
      encodedBytes += encoded.length;
      yield* outputOf((done) => decoder.write(encoded, done));
      // zlib stops at padding, past which another client would read on.
      const unread = encodedBytes - decoder.bytesWritten;
      if (unread > 0 && encoded.subarray(-unread).some(Boolean)) throw unscannable('goes on after its compressed data');
      yield { encoded };
    }
    // Servers label even an empty body as compressed, and zlib takes that for one cut short.
    if (encodedBytes > 0) yield* outputOf((done) => (decoder.readableEnded ? done() : decoder.once('end', done).end()));
  } finally {
    decoder.destroy();
  }
}

function limitFor({ bytesWritten }: Decoder): number {
  return Math.max(FREE_DECODED_BYTES, MAX_COMPRESSION_RATIO * bytesWritten);
}

export function unscannable(cause: string, wayOut = ''): Refusal {
  return new Refusal(
    'unscannable_reply',
    `The reply ${cause}, so it cannot be checked for secrets and is withheld.${wayOut}`,
  );
}
