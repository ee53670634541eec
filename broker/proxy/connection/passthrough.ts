// Connections that a policy lets through unread. They are audited, and no secret is ever near them.
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { TLSSocket } from 'node:tls';
import { CancelToken } from '../../net/cancel-token.ts';
import { canonicalHost } from '../../net/host.ts';
import { CLOSED, Refusal } from '../../net/refusal.ts';
import type { PassthroughRule } from '../../policy/model.ts';
import { passthroughFor } from '../../policy/passthrough.ts';
import { requireAuditBudget, requireNodeLease, type SandboxContext, toRefusal } from '../context.ts';
import { HANDSHAKE_TIMEOUT_MS, MAX_HEAD_BYTES } from '../bounds.ts';
import { EntryAudit } from '../entry-audit.ts';
import { passOnReset, resetUnlessEnded } from '../reset.ts';
import { splice } from '../splice.ts';
import { NO_CERTIFICATE, STALLED } from './handshake.ts';

/** Has OpenSSL read the server name from a client's hello, and leaves the hello unread. */
export function peekServerName(socket: Socket): Promise<string | undefined> {
  return new Promise((resolve, reject) => {
    const seen: Buffer[] = [];
    let bytes = 0;
    let settled = false;
    const settle = (outcome?: string | Refusal): void => {
      if (settled) return;
      settled = true;
      clearTimeout(timer);
      socket.off('data', onData).off('close', onClose).pause().unshift(Buffer.concat(seen));
      setImmediate(() => probe.destroy());
      if (outcome instanceof Refusal) reject(outcome);
      else resolve(outcome && canonicalHost(outcome));
    };
    const giveUp = (): void => settle();
    const onClose = (): void => settle(new Refusal('handshake_failed', 'The client hung up within its TLS hello.'));
    const onData = (chunk: Buffer): void => {
      seen.push(chunk);
      if ((bytes += chunk.length) > MAX_HEAD_BYTES) giveUp();
      else feed.push(chunk);
    };
    // If OpenSSL answers at all, it has found no name.
    const feed = new Duplex({ read() {}, write: giveUp });
    const probe = new TLSSocket(feed as Socket, {
      isServer: true,
      secureContext: NO_CERTIFICATE,
      SNICallback: (name) => settle(name),
    });
    const timer = setTimeout(() => settle(STALLED), HANDSHAKE_TIMEOUT_MS);
    probe.on('error', giveUp);
    socket.on('data', onData).once('close', onClose).resume();
  });
}

/** Leaves exactly one audit entry, whose start is written before the origin is dialled. */
export async function passThrough(
  sandbox: SandboxContext,
  socket: Socket,
  { kind, label, port }: PassthroughRule,
  host: string,
): Promise<void> {
  const audit = new EntryAudit(sandbox, { host, port });
  Object.assign(audit.facts, { scheme: kind, verdict: 'allow', rule: label });
  requireAuditBudget(sandbox);
  requireNodeLease(sandbox);
  const judgedUnder = sandbox.inForce.current;
  const meter = await audit.start();
  sandbox.inFlight.count += 1;
  let refusal: Refusal | undefined;
  const ended = new CancelToken();
  const unwatch = sandbox.inForce.watch(judgedUnder, (policy) => {
    if (!passthroughFor(policy, kind, host, port))
      ended.cancel(new Refusal('policy_changed', 'The policy no longer allows this connection.'));
  });
  let unfollowTaints: (() => void) | undefined;
  try {
    // TLS marks its own end, and often follows it with a reset, which would cost the other side its last bytes.
    if (kind === 'tcp') resetUnlessEnded(socket);
    unfollowTaints = await sandbox.taintGate.follow((error) => ended.cancel(toRefusal(sandbox, error)));
    ended.throwIfCancelled();
    const origin = await dialWhileOpen(sandbox, socket, host, port);
    if (kind === 'tcp') {
      resetUnlessEnded(origin);
      passOnReset(origin, socket);
      passOnReset(socket, origin);
    }
    await splice(socket, origin, { cancelToken: ended, meter });
  } catch (error) {
    refusal = toRefusal(sandbox, error);
    socket.destroy();
  }
  unwatch();
  unfollowTaints?.();
  sandbox.inFlight.count -= 1;
  audit.end(null, refusal);
}

/** Gives up as soon as the guest does, so that a slow dial holds up no pause. */
function dialWhileOpen({ upstream }: SandboxContext, socket: Socket, host: string, port: number): Promise<Socket> {
  return new Promise((resolve, reject) => {
    if (socket.destroyed) return reject(CLOSED);
    socket.once('close', () => reject(CLOSED));
    upstream.dialPlain(host, port).then((origin) => (socket.destroyed ? origin.destroy() : resolve(origin)), reject);
  });
}
