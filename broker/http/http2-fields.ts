// Converts between the broker's lists of headers and the forms that node:http2 takes and gives.
import type { OutgoingHttpHeaders } from 'node:http2';
import { fromRawHeaders, type Header } from './message.ts';

export function regularFields(raw: readonly string[]): Header[] {
  return fromRawHeaders(raw).filter(({ name }) => !name.startsWith(':'));
}

export function toHttp2Fields(headers: readonly Header[]): OutgoingHttpHeaders {
  const fields = new Map<string, string[]>();
  // HTTP/2 forbids HTTP2-Settings, which a client that offered h2c may not have named in Connection.
  for (const { name, value } of headers)
    if (name !== 'http2-settings') fields.set(name, [...(fields.get(name) ?? []), unpadded(value)]);
  // Node refuses many fields if they are repeated. Joined values mean the same, except for cookies.
  const join = ([name, values]: [string, string[]]): [string, string | string[]] => [
    name,
    name.endsWith('cookie') ? values : values.join(', '),
  ];
  return Object.fromEntries([...fields].map(join));
}

/** undici leaves the space after a value in it, and HTTP/2 forbids that. `trimEnd` would also take the byte A0. */
function unpadded(value: string): string {
  let end = value.length;
  while (value[end - 1] === ' ' || value[end - 1] === '\t') end--;
  return value.slice(0, end);
}
