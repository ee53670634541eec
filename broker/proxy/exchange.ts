// The stages of a request: clear → audit → inject → forward → scrub → audit.
import { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import type { Outcome } from '../audit/record.ts';
import { type RequestHead, withHeader } from '../credentials/message.ts';
import { clear, type Cleared, type Incoming, type Passage } from './clear.ts';
import { newFacts, type SandboxContext, toRefusal } from './context.ts';
import { replyFor } from './dialects.ts';
import { filterTools } from './filter-tools.ts';
import { Meter } from './meter.ts';
import { MAX_OBSERVED_BYTES, observedOperations, protocolOf } from './observe.ts';
import { jsonReply, type Refusal, sendWhole, unlessAborted } from './refusal.ts';
import { relay } from './relay.ts';
import { makeScannable } from './scannable.ts';

/** HTTP/2 would carry a method of any length into the log. */
const MAX_METHOD_CHARACTERS = 32;

/** Answers one request, and leaves exactly one audit entry for it. */
export async function exchange(sandbox: SandboxContext, incoming: Incoming): Promise<void> {
  const { request, route, signal } = incoming;
  const facts = newFacts(sandbox, 'port' in route ? route : {});
  facts.method = request.method.slice(0, MAX_METHOD_CHARACTERS) || null;
  facts.path = /^\/[^?#]*/.exec(request.url)?.[0] ?? null;
  // A change of policy ends this request alone, and its connection's failure ends it too.
  const ended = new AbortController();
  const passage: Passage = { ...incoming, facts, signal: ended.signal, abort: (refusal) => ended.abort(refusal) };
  const follow = (): void => ended.abort(signal.reason);
  if (signal.aborted) follow();
  signal.addEventListener('abort', follow);
  try {
    await answer(sandbox, passage);
  } finally {
    signal.removeEventListener('abort', follow);
    passage.onEnd?.();
    // What is left of the body must not stand in the way of the connection's next request.
    if (request.body) sandbox.inspection.release(request.body.resume());
  }
}

async function answer(sandbox: SandboxContext, passage: Passage): Promise<void> {
  const { facts, reply } = passage;
  let cleared: Cleared;
  try {
    cleared = await clear(sandbox, passage);
    passage.signal.throwIfAborted();
    const { secret } = cleared.provision ?? {};
    sandbox.ledger.start({ ...facts, secret: secret?.name ?? null, secretVersion: secret?.version ?? null });
  } catch (error) {
    const refusal = toRefusal(sandbox, error);
    // A request that was still held when its client left was never allowed.
    if (refusal.isDenial || (facts.approval && !facts.approval.by)) facts.verdict = 'deny';
    if (refusal.error === 'foreign_key') facts.findings ??= ['foreign_key'];
    if (passage.read) facts.operations ??= observedOperations({ ...passage.read.head, body: passage.read.body.known });
    return refuse(passage, refusal, (outcome) => sandbox.ledger.refusal(facts, outcome));
  }

  const unnamed = passage.read && !facts.operations && protocolOf(passage.read.head) ? passage.read : undefined;
  const meter = new Meter(unnamed ? MAX_OBSERVED_BYTES : 0);
  const record = (outcome: Outcome): void => {
    const scrubbed = cleared.guard?.scrubber.count || undefined;
    sandbox.ledger.end(facts.requestId, {
      ...outcome,
      // Any other failure may come after the origin has seen the request.
      ...(outcome.error === 'address_refused' && { verdict: 'deny' }),
      ...meter.figures,
      ...(scrubbed && { scrubbed, findings: ['echoed_secret'] }),
      // By the body as the guest sent it, which holds no secret.
      operations: unnamed && observedOperations({ ...unnamed.head, body: unnamed.body.known ?? meter.kept }),
    });
  };
  await send(sandbox, passage, cleared, meter).then(
    () => record({ status: reply.status ?? null }),
    (error: unknown) => refuse(passage, toRefusal(sandbox, error), record),
  );
}

async function send(
  sandbox: SandboxContext,
  { request, reply, signal, read }: Passage,
  cleared: Cleared,
  meter: Meter,
): Promise<void> {
  const { target, provision, guard, wantsHttp2, isListed } = cleared;
  if (cleared.answer) return sendWhole(reply, jsonReply(cleared.answer.status, cleared.answer.json));
  read?.body.invite();
  const { head, body } = framed((await provision?.fill(cleared.head)) ?? cleared.head, request.body);
  const isWebSocket = reply.switchProtocols !== undefined;
  const identity = provision?.identity;
  let received = await sandbox.upstream.send({ target, head, body, wantsHttp2, isWebSocket, identity, signal, meter });
  if (received.status === 401 && provision?.credential.mint) {
    sandbox.leases.doubt(provision.credential.source).catch(sandbox.report);
  }
  if (isListed && received.status === 200) received = filterTools(makeScannable(received, []), isListed);
  await relay(received, { reply, method: target.method, guard, signal, meter });
}

/** A body that was read is sent from memory, with the length that it has now. */
function framed(head: RequestHead, stream: Readable | undefined): { head: RequestHead; body: Readable | undefined } {
  if (head.body === undefined) return { head, body: stream };
  const headers = withHeader(head.headers, 'content-length', String(head.body.length));
  return { head: { ...head, headers }, body: Readable.from([Buffer.from(head.body, 'latin1')]) };
}

/** The record comes first, so that whoever sees the refusal finds its entry. */
async function refuse(
  { request, reply, read, facts, signal }: Passage,
  refusal: Refusal,
  record: (outcome: Outcome & { error: string; reason: string }) => void,
): Promise<void> {
  const canReply = refusal.status !== null && reply.status === undefined;
  const whole = canReply ? replyFor(read && { ...read.head, body: read.body.known }, refusal, facts) : undefined;
  record({ status: whole?.status ?? reply.status ?? null, error: refusal.error, reason: refusal.message });
  if (!whole) return reply.abort();
  if (whole.awaitsUpload && request.body) {
    // In HTTP/2 the reply is the same stream's other half, which cannot finish first.
    await unlessAborted(finished(request.body.resume(), { writable: false }), signal).catch(() => {});
  }
  sendWhole(reply, whole);
}
