// The stages of a request: canonicalise → decide → screen keys → audit → inject → forward → scrub → audit.
import { Readable } from 'node:stream';
import type { Outcome, RequestFacts } from '../audit/record.ts';
import { type RequestHead, withHeader } from '../credentials/message.ts';
import { credentialsFor, decide } from '../policy/decide.ts';
import type { Credential } from '../policy/model.ts';
import { type CanonicalRequest, canonicalise, type Route } from './canonicalise.ts';
import { newFacts, requireAuditBudget, type SandboxContext, toRefusal } from './context.ts';
import type { GuestReply, GuestRequest } from './downstream.ts';
import { echoesOf } from './echoes.ts';
import { screenKeys } from './foreign-keys.ts';
import { chooseLease, inject, leaseAll, type LeasedCredential } from './inject.ts';
import { needsInspection } from './inspect.ts';
import { Refusal, sendRefusal, unlessAborted } from './refusal.ts';
import { relay, type ReplyGuard } from './relay.ts';
import { askForScannable } from './scannable.ts';
import { Scrubber } from './scrub.ts';

/** HTTP/2 would carry a method of any length into the log. */
const MAX_METHOD_CHARACTERS = 32;

interface Incoming {
  readonly request: GuestRequest;
  readonly reply: GuestReply;
  readonly route: Route;
  /** Aborted with a `Refusal` when the guest's connection fails. */
  readonly signal: AbortSignal;
}

/** A request that may be sent. Its head holds no secret yet. */
interface Cleared extends CanonicalRequest {
  readonly lease?: LeasedCredential | undefined;
  readonly guard?: ReplyGuard;
}

/** Answers one request, and leaves exactly one audit entry for it. */
export async function exchange(sandbox: SandboxContext, incoming: Incoming): Promise<void> {
  const { body } = incoming.request;
  try {
    await answer(sandbox, incoming);
  } finally {
    // What is left of the body must not stand in the way of the connection's next request.
    if (body) sandbox.inspection.release(body.resume());
  }
}

async function answer(sandbox: SandboxContext, incoming: Incoming): Promise<void> {
  const { request, reply, route } = incoming;
  const facts = newFacts(sandbox, 'port' in route ? route : {});
  facts.method = request.method.slice(0, MAX_METHOD_CHARACTERS) || null;
  facts.path = /^\/[^?#]*/.exec(request.url)?.[0] ?? null;
  let cleared: Cleared;
  try {
    cleared = await judge(sandbox, incoming, facts);
    incoming.signal.throwIfAborted();
    const { secret } = cleared.lease ?? {};
    sandbox.ledger.start({ ...facts, secret: secret?.name ?? null, secretVersion: secret?.version ?? null });
  } catch (error) {
    const refusal = toRefusal(sandbox, error);
    if (refusal.isDenial) facts.verdict = 'deny';
    sandbox.ledger.refusal(facts, outcomeOf(refusal, reply));
    sendRefusal(reply, refusal, facts);
    return;
  }

  const startedAt = performance.now();
  const refusal = await send(sandbox, incoming, cleared).then(
    () => undefined,
    (error: unknown) => toRefusal(sandbox, error),
  );
  sandbox.ledger.end(facts.requestId, {
    ...(refusal ? outcomeOf(refusal, reply) : { status: reply.status ?? null }),
    // Any other failure may come after the origin has seen the request.
    ...(refusal?.error === 'address_refused' && { verdict: 'deny' }),
    durationMs: Math.round(performance.now() - startedAt),
    scrubbed: cleared.guard?.scrubber.count || undefined,
  });
  if (refusal) sendRefusal(reply, refusal, facts);
}

/** Fills in `facts` as it learns them, so that a refusal is recorded with all that was known. */
async function judge(sandbox: SandboxContext, incoming: Incoming, facts: RequestFacts): Promise<Cleared> {
  const { policy, leases } = sandbox;
  const request = canonicalise(incoming.request, incoming.route, incoming.reply.switchProtocols !== undefined);
  const decision = decide(policy, request.target);
  Object.assign(facts, request.target, { verdict: decision.verdict, rule: decision.rule?.label ?? null });
  if (decision.verdict === 'deny') throw new Refusal(decision.error, decision.reason);
  requireAuditBudget(sandbox);

  const { permits, credential } = decision;
  const credentials = credentialsFor(policy, request.target.host);
  if (credentials.length === 0) return request;
  const placeholders = await unlessAborted(leases.placeholders(), incoming.signal);
  const screened = screenKeys(await withBody(sandbox, incoming, request, credentials), {
    credentials,
    permits,
    placeholders,
  });
  const head = askForScannable(screened.head, permits);
  // All of the host's secrets are needed: one request can read back what another sent.
  const leased = await unlessAborted(leaseAll(leases, credentials), incoming.signal);
  const lease = credential && !screened.hasOwnKey ? chooseLease(leased, credential, request.target.host) : undefined;
  return { ...request, head, lease, guard: { scrubber: new Scrubber(leased.map(echoesOf)), permits } };
}

async function withBody(
  { inspection }: SandboxContext,
  { request: { body }, reply, signal }: Incoming,
  { head, expectsContinue }: CanonicalRequest,
  credentials: readonly Credential[],
): Promise<RequestHead> {
  if (!body || !needsInspection(head, credentials)) return head;
  if (expectsContinue) reply.sendContinue();
  return { ...head, body: await inspection.read(body, signal) };
}

async function send(sandbox: SandboxContext, { request, reply, signal }: Incoming, cleared: Cleared): Promise<void> {
  const { target, lease, guard, wantsHttp2 } = cleared;
  if (cleared.expectsContinue && cleared.head.body === undefined) reply.sendContinue();
  const { head, body } = framed(lease ? inject(cleared.head, lease) : cleared.head, request.body);
  const isWebSocket = reply.switchProtocols !== undefined;
  const received = await sandbox.upstream.send({ target, head, body, wantsHttp2, isWebSocket, signal });
  await relay(received, { reply, method: target.method, guard, signal });
}

/** A body that was read is sent from memory, with the length that it has now. */
function framed(head: RequestHead, stream: Readable | undefined): { head: RequestHead; body: Readable | undefined } {
  if (head.body === undefined) return { head, body: stream };
  const headers = withHeader(head.headers, 'content-length', String(head.body.length));
  return { head: { ...head, headers }, body: Readable.from([Buffer.from(head.body, 'latin1')]) };
}

function outcomeOf(refusal: Refusal, reply: GuestReply): Outcome & { error: string; reason: string } {
  return { status: reply.status ?? refusal.status, error: refusal.error, reason: refusal.message };
}
