// Decodes a compressed request for the rules that read it. The origin is sent the bytes that came.
import { gunzipSync, inflateSync, type Zlib } from 'node:zlib';
import { ZSTDDecoder } from 'zstddec';
import { MIB } from '../../../core/units.ts';
import { contentCodingsOf, type RequestHead } from '../../http/message.ts';
import { Refusal } from '../../net/refusal.ts';
import { hasJsonBody } from '../../policy/body.ts';
import { MAX_COMPRESSION_RATIO, MAX_INSPECTED_BYTES } from '../bounds.ts';

type Decompress = (bytes: Buffer, maxOutputLength: number) => Uint8Array | Promise<Uint8Array>;

/**
 * A server might ignore the coding and read the bytes themselves. None of these can start as JSON does, so it would find
 * nothing in them. That is not true of Brotli, nor of a form, whose fields could hide in a gzip header.
 */
const DECOMPRESSORS: ReadonlyMap<string, Decompress> = new Map<string, Decompress>([
  ['gzip', wholly(gunzipSync)],
  ['deflate', wholly(inflateSync)],
  ['zstd', unzstd],
]);

/** Returns undefined for a body that is plain, or in a coding that rules do not read. Text is one byte a character. */
export async function decompress(head: RequestHead, body: string): Promise<string | undefined> {
  const coding = contentCodingsOf(head.headers).join();
  const decompressor = DECOMPRESSORS.get(coding);
  if (!decompressor || !hasJsonBody(head)) return undefined;
  const maxBytes = Math.min(MAX_INSPECTED_BYTES, Math.max(MIB, MAX_COMPRESSION_RATIO * body.length));
  try {
    return Buffer.from(await decompressor(Buffer.from(body, 'latin1'), maxBytes)).toString('latin1');
  } catch {
    const demand = `be valid ${coding} that decodes to at most ${maxBytes} bytes`;
    throw new Refusal('unreadable_request', `A rule reads this request, so it must ${demand}.`);
  }
}

/** zlib ignores what follows the compressed data, in which another server could find a second document. */
function wholly(unzip: typeof gunzipSync): Decompress {
  return (bytes, maxOutputLength) => {
    const result = unzip(bytes, { maxOutputLength, info: true }) as unknown as { buffer: Buffer; engine: Zlib };
    if (result.engine.bytesWritten < bytes.length) throw new Error('Bytes follow the compressed data.');
    return result.buffer;
  };
}

/** Node 20 has no zstd of its own. */
async function unzstd(bytes: Buffer, maxOutputLength: number): Promise<Uint8Array> {
  const decoder = new ZSTDDecoder();
  await decoder.init();
  const decoded = decoder.decode(bytes, maxOutputLength);
  // The library reports every failure as an empty result.
  if (decoded.length === 0) throw new Error('The zstd data is damaged or too large.');
  return decoded;
}
