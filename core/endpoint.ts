import { domainToASCII } from 'node:url';
import { invalidConfig } from './errors.ts';

export interface Endpoint {
  /** An IPv6 address keeps its brackets. */
  readonly host: string;
  readonly port: number | undefined;
}

export function parseEndpoint(text: string): Endpoint {
  const [, name = '', port] = /^(\[[\da-f:.]+\]|[^\s:/*@?#]+?)\.?(?::(\d{1,5}))?$/i.exec(text.trim()) ?? [];
  const host = domainToASCII(name);
  if (host === '' || Number(port) === 0 || Number(port) > 65_535) {
    const fix = 'Write it like "10.0.0.5:8443" or "[::1]:8443".';
    throw invalidConfig(`"${text}" is not a host with an optional port.`, fix);
  }
  return { host, port: port === undefined ? undefined : Number(port) };
}

export function parseListen(text: string): Endpoint {
  const endpoint = parseEndpoint(text);
  if (endpoint.port !== undefined) return endpoint;
  throw invalidConfig(`"${text}" has no port.`, 'Write it like 127.0.0.1:9464.');
}

export function isLoopback(host: string): boolean {
  return /^(localhost|127(\.\d+){3}|\[::1\])$/.test(host);
}

/** Returns the host without brackets, as sockets take it. */
export function bareHost({ host }: Pick<Endpoint, 'host'>): string {
  return host.replace(/^\[|\]$/g, '');
}
