// The one audit entry of a PostgreSQL connection: a `start` record with an `end`, or one `refusal` record.
import type { RequestFacts } from '../../audit/record.ts';
import type { Refusal } from '../../net/refusal.ts';
import { subjectSecretOf } from '../../policy/credentials.ts';
import type { Decision } from '../../policy/decision.ts';
import type { Credential, Policy } from '../../policy/model.ts';
import { newTaints } from '../../policy/taint.ts';
import type { CredentialLease } from '../../secrets/secrets.ts';
import { newFacts, type SandboxContext } from '../context.ts';
import { Meter } from '../meter.ts';

export class SessionAudit {
  readonly facts: RequestFacts;
  readonly #logger: SandboxContext['auditLogger'];
  #credential: Credential | undefined;
  /** Set once the `start` record is written. */
  #meter: Meter | undefined;
  /** The taints that the session adds, if it is opened. */
  #taints: readonly string[] = [];

  constructor(sandbox: SandboxContext, host: string | undefined, port: number) {
    this.#logger = sandbox.auditLogger;
    this.facts = newFacts(sandbox, { scheme: 'postgres', host, port });
  }

  noteDecision(policy: Policy, decision: Decision): void {
    const { verdict, rule, layer } = decision;
    Object.assign(this.facts, {
      policy: policy.name,
      policyHash: policy.hash,
      verdict: verdict === 'deny' ? 'deny' : 'allow',
      rule: rule?.label ?? null,
      layer: layer?.kind,
      quiet: rule?.quiet || undefined,
      tainted: policy.taints?.length ? policy.taints : undefined,
    });
    if (decision.verdict === 'deny') return;
    const { effect, isHeldWrite, credential, taints } = decision;
    Object.assign(this.facts, { effect, heldWrite: isHeldWrite, role: credential?.postgres?.user });
    this.facts.subjectSecret = credential && subjectSecretOf(credential);
    this.#credential = credential;
    this.#taints = newTaints(policy, taints);
  }

  /** `session` describes the session whose query is to be cancelled, if there is one. */
  noteCancel(session: Readonly<RequestFacts> | undefined): void {
    Object.assign(this.facts, { operations: ['postgres cancel'], effect: 'read' });
    if (!session) return;
    const { host, port, database, role, rule } = session;
    Object.assign(this.facts, { host, port, database, role, rule, verdict: 'allow' });
  }

  /** Writes the record that must precede the dial, or throws. The caller feeds the meter. */
  async start(secret: CredentialLease | undefined): Promise<Meter> {
    const taints = this.#taints.length > 0 ? this.#taints : undefined;
    await this.#logger.start({
      ...this.facts,
      taints,
      secret: secret?.name ?? null,
      secretVersion: secret?.version ?? null,
    });
    return (this.#meter = new Meter());
  }

  end(): void {
    this.#logger.end(this.facts.requestId, { status: null, ...this.#meter?.figures });
  }

  refuse({ error, message: reason, isDenial }: Refusal): void {
    const { facts } = this;
    const outcome = { status: null, error, reason };
    if (this.#meter) {
      const verdict = error === 'address_refused' ? 'deny' : undefined;
      return this.#logger.end(facts.requestId, { ...outcome, verdict, ...this.#meter.figures });
    }
    // A session that was still held for approval when its client left was never allowed.
    if (isDenial || (facts.approval && !facts.approval.by)) facts.verdict = 'deny';
    facts.withheldSecret = this.#credential?.secret;
    this.#logger.refusal(facts, outcome);
  }
}
