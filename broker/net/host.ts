// One spelling of a host serves the decision, the dial and the certificate check.
import { isIP, isIPv4 } from 'node:net';
import { domainToASCII } from 'node:url';
import { globMatches, globsOverlap } from '../../core/glob.ts';
import { DEFAULT_PORTS, type Origin, type Target } from '../http/message.ts';

/** The broker answers for this host itself, and tells an agent what it may do. */
export const SELF_SERVICE_HOST = 'outkey.internal';

const MAX_NAME_LENGTH = 253;
const NAME = /^[\w-]{1,63}(\.[\w-]{1,63})*$/;
const PLAIN_LAST_LABEL = /(^|\.)[a-z][\w-]*$/;
const IPV6_LITERAL = /^\[[\da-f:.]+\]$/i;

export interface HostAndPort {
  readonly host: string;
  readonly port: number | undefined;
}

/**
 * Returns a host in lower case, without a final dot, and with IPv6 compressed in brackets. Returns undefined for
 * anything that resolvers disagree on.
 */
export function canonicalHost(text: string): string | undefined {
  if (IPV6_LITERAL.test(text)) return domainToASCII(text) || undefined;
  const name = text.replace(/\.$/, '');
  if (name.length > MAX_NAME_LENGTH || !NAME.test(name)) return undefined;
  const host = name.toLowerCase();
  // Most names are plainly neither a number nor Punycode, and the URL parser is slow.
  if (PLAIN_LAST_LABEL.test(host) && !host.includes('xn--')) return host;
  // The URL standard rewrites or rejects every numeric form but the dotted quad: 0x7f.1, 2130706433, 010.0.0.1.
  return domainToASCII(host) === host ? host : undefined;
}

/** Reads `host` or `host:port`. */
export function parseAuthority(text: string, readHost = canonicalHost): HostAndPort | undefined {
  const [, name = '', digits] = /^(\[[^\]]*\]|[^:]*)(?::(\d{1,5}))?$/.exec(text) ?? [];
  const host = readHost(name);
  const port = digits === undefined ? undefined : Number(digits);
  return host === undefined || port === 0 || (port ?? 0) > 65_535 ? undefined : { host, port };
}

/**
 * Reads a host as a person writes it: international names, `*` for any characters within a label, and a first label
 * `**` for one label or more.
 */
export function canonicalHostPattern(text: string): string | undefined {
  if (IPV6_LITERAL.test(text)) return canonicalHost(text);
  const labels = text.replace(/\.$/, '').split('.');
  // Part of a label has no Punycode of its own, so such a label is left as it is, and refused below.
  const ascii = labels.map((label) => (/^\p{ASCII}*$|\*/u.test(label) ? label.toLowerCase() : domainToASCII(label)));
  const pattern = ascii.join('.');
  const sample = pattern.replace(/^\*\*\./, 'x.').replace(/(?<!\*)\*/g, 'x');
  return canonicalHost(sample) === sample ? pattern : undefined;
}

/** The labels of a host or pattern, without a first `**`, which `isDeep` stands for. */
export function labelsOf(host: string): { labels: string[]; isDeep: boolean } {
  const isDeep = host.startsWith('**.');
  return { labels: (isDeep ? host.slice('**.'.length) : host).split('.'), isDeep };
}

/** `host` may be a pattern too: then every host that it matches must match `pattern`. */
export function hostMatches(pattern: string, host: string): boolean {
  if (pattern === host) return true;
  if (!pattern.includes('*') || isIPv4(host) || host.startsWith('[')) return false;
  if (host.startsWith('**.') && !pattern.startsWith('**.')) return false;
  const labels = host.split('.');
  return everyLabel(stretchHost(pattern, labels.length), labels, globMatches);
}

export function hostsOverlap(a: string, b: string): boolean {
  const count = Math.max(a.split('.').length, b.split('.').length);
  return a === b || everyLabel(stretchHost(a, count), stretchHost(b, count), globsOverlap);
}

/** Returns a pattern's labels, with as many `*` in place of a `**` as make them `count`, and at least one. */
export function stretchHost(pattern: string, count: number): string[] {
  const { labels, isDeep } = labelsOf(pattern);
  return isDeep ? [...Array<string>(Math.max(1, count - labels.length)).fill('*'), ...labels] : labels;
}

/** The address that a canonical host spells, as sockets and certificates write it. */
export function addressOf(host: string): string | undefined {
  const bare = host.startsWith('[') ? host.slice(1, -1) : host;
  return isIP(bare) === 0 ? undefined : bare;
}

export function authorityOf({ scheme, host, port }: Origin): string {
  return port === DEFAULT_PORTS[scheme] ? host : `${host}:${port}`;
}

export function urlOf(target: Omit<Target, 'method'>): string {
  return `${target.scheme}://${authorityOf(target)}${target.path}`;
}

/** Spells a request as a policy's test would: its method, if it has one, and its URL. */
export function requestLineOf(target: Target): string {
  return `${target.method} ${urlOf(target)}`.trimStart();
}

function everyLabel(left: string[], right: string[], agree: (left: string, right: string) => boolean): boolean {
  return left.length === right.length && left.every((label, index) => agree(label, right[index] ?? ''));
}
