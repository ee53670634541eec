// The stages of a request: canonicalise → decide → admit → audit → inject → forward → scrub → audit.
// Each is the file of that name in request/, admit/, upstream/ or reply/. connection/ has the two before them.
import { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { type RequestHead, withHeader } from '../http/message.ts';
import { minterFor } from '../mint/minters.ts';
import { CancelToken } from '../net/cancel-token.ts';
import { SELF_SERVICE_HOST } from '../net/host.ts';
import { isFailureToConnect, Refusal } from '../net/refusal.ts';
import type { Allowed } from '../policy/decision.ts';
import { toolFilter } from '../policy/listed-tools.ts';
import { isModelCall } from '../policy/model-calls.ts';
import type { Credential, Policy, Request } from '../policy/model.ts';
import { TOOL_LIST } from '../policy/operations/mcp.ts';
import { admit, type Admitted, returnApproval } from './admit/admit.ts';
import { missingSecret } from './admit/lease-credentials.ts';
import { requireAuditBudget, requireNodeLease, type SandboxContext, toRefusal } from './context.ts';
import type { Incoming } from './downstream.ts';
import { replyFor } from './reply/error-formats.ts';
import { filterTools } from './reply/filter-tools.ts';
import { askForScannable, guardReply } from './reply/guard.ts';
import type { ModelUsage } from './reply/model-usage.ts';
import { jsonReply, sendWhole } from './reply/refusal-reply.ts';
import { relay } from './reply/relay.ts';
import { describeForApproval } from './request/approval-request.ts';
import { RequestAudit } from './request/audit.ts';
import { canonicalise, type CanonicalRequest } from './request/canonicalise.ts';
import { cancelWhenDisallowed, decideRequest } from './request/decide.ts';
import { inject } from './request/inject.ts';
import { misplacedPlaceholder } from './request/misplaced-placeholder.ts';
import { askForUsage, modelUsageOf } from './request/model-call.ts';
import { RequestBody } from './request/request-body.ts';
import { screen, type ScreenedRequest } from './request/screen.ts';
import { type LocalReply, selfService } from './request/self-service.ts';

/** What the stages up to `admit` have found out about a request that may be sent. */
interface AdmittedRequest {
  readonly canonical: CanonicalRequest;
  readonly request: Request;
  readonly body: RequestBody;
  readonly policy: Policy;
  readonly decision: Allowed;
  readonly screened: ScreenedRequest;
  readonly admitted: Admitted;
  readonly usage: ModelUsage | undefined;
}

/** Answers one request, and leaves exactly one audit entry for it. */
export async function exchange(sandbox: SandboxContext, parsed: Incoming): Promise<void> {
  const { request, reply, route } = parsed;
  // A change of policy ends this request alone, and its connection's failure ends it too.
  const cancelToken = new CancelToken();
  const unwatch = parsed.cancelToken.watch((reason) => cancelToken.cancel(reason));
  const incoming = { request, reply, route, cancelToken };
  const audit = new RequestAudit(sandbox, incoming);
  sandbox.inFlight.count += 1;
  try {
    await sandbox.scheduler.take(cancelToken);
    await runStages(sandbox, incoming, audit);
  } finally {
    sandbox.inFlight.count -= 1;
    unwatch();
    // What is left of the body must not stand in the way of the connection's next request.
    if (request.body) sandbox.bodyBuffers.release(request.body.resume());
  }
}

/** `audit` is told each stage's result, so that a refusal is recorded with all that was known by then. */
async function runStages(sandbox: SandboxContext, incoming: Incoming, audit: RequestAudit): Promise<void> {
  const { cancelToken } = incoming;
  let unwatchPolicy: (() => void) | undefined;
  let unfollowTaints: (() => void) | undefined;
  let admitted: Admitted | undefined;
  let usage: ModelUsage | undefined;
  try {
    const canonical = canonicalise(incoming.request, incoming.route, incoming.reply.switchProtocols !== undefined);
    // `Object.assign` is used because a spread that is followed by more keys costs V8 a microsecond.
    const request: Request = Object.assign({}, canonical.target, canonical.head);
    const body = new RequestBody(sandbox.bodyBuffers, incoming, canonical);
    audit.noteRequest(request, body);
    if (request.host === SELF_SERVICE_HOST) {
      requireAuditBudget(sandbox);
      audit.noteSelfService();
      return await answerLocally(sandbox, incoming, audit, await selfService(sandbox, request, cancelToken));
    }
    audit.facts.findings = await cancelToken.race(misplacedPlaceholder(sandbox, request));

    const following = sandbox.taintGate.follow((error) => cancelToken.cancel(toRefusal(sandbox, error)));
    if (following) unfollowTaints = await following;
    const policy = sandbox.inForce.current;
    const decision = await decideRequest(policy, request, body);
    audit.noteDecision(policy, decision);
    if (decision.verdict === 'deny') throw new Refusal(decision.error, decision.reason);
    const judged = { policy, decision, request, body };
    unwatchPolicy = cancelWhenDisallowed(sandbox.inForce, judged, cancelToken, (later, denial) =>
      audit.noteDecision(later, denial),
    );
    requireAuditBudget(sandbox);
    const { answers } = decision.rule;
    if (answers) return await answerLocally(sandbox, incoming, audit, await placeholderToken(sandbox, answers));
    if (isModelCall(request)) usage = await modelUsageOf(request, decision, body);
    const screened = await screen(sandbox.leases, judged, cancelToken);

    const admission = await admit(sandbox, {
      decision,
      host: request.host,
      hostCredentials: screened.hostCredentials,
      credential: screened.credential,
      estimatedTokens: usage?.estimate && usage.estimate.inputTokens + usage.estimate.outputTokens,
      describe: () => describeForApproval(body.attachTo(request), decision),
      cancelToken,
    });
    audit.noteApproval(admission.approval);
    if (!admission.isAdmitted) throw admission.error;
    admitted = admission;

    await send(sandbox, incoming, audit, { canonical, request, body, policy, decision, screened, admitted, usage });
  } catch (error) {
    const refusal = toRefusal(sandbox, error);
    if (admitted && (!audit.isStarted || isFailureToConnect(refusal.error))) {
      usage?.unsent();
      // The approval goes back before the refusal is sent, so that the client's next try finds it.
      await returnApproval(sandbox, admitted.approval);
    }
    await refuse(incoming, audit, refusal);
  } finally {
    unwatchPolicy?.();
    unfollowTaints?.();
    admitted?.settleTokens?.(usage?.total ?? 0);
  }
}

/** The stages from the first audit record on. No secret is put into the request before that record is written. */
async function send(
  sandbox: SandboxContext,
  { request: sent, reply, cancelToken }: Incoming,
  audit: RequestAudit,
  { canonical, request, body, policy, decision, screened, admitted, usage }: AdmittedRequest,
): Promise<void> {
  const { target, wantsHttp2 } = canonical;
  const { sending } = admitted.leased;
  const guard = guardReply(screened.hostCredentials, admitted.leased.all, decision.permits);
  const listsTools = decision.operations.some(({ protocol, text }) => protocol === 'mcp' && text === TOOL_LIST);
  const rewrite = listsTools ? filterTools(toolFilter(policy, body.attachTo(request))) : usage?.hideUsage;

  cancelToken.throwIfCancelled();
  requireNodeLease(sandbox);
  audit.noteReaders(guard, usage);
  const meter = await audit.start(sending?.secret);

  body.invite();
  const stream = sent.body && (screened.screenBody?.(sent.body) ?? sent.body);
  const head = usage?.hideUsage ? askForUsage(screened.head, body) : screened.head;
  const scannable = guard ? askForScannable(head, guard) : head;
  const outgoing = withBodyStream(sending ? await inject(scannable, screened, sending) : scannable, stream);

  cancelToken.throwIfCancelled();
  usage?.sending();
  const received = await sandbox.upstream.send({
    target,
    head: outgoing.head,
    body: outgoing.body,
    wantsHttp2,
    isWebSocket: reply.switchProtocols !== undefined,
    identity: sending?.clientCertificate,
    cancelToken,
    meter,
  });
  if (received.status === 401 && sending?.credential.mint)
    sandbox.leases.invalidateToken(sending.credential.source).catch(sandbox.report);

  await relay(received, { reply, method: target.method, guard, rewrite, cancelToken, meter, usage });
  audit.end(reply.status);
}

/** A body that was read is sent from memory, with the length that it has after injection. */
function withBodyStream(
  head: RequestHead,
  stream: Readable | undefined,
): { head: RequestHead; body: Readable | undefined } {
  if (head.body === undefined) return { head, body: stream };
  const headers = withHeader(head.headers, 'content-length', String(head.body.length));
  return { head: { ...head, headers }, body: Readable.from([Buffer.from(head.body, 'latin1')]) };
}

/** Answers in the broker's own name. Nothing is sent to any origin. */
async function answerLocally(
  sandbox: SandboxContext,
  { reply, cancelToken }: Incoming,
  audit: RequestAudit,
  { status, json }: LocalReply,
): Promise<void> {
  cancelToken.throwIfCancelled();
  requireNodeLease(sandbox);
  await audit.start();
  sendWhole(reply, jsonReply(status, json));
  audit.end(reply.status);
}

/** An SDK that asks a credential's token endpoint for a token is given the placeholder. */
async function placeholderToken({ leases }: SandboxContext, credential: Credential): Promise<LocalReply> {
  const { mint, secret } = credential;
  const placeholder = (await leases.placeholders())[secret];
  const answer = mint && placeholder !== undefined ? minterFor(mint).answer?.(placeholder) : undefined;
  if (!answer) throw missingSecret(credential, secret);
  return answer;
}

/** The record is written first, so that whoever sees the refusal finds its entry. */
async function refuse({ request, reply, cancelToken }: Incoming, audit: RequestAudit, refusal: Refusal): Promise<void> {
  const canReply = refusal.status !== null && reply.status === undefined;
  const whole = canReply ? replyFor(audit.knownRequest, refusal, audit.facts) : undefined;
  audit.refuse(refusal, whole?.status ?? reply.status ?? null);
  if (!whole) return reply.abort();
  if (whole.awaitsUpload && request.body) {
    // In HTTP/2 the reply is the same stream's other half, which cannot finish first.
    await cancelToken.race(finished(request.body.resume(), { writable: false })).catch(() => {});
  }
  sendWhole(reply, whole);
}
