// Opens connections to origins. The address that was checked is the address that is dialled.
import { lookup } from 'node:dns';
import { once } from 'node:events';
import { connect, type LookupFunction, type Socket } from 'node:net';
import { networkInterfaces } from 'node:os';
import { checkServerIdentity, connect as connectTls, TLSSocket } from 'node:tls';
import type { UpstreamConfig } from '../../../core/config.ts';
import { codeOf } from '../../../core/errors.ts';
import type { Secret } from '../../../core/secret.ts';
import { addressOf } from '../../policy/host.ts';
import type { Origin } from '../../policy/model.ts';
import { DIAL_TIMEOUT_MS } from '../limits.ts';
import { Refusal } from '../refusal.ts';
import { objectionTo } from './address-guard.ts';
import { ClientContexts } from './client-contexts.ts';
import { proxyFor, tunnelThrough } from './upstream-proxy.ts';

const KEEP_ALIVE_PROBE_MS = 60_000;

/**
 * Gives a socket only once its certificate is verified, so no byte of a request precedes that.
 * `protocols` are ALPN's, and `identity` is a client certificate with its key.
 */
export type Dialer = (origin: Origin, protocols: string[], identity?: Secret) => Promise<Socket>;

/** The origin speaks none of the protocols that were offered. */
export class ProtocolRefused extends Refusal {}

export function createDialer(config: UpstreamConfig): Dialer {
  const contexts = new ClientContexts(config.ca);

  const reach = async (origin: Origin, signal: AbortSignal): Promise<Socket> => {
    const { host, port } = origin;
    const named = config.hosts.get(`${host}:${port}`) ?? config.hosts.get(host);
    const target = named?.host ?? host;
    const address = addressOf(target);
    const refusal = address && !named ? refuseAddresses(host, [address], config) : undefined;
    if (refusal) throw refusal;
    const proxy = named ? undefined : proxyFor(host, config);
    if (proxy) return tunnelThrough(proxy, origin, contexts.anonymous, signal);
    const where = { host: address ?? target, port: named?.port ?? port };
    return ready(connect({ ...where, lookup: named ? lookup : guardedLookup(config) }), 'connect', host, signal);
  };

  return async (origin, protocols, identity) => {
    const { scheme, host } = origin;
    const secureContext = identity ? contexts.presenting(identity) : contexts.anonymous;
    const signal = AbortSignal.timeout(DIAL_TIMEOUT_MS);
    const socket = (await reach(origin, signal)).setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_PROBE_MS);
    if (scheme === 'http') return socket;
    const secure = connectTls({
      socket,
      secureContext,
      rejectUnauthorized: true,
      ALPNProtocols: protocols,
      servername: addressOf(host) ? '' : host,
      checkServerIdentity: (_, certificate) => checkServerIdentity(addressOf(host) ?? host, certificate),
    });
    return ready(secure, 'secureConnect', host, signal);
  };
}

async function ready(socket: Socket, event: string, host: string, signal: AbortSignal): Promise<Socket> {
  try {
    await once(
      socket.on('error', () => {}),
      event,
      { signal },
    );
    return socket;
  } catch (error) {
    socket.destroy();
    throw signal.aborted ? unreachable(host, 'no answer in time') : dialFailure(host, socket, error as Error);
  }
}

/** One refused address refuses the name: a mixed answer is how rebinding attacks look. */
function guardedLookup(config: UpstreamConfig): LookupFunction {
  return (name, options, done) => {
    lookup(name, options, (error, found, family) => {
      if (error) return done(error, found, family);
      const addresses = typeof found === 'string' ? [found] : found.map(({ address }) => address);
      return done(refuseAddresses(name, addresses, config) ?? null, found, family);
    });
  };
}

function refuseAddresses(host: string, addresses: readonly string[], config: UpstreamConfig): Refusal | undefined {
  const own = Object.values(networkInterfaces()).flatMap((list = []) => list.map(({ address }) => address));
  const objection = addresses
    .map((address) => objectionTo(address, { allowed: config.allowAddresses, own }))
    .find(Boolean);
  if (objection === undefined) return undefined;
  const fix = 'The operator can name it under upstream.hosts or upstream.allowAddresses in config.yaml.';
  return new Refusal('address_refused', `The address of ${host} is not a public one (${objection}). ${fix}`);
}

function dialFailure(host: string, socket: Socket, error: Error): Refusal {
  if (error instanceof Refusal) return error;
  const code = codeOf(error) ?? 'no code';
  if (code.includes('NO_APPLICATION_PROTOCOL'))
    return new ProtocolRefused(
      'upstream_unreachable',
      `${host} does not speak the version of HTTP that this request needs.`,
    );
  if (!(socket instanceof TLSSocket && socket.authorizationError)) return unreachable(host, code);
  const cause =
    code === 'ERR_TLS_CERT_ALTNAME_INVALID'
      ? `is for another name (${code}). Check the host, and upstream.hosts in config.yaml`
      : `does not verify (${code}). A private root belongs under upstream.ca in config.yaml`;
  return new Refusal('upstream_certificate', `Nothing was sent: the certificate of ${host} ${cause}.`);
}

function unreachable(host: string, cause: string): Refusal {
  return new Refusal(
    'upstream_unreachable',
    `Cannot connect to ${host} (${cause}). Check the name, or try again later.`,
  );
}
