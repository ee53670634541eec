// Collects what the stages find out about a request or a connection, and writes its one audit entry.
import type { Outcome, RequestFacts } from '../audit/record.ts';
import type { Refusal } from '../net/refusal.ts';
import { subjectSecretOf } from '../policy/credentials.ts';
import type { Decision } from '../policy/decision.ts';
import type { Credential, Policy } from '../policy/model.ts';
import { recordedOperations } from '../policy/observed.ts';
import { newTaints } from '../policy/taint.ts';
import type { CredentialLease } from '../secrets/secrets.ts';
import { newFacts, notePolicy, type SandboxContext } from './context.ts';
import type { Destination } from './downstream.ts';
import { Meter } from './meter.ts';

/** An entry is either a `start` record with an `end`, or one `refusal` record. */
export class EntryAudit {
  readonly facts: RequestFacts;
  /** Is set once the `start` record is written. */
  protected meter: Meter | undefined;
  readonly #logger: SandboxContext['auditLogger'];
  #credential: Credential | undefined;
  /** The taints that are added, if anything is sent. */
  #taints: readonly string[] | undefined;

  constructor(sandbox: SandboxContext, known: Partial<Destination>) {
    this.#logger = sandbox.auditLogger;
    this.facts = newFacts(sandbox, known);
  }

  get isStarted(): boolean {
    return this.meter !== undefined;
  }

  noteDecision(policy: Policy, decision: Decision): void {
    const { verdict, rule, layer, operations, fields } = decision;
    const { facts } = this;
    notePolicy(facts, policy);
    facts.verdict = verdict === 'deny' ? 'deny' : 'allow';
    facts.rule = rule?.label ?? null;
    facts.layer = layer?.kind;
    facts.quiet = rule?.quiet || undefined;
    facts.operations = recordedOperations(operations);
    facts.fields = fields;
    if (decision.verdict === 'deny') return;
    this.#credential = decision.credential;
    facts.role = decision.credential?.postgres?.user;
    facts.effect = decision.effect;
    facts.heldWrite = decision.isHeldWrite;
    const added = newTaints(policy, decision.taints);
    if (added.length > 0) this.#taints = added;
  }

  noteApproval(approval: RequestFacts['approval']): void {
    if (approval) this.facts.approval = approval;
  }

  /** Writes the record that must precede sending, or throws. The caller feeds the meter that the `end` record reads. */
  async start(secret?: CredentialLease): Promise<Meter> {
    const { facts } = this;
    facts.taints = this.#taints;
    if (secret && this.#credential) facts.subjectSecret = subjectSecretOf(this.#credential);
    await this.#logger.start({ ...facts, secret: secret?.name ?? null, secretVersion: secret?.version ?? null });
    return (this.meter = this.newMeter());
  }

  /** `status` is what the guest was answered, or null if it got no HTTP reply. */
  end(status: number | null = null, refusal?: Refusal): void {
    this.#logger.end(this.facts.requestId, {
      status,
      error: refusal?.error,
      reason: refusal?.message,
      // Any other failure may come after the origin has seen the request.
      verdict: refusal?.error === 'address_refused' ? 'deny' : undefined,
      ...this.figures(),
    });
  }

  refuse(refusal: Refusal, status: number | null = null): void {
    if (this.isStarted) return this.end(status, refusal);
    const { facts } = this;
    // What was still held for approval when its client left was never allowed.
    const wasUnanswered = facts.approval !== undefined && !facts.approval.by;
    if (refusal.isDenial || wasUnanswered) facts.verdict = 'deny';
    facts.withheldSecret = this.#credential?.secret;
    facts.subjectSecret = this.#credential && subjectSecretOf(this.#credential);
    this.#logger.refusal(facts, { status, error: refusal.error, reason: refusal.message });
  }

  protected newMeter(): Meter {
    return new Meter();
  }

  /** Gives what the `end` record says of the traffic. */
  protected figures(): Partial<Outcome> | undefined {
    return this.meter?.figures;
  }
}
