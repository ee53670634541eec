// One sandbox's PostgreSQL connections, up to the message that says what each is for: a session, or a cancellation.
import type { Socket } from 'node:net';
import { CancelToken } from '../../net/cancel-token.ts';
import { Refusal } from '../../net/refusal.ts';
import { HANDSHAKE_TIMEOUT_MS, LINGER_MS } from '../bounds.ts';
import { type Dialled, handshake, takeHandshake } from '../connection/handshake.ts';
import { type SandboxContext, toRefusal } from '../context.ts';
import { EntryAudit } from '../entry-audit.ts';
import type { Destination } from '../downstream.ts';
import { CancelKeys, cancelQuery } from './cancel.ts';
import { LoginRefused } from './login.ts';
import { runSession } from './session.ts';
import { malformed, type Packet, parseStartup, readPacket } from './startup.ts';
import { AUTHENTICATION_OK, errorResponse } from './wire.ts';

const STALLED = new Refusal('timeout', `The client sent no start-up message in ${HANDSHAKE_TIMEOUT_MS / 1000} s.`);
const UNKNOWN_HOST = new Refusal(
  'no_matching_rule',
  'No postgres:// rule of the policy names this host. Ask its owner to add one.',
);

export class PostgresConnections {
  readonly #sandbox: SandboxContext;
  readonly #cancelKeys = new CancelKeys();
  readonly #running = new Set<Promise<void>>();

  constructor(sandbox: SandboxContext) {
    this.#sandbox = sandbox;
  }

  /** Serves a client that has not started TLS, and may ask for it. */
  serve(socket: Socket, dialled: Dialled): void {
    this.#track(this.#run(socket, dialled, false));
  }

  serveSecure(socket: Socket, { host, port }: Destination): void {
    this.#track(this.#run(socket, { host, address: undefined, port }, true));
  }

  /** Resolves when each connection has its last record. The caller closes the sockets. */
  async close(): Promise<void> {
    await Promise.all(this.#running);
  }

  #track(work: Promise<void>): void {
    const over = work.catch(this.#sandbox.report).finally(() => this.#running.delete(over));
    this.#running.add(over);
  }

  async #run(guest: Socket, dialled: Dialled, isSecure: boolean): Promise<void> {
    const sandbox = this.#sandbox;
    const { host = dialled.address, port } = dialled;
    const audit = new EntryAudit(sandbox, { scheme: 'postgres', host, port });
    let packet: Packet | undefined;
    try {
      packet = await readOpening(guest, isSecure);
      // A client without TLS counts too, since the broker makes a handshake with the server for it.
      if (!isSecure) takeHandshake(sandbox);
      if (packet.kind === 'tls') {
        guest.write('S');
        return await handshake(sandbox, guest, dialled, (secure, named) => this.serveSecure(secure, named), 'postgres');
      }
      if (packet.kind === 'cancel') {
        await cancelQuery(sandbox, guest, this.#cancelKeys.find(packet.body), audit);
        return hangUp(guest, []);
      }
      const startup = parseStartup(packet);
      audit.facts.database = startup.database;
      if (host === undefined) throw UNKNOWN_HOST;
      await runSession(sandbox, { guest, host, port, startup, audit, cancelKeys: this.#cancelKeys });
    } catch (error) {
      const refusal = toRefusal(sandbox, error);
      // The record is written first, so that whoever sees the refusal finds its entry.
      audit.refuse(refusal);
      const response =
        (refusal instanceof LoginRefused && refusal.response) || errorResponse(refusal, audit.facts.requestId);
      // libpq answers an error that comes before AuthenticationOk by trying again without TLS, which would ask or count twice.
      if (packet?.kind === 'startup') hangUp(guest, [AUTHENTICATION_OK, response]);
      else hangUp(guest, packet?.kind === 'cancel' ? [] : [response]);
    }
  }
}

/** Reads the client's next packet, having declined a request for GSSAPI encryption. */
async function readOpening(guest: Socket, isSecure: boolean): Promise<Packet> {
  const deadline = new CancelToken();
  const timer = setTimeout(() => deadline.cancel(STALLED), HANDSHAKE_TIMEOUT_MS);
  try {
    for (let mayAskForGss = true; ; mayAskForGss = false) {
      const packet = await deadline.race(readPacket(guest));
      // Bytes that came before TLS must not pass for bytes that came through it (CVE-2021-23214).
      if (guest.readableLength > 0) throw malformed('it must wait for the answer to each message');
      if (packet.kind === 'startup' || packet.kind === 'cancel') return packet;
      if (isSecure || (packet.kind === 'gss' && !mayAskForGss)) throw malformed('it must ask for encryption only once');
      if (packet.kind === 'tls') return packet;
      guest.write('N');
    }
  } finally {
    clearTimeout(timer);
  }
}

/** Unread bytes would make the close a reset, which can cost the client the reply. */
function hangUp(guest: Socket, replies: readonly Buffer[]): void {
  if (guest.destroyed) return;
  const linger = setTimeout(() => guest.destroy(), LINGER_MS);
  guest
    .once('close', () => clearTimeout(linger))
    .resume()
    .end(Buffer.concat(replies));
}
