import type { IncomingMessage } from 'node:http';

export type Header = [name: string, value: string];

/** Writes out the head of a request that Node has parsed, and so has found free of stray line breaks. */
export function headOf({ method, url, httpVersion }: IncomingMessage, headers: readonly Header[]): Buffer {
  const lines = headers.map(([name, value]) => `${name}: ${value}\r\n`);
  return Buffer.from(`${method} ${url} HTTP/${httpVersion}\r\n${lines.join('')}\r\n`, 'latin1');
}

export function headersOf({ rawHeaders }: IncomingMessage): Header[] {
  return rawHeaders.flatMap((name, at): Header[] => (at % 2 === 0 ? [[name, rawHeaders[at + 1] ?? '']] : []));
}
