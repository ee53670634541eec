// The stages of a PostgreSQL session: decide → admit → audit → log in → relay → audit. Its SQL is not read.
import { hash } from 'node:crypto';
import type { Socket } from 'node:net';
import { CancelToken } from '../../net/cancel-token.ts';
import { DIAL_TIMEOUT_MS } from '../../net/connect.ts';
import { CLOSED, Refusal } from '../../net/refusal.ts';
import { contentsOf } from '../../policy/contents.ts';
import { decide } from '../../policy/decide.ts';
import type { Allowed } from '../../policy/decision.ts';
import type { Request } from '../../policy/model.ts';
import { sessionRequest } from '../../policy/postgres.ts';
import { admit, type Admitted, returnApproval } from '../admit/admit.ts';
import type { HeldRequest } from '../admit/approval-gate.ts';
import { requireAuditBudget, requireNodeLease, type SandboxContext, toRefusal } from '../context.ts';
import type { EntryAudit } from '../entry-audit.ts';
import { describeForApproval } from '../request/approval-request.ts';
import { cancelWhenDisallowed, type JudgedRequest } from '../request/decide.ts';
import type { CancelKeys } from './cancel.ts';
import { failure, type LoggedIn, logIn, type Login } from './login.ts';
import { relaySession } from './relay.ts';
import { malformed, type Startup } from './startup.ts';

/** A session is never whole, so it is spared none of the rules that its own taint brings. */
const NO_BODY: JudgedRequest['body'] = {
  isKnownWhole: false,
  known: undefined,
  attachTo: (request) => request,
  contentsFor: contentsOf,
};

export interface SessionOrder {
  readonly guest: Socket;
  readonly host: string;
  readonly port: number;
  readonly startup: Startup;
  readonly audit: EntryAudit;
  readonly cancelKeys: CancelKeys;
}

/** Resolves when the session is over and has its last record. It rejects only before the guest is logged in. */
export async function runSession(sandbox: SandboxContext, order: SessionOrder): Promise<void> {
  const { guest, host, port, startup, audit } = order;
  const request = sessionRequest(host, port, startup.database);
  const cancelToken = new CancelToken();
  const stopWatchingGuest = watchWaitingGuest(guest, cancelToken);
  let unwatchPolicy: (() => void) | undefined;
  let unfollowTaints: (() => void) | undefined;
  let admitted: Admitted | undefined;
  sandbox.inFlight.count += 1;
  try {
    unfollowTaints = await sandbox.taintGate.follow((error) => cancelToken.cancel(toRefusal(sandbox, error)));
    const policy = sandbox.inForce.current;
    const decision = decide(policy, request);
    audit.noteDecision(policy, decision);
    if (decision.verdict === 'deny') throw new Refusal(decision.error, decision.reason);
    const judged = { policy, decision, request, body: NO_BODY };
    unwatchPolicy = cancelWhenDisallowed(sandbox.inForce, judged, cancelToken, (later, denial) =>
      audit.noteDecision(later, denial),
    );
    requireAuditBudget(sandbox);

    const { credential } = decision;
    if (!credential?.postgres) throw new TypeError('The policy allowed a session without a login.');
    const describe = (): HeldRequest => describeSession(request, decision);
    const admission = await admit(sandbox, {
      decision,
      host,
      credential,
      hostCredentials: [credential],
      describe,
      cancelToken,
    });
    audit.noteApproval(admission.approval);
    if (!admission.isAdmitted) throw admission.error;
    admitted = admission;
    const secret = admission.leased.sending?.secret;
    if (!secret) throw new TypeError('The session was admitted without its password.');

    cancelToken.throwIfCancelled();
    requireNodeLease(sandbox);
    const meter = await audit.start(secret);
    const login = { host, role: credential.postgres.user, password: secret.value, startup };
    const loggedIn = await connect(sandbox, port, login, cancelToken);
    stopWatchingGuest();
    await relaySession(sandbox, { ...order, ...loggedIn, cancelToken, meter });
  } catch (error) {
    // No SQL has been sent, so the client's next try may use the approval.
    if (admitted) await returnApproval(sandbox, admitted.approval);
    throw error;
  } finally {
    sandbox.inFlight.count -= 1;
    stopWatchingGuest();
    unwatchPolicy?.();
    unfollowTaints?.();
  }
}

/** Until it is logged in, a client has nothing to say. Reading is also how its leaving is noticed. */
function watchWaitingGuest(guest: Socket, cancelToken: CancelToken): () => void {
  const onData = (): void => cancelToken.cancel(malformed('it must send nothing more until it is logged in'));
  const onEnd = (): void => cancelToken.cancel(CLOSED);
  if (guest.destroyed || guest.readableEnded) onEnd();
  guest.on('data', onData).on('end', onEnd).on('close', onEnd).resume();
  return () => void guest.off('data', onData).off('end', onEnd).off('close', onEnd).pause();
}

async function connect(
  { upstream }: SandboxContext,
  port: number,
  login: Login,
  cancelToken: CancelToken,
): Promise<LoggedIn & { server: Socket }> {
  cancelToken.throwIfCancelled();
  const dialling = upstream.dialPostgres(login.host, port);
  let timer: NodeJS.Timeout | undefined;
  try {
    const server = await cancelToken.race(dialling);
    timer = setTimeout(() => cancelToken.cancel(failure(login, 'it did not answer in time')), DIAL_TIMEOUT_MS);
    return { ...(await cancelToken.race(logIn(server, login))), server };
  } catch (error) {
    dialling.then((server) => server.destroy()).catch(() => {});
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

/** An approval opens one session, with any settings, since SQL can change them all. */
function describeSession(request: Request, decision: Allowed): HeldRequest {
  const question = {
    ...describeForApproval(request, decision).question,
    method: 'CONNECT',
    operations: [`postgres session as ${decision.credential?.postgres?.user}`],
  };
  return { question, fingerprint: hash('sha256', JSON.stringify(question)) };
}
