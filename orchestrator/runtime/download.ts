import { hash } from 'node:crypto';
import { EnvHttpProxyAgent, fetch } from 'undici';
import { messageOf, OutkeyError } from '../../core/errors.ts';

const DOWNLOAD_DEADLINE_MS = 600_000;
/** A firewall that drops packets, or a proxy that never answers, must not hold set-up for the whole deadline. */
const SILENCE_MS = 30_000;

export interface Download {
  url: string;
  algorithm: 'SHA-256' | 'SHA-512';
  digest: string;
  maxBytes: number;
  fix: string;
}

/** Gives a release's bytes only once their digest has been checked. */
export async function download(
  { url, algorithm, digest, maxBytes, fix }: Download,
  interrupted: AbortSignal,
): Promise<Buffer> {
  const dispatcher = new EnvHttpProxyAgent();
  const silent = new AbortController();
  const silence = setTimeout(() => silent.abort(new Error(`nothing came for ${SILENCE_MS / 1000} s`)), SILENCE_MS);
  const chunks: Uint8Array[] = [];
  try {
    const response = await fetch(url, {
      dispatcher,
      signal: AbortSignal.any([interrupted, silent.signal, AbortSignal.timeout(DOWNLOAD_DEADLINE_MS)]),
    });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    let bytes = 0;
    for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
      if ((bytes += chunk.length) > maxBytes) throw new Error(`it is larger than ${maxBytes} bytes`);
      chunks.push(chunk);
      silence.refresh();
    }
  } catch (error) {
    let cause = error;
    while (cause instanceof Error && cause.cause) cause = cause.cause;
    throw new OutkeyError('unavailable', `Cannot download ${url}: ${messageOf(cause)}.`, fix, { cause });
  } finally {
    clearTimeout(silence);
    await dispatcher.destroy();
  }
  const content = Buffer.concat(chunks);
  const found = hash(algorithm, content);
  if (found !== digest)
    throw new OutkeyError('corrupt_data', `${url} has the ${algorithm} ${found}, not ${digest}.`, fix);
  return content;
}
