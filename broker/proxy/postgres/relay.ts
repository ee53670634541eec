// Tells the guest that it is logged in, and joins it to the server until either hangs up or the policy ends the session.
import type { Socket } from 'node:net';
import type { CancelToken } from '../../net/cancel-token.ts';
import { type SandboxContext, toRefusal } from '../context.ts';
import type { EntryAudit } from '../entry-audit.ts';
import type { Meter } from '../meter.ts';
import { splice } from '../splice.ts';
import { type CancelKeys, stopQuery } from './cancel.ts';
import type { LoggedIn } from './login.ts';
import type { Startup } from './startup.ts';
import { AUTHENTICATION_OK, errorResponse, message, MessageBoundary } from './wire.ts';

interface OpenSession extends LoggedIn {
  readonly guest: Socket;
  readonly server: Socket;
  readonly host: string;
  readonly port: number;
  readonly startup: Startup;
  readonly audit: EntryAudit;
  readonly cancelKeys: CancelKeys;
  readonly cancelToken: CancelToken;
  readonly meter: Meter;
}

/** Writes the entry's last record, and never rejects. */
export async function relaySession(sandbox: SandboxContext, session: OpenSession): Promise<void> {
  const { guest, server, host, port, startup, greeting, cancelKey, audit, cancelKeys, cancelToken, meter } = session;
  const cancellable = cancelKey && { host, port, serverKey: cancelKey, facts: audit.facts };
  const guestKey = cancellable && cancelKeys.add(cancellable);
  const keyData = guestKey ? [message('K', guestKey)] : [];
  guest.write(Buffer.concat([startup.negotiation, AUTHENTICATION_OK, ...greeting.toSpliced(-1, 0, ...keyData)]));

  const boundary = new MessageBoundary();
  server.on('data', boundary.follow);
  // This watcher runs before that of `splice`, which closes both sides at once.
  const unwatch = cancelToken.watch((reason) => {
    if (boundary.isReached && guest.writable) guest.write(errorResponse(reason, audit.facts.requestId));
  });
  // `splice` closes each side when the other fails, so these listeners come before its own.
  let hasServerLeft = false;
  const onServerEnd = (): void => void (hasServerLeft ||= !guest.destroyed);
  server.once('end', onServerEnd).once('error', onServerEnd);
  try {
    await splice(guest, server, { cancelToken, meter });
    audit.end();
  } catch (error) {
    audit.refuse(toRefusal(sandbox, error));
  } finally {
    unwatch();
    if (guestKey) cancelKeys.remove(guestKey);
  }
  // A server does not notice a closed connection while it runs a query, and would commit it where no policy can object.
  if (cancellable && !hasServerLeft) await stopQuery(sandbox, cancellable);
}
