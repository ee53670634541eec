// Any well-formed name gets a certificate, allowed or not: a refusal is of more use as a 403 than as a TLS alert.
import type { Socket } from 'node:net';
import { createSecureContext, type SecureContext, TLSSocket } from 'node:tls';
import { codeOf } from '../../../core/errors.ts';
import { addressOf, canonicalHost } from '../../net/host.ts';
import { POSTGRES_ALPN } from '../../net/postgres-tls.ts';
import { Refusal } from '../../net/refusal.ts';
import { refuseConnection, type SandboxContext, toRefusal } from '../context.ts';
import type { Destination } from '../downstream.ts';
import { HANDSHAKE_TIMEOUT_MS } from '../bounds.ts';

export const NO_CERTIFICATE = createSecureContext();
export const STALLED = new Refusal('timeout', 'The TLS handshake stalled.');
/** A PostgreSQL client that starts with TLS at once is told from one of HTTP only by ALPN. */
const ALPN_PROTOCOLS = { https: ['h2', 'http/1.1', 'http/1.0', POSTGRES_ALPN], postgres: [POSTGRES_ALPN] };
const CERTIFICATE_ALERT = /ALERT_.*(UNKNOWN_CA|CERTIFICATE)/;
const TRUST_REMEDY = "Add Outkey's root certificate to the trust store that this client uses.";

/** What a client asked for before it sent a byte of its protocol. */
export interface Dialled {
  /** The host of a CONNECT request. */
  readonly host: string | undefined;
  /** The address that a guest dialled, unless DNS made it up. */
  readonly address: string | undefined;
  readonly port: number;
}

/** Calls `onSecure` before any request is read. A handshake that fails once begun is recorded here. */
export async function handshake(
  sandbox: SandboxContext,
  socket: Socket,
  dialled: Dialled,
  onSecure: (socket: TLSSocket, destination: Destination) => void,
  scheme: keyof typeof ALPN_PROTOCOLS = 'https',
): Promise<void> {
  // Clients send no SNI for an address, so its certificate must be ready beforehand.
  let host = dialled.host ?? dialled.address;
  const secureContext = host === undefined ? NO_CERTIFICATE : await certificateFor(sandbox, host);
  if (socket.destroyed) return;

  let settled = false;
  const fail = (error: unknown): void => {
    if (!settled) refuseConnection(sandbox, secure, toRefusal(sandbox, error), destination());
    settled = true;
    secure.destroy();
  };
  const destination = (): Destination => ({ scheme, host, port: dialled.port });
  const select = async (serverName: string): Promise<SecureContext> => {
    host = agreedHost(serverName, dialled);
    return certificateFor(sandbox, host);
  };
  const secure = new TLSSocket(socket, {
    isServer: true,
    secureContext,
    ALPNProtocols: ALPN_PROTOCOLS[scheme],
    SNICallback: (serverName, done) => void select(serverName).then(done.bind(null, null), fail),
  });
  const timer = setTimeout(() => fail(STALLED), HANDSHAKE_TIMEOUT_MS);
  secure.on('error', (error) => fail(handshakeFailure(codeOf(error), host)));
  secure.once('end', () => settled || fail(handshakeFailure(undefined, host)));
  secure.once('close', () => {
    clearTimeout(timer);
    if (!settled) fail(handshakeFailure(undefined, host));
  });
  secure.once('secure', () => {
    clearTimeout(timer);
    if (settled) return;
    try {
      // A resumed session skips SNICallback.
      if (secure.servername || host === undefined) host = agreedHost(secure.servername || '', dialled);
      secure.disableRenegotiation();
      onSecure(secure, destination());
      settled = true;
    } catch (error) {
      fail(error);
    }
  });
}

export function takeHandshake({ handshakes }: SandboxContext): void {
  if (handshakes.tryTake()) return;
  const reason = 'Too many TLS handshakes. Reuse connections, or raise broker.limits.handshakesPerSecond.';
  throw new Refusal('too_many_handshakes', reason);
}

function agreedHost(serverName: string, dialled: Dialled): string {
  // Some clients do name an address, and IPv6 then comes without brackets.
  const host = canonicalHost(addressOf(serverName)?.includes(':') ? `[${serverName}]` : serverName);
  if (host === undefined) throw new Refusal('invalid_host', 'The TLS server name is not a valid host name.');
  if (dialled.host === undefined || dialled.host === host) return host;
  throw new Refusal('host_mismatch', `The TLS server name is ${host}, but the tunnel is to ${dialled.host}.`);
}

function certificateFor({ leaves, trust, newCertificates }: SandboxContext, host: string): Promise<SecureContext> {
  const cached = leaves.cached(trust, host);
  if (cached) return cached;
  if (newCertificates.tryTake()) return leaves.issue(trust, host);
  const reason = 'Too many new host names. Wait, or raise broker.limits.certificatesPerMinute.';
  throw new Refusal('too_many_certificates', reason);
}

function handshakeFailure(code: string | undefined, host: string | undefined): Refusal {
  if (host === undefined) {
    return new Refusal('handshake_failed', `The TLS handshake failed (${code ?? 'closed'}) with no server name (SNI).`);
  }
  if (CERTIFICATE_ALERT.test(code ?? '')) {
    return new Refusal('certificate_rejected', `The client rejected the certificate for ${host}. ${TRUST_REMEDY}`);
  }
  // Node and some others hang up without an alert, and curl's alert can arrive unencrypted.
  const hint = `If the client rejected the certificate: ${TRUST_REMEDY}`;
  return new Refusal('handshake_failed', `The TLS handshake for ${host} failed (${code ?? 'closed'}). ${hint}`);
}
