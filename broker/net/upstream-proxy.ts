// A company's own proxy. Even plain HTTP is tunnelled where the proxy allows it, so that the proxy rewrites nothing.
import { once } from 'node:events';
import { type IncomingMessage, request as newRequest } from 'node:http';
import type { Socket } from 'node:net';
import { unescape } from 'node:querystring';
import { connect as connectTls, type SecureContext } from 'node:tls';
import type { UpstreamConfig } from '../../core/config.ts';
import type { Endpoint } from '../../core/endpoint.ts';
import { codeOf } from '../../core/errors.ts';
import type { Origin } from '../http/message.ts';
import { addressOf } from './host.ts';
import { Refusal } from './refusal.ts';

const TUNNEL_REFUSALS = [400, 403, 405, 501];

export type DialTarget = Pick<Origin, 'host' | 'port'>;

/** Where the operator wants an origin dialled instead. */
export function mappingOf({ host, port }: DialTarget, { hosts }: UpstreamConfig): Endpoint | undefined {
  return hosts.get(`${host}:${port}`) ?? hosts.get(host);
}

export function proxyFor(origin: DialTarget, config: UpstreamConfig): URL | undefined {
  const { host } = origin;
  const { proxy, noProxy } = config;
  if (proxy === undefined || mappingOf(origin, config)) return undefined;
  // A proxy would take localhost for itself. When it is dialled directly, the address guard checks it.
  const isDirect = [...noProxy, 'localhost'].some((domain) => host === domain || host.endsWith(`.${domain}`));
  return isDirect ? undefined : new URL(proxy);
}

/** The proxy answered CONNECT with a refusal that is not about its password. */
export class TunnelRefused extends Refusal {
  readonly proxy: URL;

  constructor(proxy: URL, { error, message }: Refusal) {
    super(error, message);
    this.proxy = proxy;
  }
}

export function proxyFields({ username, password }: URL): Record<string, string> {
  const pair = Buffer.from(`${unescape(username)}:${unescape(password)}`).toString('base64');
  return username ? { 'proxy-authorization': `Basic ${pair}` } : {};
}

/** Returns the socket over which the proxy takes requests. */
export function speakTo(proxy: URL, socket: Socket, secureContext: SecureContext): Socket {
  if (proxy.protocol !== 'https:') return socket;
  const address = addressOf(proxy.hostname);
  const names = { host: address ?? proxy.hostname, servername: address ? '' : proxy.hostname };
  return connectTls({ ...names, secureContext, socket }).on('error', () => {});
}

export async function tunnelThrough(
  toProxy: Socket,
  { proxy, origin: { host, port } }: { proxy: URL; origin: DialTarget },
  signal: AbortSignal,
): Promise<Socket> {
  const authority = `${host}:${port}`;
  const headers = { host: authority, ...proxyFields(proxy) };
  const request = newRequest({ createConnection: () => toProxy, method: 'CONNECT', path: authority, headers });
  const connected = once(request.on('error', () => {}).end(), 'connect', { signal });
  const [reply, socket, early] = (await connected.catch((error: unknown) => {
    request.destroy();
    toProxy.destroy();
    throw proxyFailure(host, `cannot be reached (${signal.aborted ? 'no answer in time' : codeOf(error)})`);
  })) as [IncomingMessage, Socket, Buffer];
  socket.on('error', () => {}).unshift(early);
  if (Math.floor((reply.statusCode ?? 0) / 100) === 2) return socket;
  socket.destroy();
  const failure = proxyFailure(host, `answered ${reply.statusCode}`);
  throw TUNNEL_REFUSALS.includes(reply.statusCode ?? 0) ? new TunnelRefused(proxy, failure) : failure;
}

export function proxyFailure(host: string, cause: string): Refusal {
  const fix = 'The operator should check upstream.proxy in config.yaml, and that it allows this host and port.';
  return new Refusal('upstream_unreachable', `Cannot connect to ${host}: the upstream proxy ${cause}. ${fix}`);
}
