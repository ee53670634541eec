// The parts of an HTTP message that the broker reads and rewrites. Their text holds one byte a character.

export interface Header {
  /** The name in lower case. */
  readonly name: string;
  /** The name as the sender wrote it. */
  readonly spelling: string;
  readonly value: string;
}

export interface RequestHead {
  readonly headers: readonly Header[];
  readonly path: string;
  /** What follows the "?", if there is one. */
  readonly query: string | undefined;
  /** The whole body, if it was read. */
  readonly body?: string | undefined;
  /** What a compressed body decodes to, if a rule reads it. */
  readonly decodedBody?: string | undefined;
}

export type Scheme = 'http' | 'https' | 'postgres';

export const DEFAULT_PORTS: Readonly<Record<Scheme, number>> = { http: 80, https: 443, postgres: 5432 };

export interface Origin {
  readonly scheme: Scheme;
  /** The host in its canonical form. */
  readonly host: string;
  readonly port: number;
}

export interface Target extends Origin {
  /** Empty for a PostgreSQL session. */
  readonly method: string;
  /** The path as it will be sent, without the query. A PostgreSQL session's names its database. */
  readonly path: string;
  /** True for a GET that asks for a WebSocket, inside which anything can be sent. */
  readonly isWebSocket?: boolean | undefined;
}

/** RFC 9110, section 7.6.1, and the fields addressed to a proxy. */
const HOP_BY_HOP = new Set([
  'connection',
  'keep-alive',
  'proxy-authenticate',
  'proxy-authorization',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
]);

const NO_CODING = ['identity', 'none', 'binary', 'utf-8', 'utf8'];

export const FORM_TYPE = 'application/x-www-form-urlencoded';

export function isReservedHeader(name: string): boolean {
  return HOP_BY_HOP.has(name) || ['host', 'content-length', 'expect', 'accept-encoding'].includes(name);
}

export function fromRawHeaders(raw: readonly string[]): Header[] {
  const headers: Header[] = [];
  for (let index = 0; index < raw.length; index += 2) {
    const spelling = raw[index] ?? '';
    headers.push({ name: spelling.toLowerCase(), spelling, value: raw[index + 1] ?? '' });
  }
  return headers;
}

export function toRawHeaders(headers: readonly Header[]): string[] {
  const raw: string[] = [];
  for (const { spelling, value } of headers) raw.push(spelling, value);
  return raw;
}

export function valuesOf(headers: readonly Header[], name: string): string[] {
  const values: string[] = [];
  for (const header of headers) if (header.name === name) values.push(header.value);
  return values;
}

/** The items of a comma-separated field, in lower case. */
export function tokensOf(headers: readonly Header[], name: string): string[] {
  const values = valuesOf(headers, name);
  if (values.length === 0) return values;
  const joined = values.join().toLowerCase();
  const items = joined.includes(',') ? joined.split(',') : [joined];
  return items.map((item) => item.trim()).filter((item) => item !== '');
}

/** Lists the codings of a message's content. Some servers write a charset there, or "none", and mean no coding. */
export function contentCodingsOf(headers: readonly Header[]): string[] {
  return tokensOf(headers, 'content-encoding').filter((coding) => !NO_CODING.includes(coding));
}

export function isEventStream(headers: readonly Header[]): boolean {
  return valuesOf(headers, 'content-type').some((type) => /^text\/event-stream/i.test(type));
}

export function without(headers: readonly Header[], ...names: readonly string[]): Header[] {
  return headers.filter(({ name }) => !names.includes(name));
}

export function withHeader(headers: readonly Header[], name: string, value: string): Header[] {
  return [...without(headers, name), { name, spelling: name, value }];
}

export function withBody<Head extends RequestHead>(head: Head, body: string | undefined): Head {
  return body === head.body ? head : { ...head, body };
}

/** Drops the hop-by-hop fields. `Content-Length` stays even if `Connection` names it. */
export function endToEnd(headers: readonly Header[]): Header[] {
  const tokens = tokensOf(headers, 'connection');
  if (tokens.every((name) => HOP_BY_HOP.has(name))) return headers.filter(({ name }) => !HOP_BY_HOP.has(name));
  const named = new Set(tokens);
  return headers.filter(({ name }) => !HOP_BY_HOP.has(name) && (name === 'content-length' || !named.has(name)));
}

export function mediaTypeOf({ headers }: RequestHead): string {
  return valuesOf(headers, 'content-type')[0]?.split(/[;, ]/, 1)[0]?.toLowerCase() ?? '';
}

export function hasFormBody(request: RequestHead): boolean {
  return mediaTypeOf(request) === FORM_TYPE;
}
