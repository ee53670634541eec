// The audit stage. It collects what the other stages find, and writes the request's one entry.
import type { Finding, Outcome, RequestFacts } from '../../audit/record.ts';
import { withBody } from '../../http/message.ts';
import { SELF_SERVICE_HOST } from '../../net/host.ts';
import type { Refusal } from '../../net/refusal.ts';
import { subjectSecretOf } from '../../policy/credentials.ts';
import type { Decision } from '../../policy/decision.ts';
import type { Credential, Policy, Request } from '../../policy/model.ts';
import { MAX_OBSERVED_BYTES, observedOperations, protocolOf, recordedOperations } from '../../policy/observed.ts';
import { newTaints } from '../../policy/taint.ts';
import type { CredentialLease } from '../../secrets/secrets.ts';
import { ProxyChallenge } from '../connection/proxy-token.ts';
import { newFacts, type SandboxContext } from '../context.ts';
import type { Incoming } from '../downstream.ts';
import { Meter } from '../meter.ts';
import type { ReplyGuard } from '../reply/guard.ts';
import type { ModelUsage } from '../reply/model-usage.ts';
import type { AuditReference } from '../reply/refusal-reply.ts';
import type { RequestBody } from './request-body.ts';

/** HTTP/2 would carry a method of any length into the log. */
const MAX_METHOD_CHARACTERS = 32;

/** An entry is either a `start` record with an `end`, or one `refusal` record. */
export class RequestAudit {
  readonly #logger: SandboxContext['auditLogger'];
  readonly #facts: RequestFacts;
  #request: Request | undefined;
  #body: RequestBody | undefined;
  #credential: Credential | undefined;
  /** Set once the `start` record is written. */
  #meter: Meter | undefined;
  #guard: ReplyGuard | undefined;
  #usage: ModelUsage | undefined;
  /** The taints that the request adds, if it is sent. */
  #taints: readonly string[] | undefined;
  /** True if no rule named the request's operations, so that the `end` record must. */
  #observesOperations = false;

  constructor(sandbox: SandboxContext, { request, route }: Incoming) {
    this.#logger = sandbox.auditLogger;
    this.#facts = newFacts(sandbox, 'port' in route ? route : {});
    this.#facts.method = request.method.slice(0, MAX_METHOD_CHARACTERS) || null;
    this.#facts.path = /^\/[^?#]*/.exec(request.url)?.[0] ?? null;
  }

  get isStarted(): boolean {
    return this.#meter !== undefined;
  }

  /** What a refusal quotes, so that its entry can be found. */
  get reference(): AuditReference {
    return this.#facts;
  }

  /** The canonical request with as much of its body as was read. Undefined if it could not be canonicalised. */
  get knownRequest(): Request | undefined {
    return this.#request && this.#body?.attachTo(this.#request);
  }

  noteRequest(request: Request, body: RequestBody): void {
    this.#request = request;
    this.#body = body;
    const { method, scheme, host, port, path } = request;
    Object.assign(this.#facts, { method, scheme, host, port, path });
    if (request.isWebSocket) this.#facts.websocket = true;
  }

  noteSelfService(): void {
    this.#facts.verdict = 'allow';
    this.#facts.rule = SELF_SERVICE_HOST;
  }

  noteFindings(findings: Finding[] | undefined): void {
    this.#facts.findings = findings;
  }

  noteDecision(policy: Policy, decision: Decision): void {
    const { verdict, rule, layer, operations, fields } = decision;
    const facts = this.#facts;
    facts.policy = policy.name;
    facts.policyHash = policy.hash;
    facts.verdict = verdict === 'deny' ? 'deny' : 'allow';
    facts.rule = rule?.label ?? null;
    facts.layer = layer?.kind;
    facts.quiet = rule?.quiet || undefined;
    facts.operations = recordedOperations(operations);
    facts.fields = fields;
    facts.tainted = policy.taints?.length ? policy.taints : undefined;
    if (decision.verdict === 'deny') return;
    this.#credential = decision.credential;
    facts.effect = decision.effect;
    facts.heldWrite = decision.isHeldWrite;
    const added = newTaints(policy, decision.taints);
    if (added.length > 0) this.#taints = added;
  }

  noteUsage(usage: ModelUsage | undefined): void {
    this.#usage = usage;
  }

  noteApproval(approval: RequestFacts['approval']): void {
    if (approval) this.#facts.approval = approval;
  }

  /** Writes the record that must precede sending, or throws. The caller feeds the meter that the `end` record reads. */
  async start(secret: CredentialLease | undefined, guard: ReplyGuard | undefined): Promise<Meter> {
    this.#facts.taints = this.#taints;
    if (secret && this.#credential) this.#facts.subjectSecret = subjectSecretOf(this.#credential);
    await this.#logger.start({ ...this.#facts, secret: secret?.name ?? null, secretVersion: secret?.version ?? null });
    this.#guard = guard;
    this.#observesOperations = !this.#facts.operations && !!this.#request && protocolOf(this.#request) !== undefined;
    this.#meter = new Meter(this.#observesOperations ? MAX_OBSERVED_BYTES : 0);
    return this.#meter;
  }

  end({ status, error, reason }: Outcome): void {
    const scrubbed = this.#guard?.scrubber.count || undefined;
    this.#logger.end(this.#facts.requestId, {
      status,
      error,
      reason,
      // Any other failure may come after the origin has seen the request.
      verdict: error === 'address_refused' ? 'deny' : undefined,
      ...this.#meter?.figures,
      ...this.#usage?.figures,
      scrubbed,
      findings: scrubbed ? ['echoed_secret'] : undefined,
      // The operations are read from the body as the guest sent it, which holds no secret.
      operations: this.#observesOperations ? this.#operationsIn(this.#body?.known ?? this.#meter?.kept) : undefined,
    });
  }

  /** `status` is what the guest is answered, or null if it gets no reply. */
  refuse(refusal: Refusal, status: number | null): void {
    const outcome = { status, error: refusal.error, reason: refusal.message };
    if (this.isStarted) return this.end(outcome);
    const facts = this.#facts;
    // A request that was still held for approval when its client left was never allowed.
    const wasUnanswered = facts.approval !== undefined && !facts.approval.by;
    if (refusal.isDenial || wasUnanswered) facts.verdict = 'deny';
    if (refusal.error === 'foreign_key') facts.findings ??= ['foreign_key'];
    if (refusal instanceof ProxyChallenge) facts.quiet = true;
    facts.withheldSecret = this.#credential?.secret;
    facts.subjectSecret = this.#credential && subjectSecretOf(this.#credential);
    facts.operations ??= this.#operationsIn(this.#body?.known);
    this.#logger.refusal(facts, outcome);
  }

  #operationsIn(body: string | undefined): string[] | undefined {
    const request = this.knownRequest;
    return request && recordedOperations(observedOperations(withBody(request, body)));
  }
}
