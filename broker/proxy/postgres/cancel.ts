// A query is cancelled over a second connection, which shows the session's key. A guest gets a key of the broker's
// making, which only its own sandbox's table holds. So it can cancel no other sandbox's query, whatever it guesses.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { serialize } from 'pg-protocol';
import type { RequestFacts } from '../../audit/record.ts';
import { CancelToken } from '../../net/cancel-token.ts';
import { DIAL_TIMEOUT_MS } from '../../net/connect.ts';
import { CLOSED, Refusal } from '../../net/refusal.ts';
import { LINGER_MS } from '../bounds.ts';
import { requireAuditBudget, requireNodeLease, type SandboxContext } from '../context.ts';
import type { EntryAudit } from '../entry-audit.ts';

const PROCESS_ID_BYTES = 4;
const SECRET_BYTES = 4;

export interface Cancellable {
  readonly host: string;
  readonly port: number;
  /** The server's own process id and key. */
  readonly serverKey: Buffer;
  readonly facts: Readonly<RequestFacts>;
}

/** The open sessions of one sandbox. */
export class CancelKeys {
  readonly #sessions = new Map<string, Cancellable>();

  /** Gives the guest's key. Its process id is the real one, which clients compare with a notification's. */
  add(session: Cancellable): Buffer {
    const key = Buffer.concat([session.serverKey.subarray(0, PROCESS_ID_BYTES), randomBytes(SECRET_BYTES)]);
    this.#sessions.set(key.toString('hex'), session);
    return key;
  }

  find(key: Buffer): Cancellable | undefined {
    return this.#sessions.get(key.toString('hex'));
  }

  remove(key: Buffer): void {
    this.#sessions.delete(key.toString('hex'));
  }
}

/** Serves a guest's CancelRequest. It goes to the session's own server, whichever host the guest dialled. */
export async function cancelQuery(
  sandbox: SandboxContext,
  guest: Socket,
  session: Cancellable | undefined,
  audit: EntryAudit,
): Promise<void> {
  Object.assign(audit.facts, { operations: ['postgres cancel'], effect: 'read' });
  if (!session)
    throw new Refusal('unsupported_request', 'No open session of this sandbox has that key to cancel with.');
  const { host, port, database, role, rule } = session.facts;
  Object.assign(audit.facts, { host, port, database, role, rule, verdict: 'allow' });
  requireAuditBudget(sandbox);
  requireNodeLease(sandbox);
  // The wait ends with the guest's connection, so that a slow server holds up no pause.
  const cancelToken = new CancelToken();
  if (guest.destroyed) cancelToken.cancel(CLOSED);
  guest.once('close', () => cancelToken.cancel(CLOSED));
  await audit.start();
  await cancelToken.race(sendCancel(sandbox, session));
  audit.end();
}

/**
 * Cancels the query of a session that was cut off. The sandbox can dial only until it is detached, so that waits for
 * this, but not for a slow server.
 */
export async function stopQuery(sandbox: SandboxContext, session: Cancellable): Promise<void> {
  const sending = sendCancel(sandbox, session).catch(sandbox.report);
  await Promise.race([sending, sleep(LINGER_MS, undefined, { ref: false })]);
}

/** Returns once the server has hung up, which is how it says that it has acted. */
async function sendCancel({ upstream }: SandboxContext, { host, port, serverKey }: Cancellable): Promise<void> {
  const server = await upstream.dialPostgres(host, port);
  server.write(serialize.cancel(serverKey.readInt32BE(), serverKey.readInt32BE(PROCESS_ID_BYTES)));
  // The server does not end TLS in order, so an error here says no more than a close.
  await once(server.resume(), 'close', { signal: AbortSignal.timeout(DIAL_TIMEOUT_MS) }).catch(() => {});
  server.destroy();
}
