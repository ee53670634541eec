// Opens connections to origins: TCP, the tunnel through a company's proxy, and TLS.
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { checkServerIdentity, connect as connectTls, type TLSSocket } from 'node:tls';
import type { UpstreamConfig } from '../../core/config.ts';
import { codeOf } from '../../core/errors.ts';
import type { Secret } from '../../core/secret.ts';
import type { Header, Origin, Target } from '../http/message.ts';
import { ClientContexts } from './client-contexts.ts';
import { type Connect, createConnect, DIAL_TIMEOUT_MS, unreachable } from './connect.ts';
import { addressOf } from './host.ts';
import { requestTls } from './postgres-tls.ts';
import { Refusal } from './refusal.ts';
import { proxyFor, speakTo, tunnelThrough } from './upstream-proxy.ts';

const KEEP_ALIVE_PROBE_MS = 60_000;

interface DialledOrigin extends Origin {
  /** Asks for a connection to the proxy before a plain HTTP origin, with no tunnel. */
  readonly endsAtProxy?: boolean;
}

/**
 * Returns a socket only once its certificate is verified, so no byte of a request precedes that. `protocols` are
 * ALPN's, and `identity` is a client certificate with its key.
 */
export type Dialer = (origin: DialledOrigin, protocols: string[], identity?: Secret) => Promise<Socket>;

export interface PostRequest {
  readonly target: Target;
  /** A client certificate with its key. */
  readonly identity?: Secret | undefined;
  readonly query?: string | undefined;
  readonly headers: Readonly<Record<string, string>>;
  /** A GET has none. */
  readonly body?: string | undefined;
}

export interface PostReply {
  readonly status: number;
  readonly headers: readonly Header[];
  readonly text: string;
}

/** Makes one of Outkey's own calls through a `Dialer`, and reads the whole reply. It fails with a `Refusal`. */
export type Post = (request: PostRequest) => Promise<PostReply>;

/** The origin speaks none of the protocols that were offered. */
export class ProtocolRefused extends Refusal {}

/** A worker passes a `connectTo` that asks its parent. `contexts` can be shared between dialers. */
export function createDialer(
  config: UpstreamConfig,
  connectTo: Connect = createConnect(config),
  contexts = new ClientContexts(config.ca),
): Dialer {
  return async (origin, protocols, identity) => {
    const { scheme, host } = origin;
    const secureContext = identity ? contexts.presenting(identity) : contexts.anonymous;
    const signal = AbortSignal.timeout(DIAL_TIMEOUT_MS);
    const connected = (await connectTo(origin)).setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_PROBE_MS);
    const proxy = proxyFor(origin, config);
    const nextHop = proxy ? speakTo(proxy, connected, contexts.anonymous) : connected;
    if (scheme === 'http' && origin.endsAtProxy) return nextHop;
    const socket = proxy ? await tunnelThrough(nextHop, { proxy, origin }, signal) : nextHop;
    if (scheme === 'http') return socket;
    if (scheme === 'postgres') await requestTls(socket, host, signal);
    const secure = connectTls({
      socket,
      secureContext,
      rejectUnauthorized: true,
      ALPNProtocols: protocols,
      servername: addressOf(host) ? '' : host,
      checkServerIdentity: (_, certificate) => checkServerIdentity(addressOf(host) ?? host, certificate),
    });
    return ready(secure, host, signal);
  };
}

async function ready(socket: TLSSocket, host: string, signal: AbortSignal): Promise<Socket> {
  try {
    await once(
      socket.on('error', () => {}),
      'secureConnect',
      { signal },
    );
    return socket;
  } catch (error) {
    socket.destroy();
    throw signal.aborted ? unreachable(host, 'no answer in time') : dialFailure(host, socket, error as Error);
  }
}

function dialFailure(host: string, socket: TLSSocket, error: Error): Refusal {
  const code = codeOf(error) ?? 'no code';
  if (code.includes('NO_APPLICATION_PROTOCOL'))
    return new ProtocolRefused(
      'upstream_unreachable',
      `${host} does not speak the version of HTTP that this request needs.`,
    );
  if (!socket.authorizationError) return unreachable(host, code);
  const cause =
    code === 'ERR_TLS_CERT_ALTNAME_INVALID'
      ? `is for another name (${code}). Check the host, and upstream.hosts in config.yaml`
      : `does not verify (${code}). A private root belongs under upstream.ca in config.yaml`;
  return new Refusal('upstream_certificate', `Nothing was sent: the certificate of ${host} ${cause}.`);
}
