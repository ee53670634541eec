// The stages of a request: clear → audit → inject → forward → scrub → audit.
import { Readable } from 'node:stream';
import type { Outcome } from '../audit/record.ts';
import { type RequestHead, withHeader } from '../credentials/message.ts';
import { clear, type Cleared, type Incoming } from './clear.ts';
import { newFacts, type SandboxContext, toRefusal } from './context.ts';
import type { GuestReply } from './downstream.ts';
import { type Refusal, sendJson, sendRefusal } from './refusal.ts';
import { relay } from './relay.ts';

/** HTTP/2 would carry a method of any length into the log. */
const MAX_METHOD_CHARACTERS = 32;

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
    cleared = await clear(sandbox, incoming, facts);
    incoming.signal.throwIfAborted();
    const { secret } = cleared.provision ?? {};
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

async function send(sandbox: SandboxContext, { request, reply, signal }: Incoming, cleared: Cleared): Promise<void> {
  const { target, provision, guard, wantsHttp2 } = cleared;
  if (cleared.answer) return sendJson(reply, cleared.answer.status, cleared.answer.json);
  if (cleared.expectsContinue && cleared.head.body === undefined) reply.sendContinue();
  const { head, body } = framed((await provision?.fill(cleared.head)) ?? cleared.head, request.body);
  const isWebSocket = reply.switchProtocols !== undefined;
  const identity = provision?.identity;
  const received = await sandbox.upstream.send({ target, head, body, wantsHttp2, isWebSocket, identity, signal });
  if (received.status === 401 && provision?.credential.mint) {
    sandbox.leases.doubt(provision.credential.source).catch(sandbox.report);
  }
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
