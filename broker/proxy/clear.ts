// Everything that can refuse a request: canonicalise → decide → screen keys → lease.
import type { RequestFacts } from '../audit/record.ts';
import { type RequestHead, valuesOf } from '../credentials/message.ts';
import { minterFor } from '../credentials/minters.ts';
import { signsBody } from '../credentials/sigv4.ts';
import { credentialsFor, decide } from '../policy/decide.ts';
import type { Credential } from '../policy/model.ts';
import { type CanonicalRequest, canonicalise, type Route } from './canonicalise.ts';
import { requireAuditBudget, type SandboxContext } from './context.ts';
import type { GuestReply, GuestRequest } from './downstream.ts';
import { echoesOf } from './echoes.ts';
import { screenKeys } from './foreign-keys.ts';
import { type Provision, leaseAll, missingSecret, provide, signingScope } from './inject.ts';
import { mayHoldKey, tooLarge } from './inspect.ts';
import { MAX_INSPECTED_BYTES, MAX_KEYED_BODY_BYTES } from './limits.ts';
import { Refusal, unlessAborted } from './refusal.ts';
import type { ReplyGuard } from './relay.ts';
import { askForScannable } from './scannable.ts';
import { Scrubber } from './scrub.ts';

export interface Incoming {
  readonly request: GuestRequest;
  readonly reply: GuestReply;
  readonly route: Route;
  /** Aborted with a `Refusal` when the guest's connection fails. */
  readonly signal: AbortSignal;
}

/** A request that may be sent. Its head holds no secret yet. */
export interface Cleared extends CanonicalRequest {
  readonly provision?: Provision | undefined;
  readonly guard?: ReplyGuard;
  /** The broker's own reply, in which case nothing is sent. */
  readonly answer?: { status: number; json: object } | undefined;
}

/** Fills in `facts` as it learns them, so that a refusal is recorded with all that was known. */
export async function clear(sandbox: SandboxContext, incoming: Incoming, facts: RequestFacts): Promise<Cleared> {
  const { policy, leases } = sandbox;
  const request = canonicalise(incoming.request, incoming.route, incoming.reply.switchProtocols !== undefined);
  const { target } = request;
  const decision = decide(policy, { ...target, ...request.head });
  Object.assign(facts, target, { verdict: decision.verdict, rule: decision.rule?.label ?? null });
  if (decision.verdict === 'deny') throw new Refusal(decision.error, decision.reason);
  if (decision.verdict === 'ask') throw new Refusal('denied_by_rule', 'Nobody can be asked.');
  requireAuditBudget(sandbox);
  if (decision.rule.answers) return { ...request, answer: await tokenAnswer(sandbox, decision.rule.answers) };

  const credentials = credentialsFor(policy, target.host);
  if (credentials.length === 0) return request;
  const { permits } = decision;
  const scope = signingScope(request.head, decision.credential, target.host);
  let { head } = request;
  if (incoming.request.body && mayHoldKey(head, credentials))
    head = await withBody(sandbox, incoming, request, MAX_KEYED_BODY_BYTES);
  else if (scope && signsBody(head, scope)) head = await withBody(sandbox, incoming, request, MAX_INSPECTED_BYTES);
  const placeholders = Object.values(await unlessAborted(leases.placeholders(), incoming.signal));
  const screened = screenKeys(head, { credentials, credential: decision.credential, permits, placeholders });

  const credential = screened.hasOwnKey ? undefined : decision.credential;
  // All of the host's secrets are needed: one request can read back what another sent.
  const leased = await unlessAborted(leaseAll(leases, credentials, credential), incoming.signal);
  const secret = leased.find((each) => each.credential === credential)?.secret;
  const provision =
    credential &&
    (await unlessAborted(provide(leases, { credential, secret }, { head, target, scope }), incoming.signal));
  const isStrict = credentials.some(({ inject }) => inject.length > 0);
  const scrubber = new Scrubber(leased.map(echoesOf));
  const guard = { scrubber: isStrict ? scrubber : scrubber.keepLengths(), permits, isStrict };
  return {
    ...request,
    head: askForScannable(screened.head, isStrict ? permits : [...permits, 'ranges']),
    provision,
    guard,
  };
}

async function tokenAnswer({ leases }: SandboxContext, { mint, secret }: Credential): Promise<Cleared['answer']> {
  const placeholder = (await leases.placeholders())[secret];
  if (mint && placeholder !== undefined) return minterFor(mint).endpoint?.answer(placeholder);
  throw missingSecret(secret);
}

async function withBody(
  { inspection }: SandboxContext,
  { request: { body }, reply, signal }: Incoming,
  { head, expectsContinue }: CanonicalRequest,
  maxBytes: number,
): Promise<RequestHead> {
  if (!body) return head;
  if (Number(valuesOf(head.headers, 'content-length')[0]) > maxBytes) throw tooLarge(maxBytes);
  if (expectsContinue) reply.sendContinue();
  return { ...head, body: await inspection.read(body, maxBytes, signal) };
}
