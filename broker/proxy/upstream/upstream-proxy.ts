// A company's own proxy. Even plain HTTP is tunnelled, so that no reply to a guest can quote the proxy's password.
import { once } from 'node:events';
import { type IncomingMessage, request as requestPlain } from 'node:http';
import { request as requestSecure } from 'node:https';
import type { Socket } from 'node:net';
import { unescape } from 'node:querystring';
import type { SecureContext } from 'node:tls';
import type { UpstreamConfig } from '../../../core/config.ts';
import { codeOf } from '../../../core/errors.ts';
import { addressOf } from '../../policy/host.ts';
import type { Origin } from '../../policy/model.ts';
import { Refusal } from '../refusal.ts';

export function proxyFor(host: string, { proxy, noProxy }: UpstreamConfig): URL | undefined {
  // To a proxy, localhost would be itself. Dialled directly, it meets the address guard.
  const isDirect = [...noProxy, 'localhost'].some((domain) => host === domain || host.endsWith(`.${domain}`));
  return proxy === undefined || isDirect ? undefined : new URL(proxy);
}

export async function tunnelThrough(
  proxy: URL,
  { host, port }: Origin,
  secureContext: SecureContext,
  signal: AbortSignal,
): Promise<Socket> {
  const authority = `${host}:${port}`;
  const pair = Buffer.from(`${unescape(proxy.username)}:${unescape(proxy.password)}`).toString('base64');
  const headers = { host: authority, ...(proxy.username && { 'proxy-authorization': `Basic ${pair}` }) };
  const address = addressOf(proxy.hostname);
  // Node would take the name to verify from the Host header, which is the origin's.
  const tls = { secureContext, servername: address ? '' : proxy.hostname };
  const options = { ...tls, host: address ?? proxy.hostname, port: proxy.port, agent: false, headers };
  const request = (proxy.protocol === 'https:' ? requestSecure : requestPlain)({
    ...options,
    method: 'CONNECT',
    path: authority,
  });
  const connected = once(request.on('error', () => {}).end(), 'connect', { signal });
  const [reply, socket, early] = (await connected.catch((error: unknown) => {
    request.destroy();
    throw failed(host, `cannot be reached (${signal.aborted ? 'no answer in time' : codeOf(error)})`);
  })) as [IncomingMessage, Socket, Buffer];
  socket.on('error', () => {}).unshift(early);
  if (Math.floor((reply.statusCode ?? 0) / 100) === 2) return socket;
  socket.destroy();
  throw failed(host, `answered ${reply.statusCode}`);
}

function failed(host: string, cause: string): Refusal {
  const fix =
    'The operator should check upstream.proxy in config.yaml, and that it allows CONNECT to this host and port.';
  return new Refusal('upstream_unreachable', `Cannot connect to ${host}: the upstream proxy ${cause}. ${fix}`);
}
