// What the stages know about the sandbox whose socket a connection arrived on.
import { randomUUID } from 'node:crypto';
import type { Duplex } from 'node:stream';
import { codeOf, OutkeyError } from '../../core/errors.ts';
import type { FencingDeadline } from '../../core/fencing-deadline.ts';
import type { TokenBucket } from '../../core/token-bucket.ts';
import type { RequestFacts } from '../audit/record.ts';
import type { SandboxAuditLogger } from '../audit/write/sandbox-logger.ts';
import { Refusal } from '../net/refusal.ts';
import type { LeafCertificates, Trust } from '../pki/leaves.ts';
import type { Policy } from '../policy/model.ts';
import type { ApprovalGate } from './admit/approval-gate.ts';
import type { Leases } from './admit/leases.ts';
import type { Shares } from './admit/shares.ts';
import type { TaintGate } from './admit/taint-gate.ts';
import type { TokenShares } from './admit/token-shares.ts';
import type { Destination } from './downstream.ts';
import type { PolicyInForce } from './policy-in-force.ts';
import type { FairScheduler } from './request/fair-scheduler.ts';
import type { BodyBuffers } from './request/inspect.ts';
import type { Upstream } from './upstream/upstream.ts';

export interface SandboxContext {
  readonly trust: Trust;
  readonly inForce: PolicyInForce;
  readonly fencing: FencingDeadline;
  readonly auditLogger: SandboxAuditLogger;
  readonly leases: Leases;
  readonly approvalGate: ApprovalGate;
  readonly shares: Shares;
  readonly tokenShares: TokenShares;
  readonly taintGate: TaintGate;
  /** Requests that are not over, and connections that pass unread. A sandbox that has any is not idle. */
  readonly inFlight: { count: number };
  readonly bodyBuffers: BodyBuffers;
  readonly leaves: LeafCertificates;
  readonly upstream: Upstream;
  readonly scheduler: FairScheduler;
  readonly handshakes: TokenBucket;
  readonly newCertificates: TokenBucket;
  /** Tells the operator of a fault that the guest is not shown. */
  report(error: unknown): void;
}

export function newFacts({ inForce }: SandboxContext, known: Partial<Destination>): RequestFacts {
  const facts: RequestFacts = {
    requestId: randomUUID(),
    policy: '',
    policyHash: '',
    method: null,
    scheme: known.scheme ?? null,
    host: known.host ?? null,
    port: known.port ?? null,
    path: null,
    verdict: 'deny',
    rule: null,
    secret: null,
    secretVersion: null,
  };
  notePolicy(facts, inForce.current);
  return facts;
}

export function notePolicy(facts: RequestFacts, { name, hash, taints }: Policy): void {
  facts.policy = name;
  facts.policyHash = hash;
  facts.tainted = taints?.length ? taints : undefined;
}

export function requireAuditBudget({ auditLogger }: SandboxContext): void {
  if (!auditLogger.isOverBudget) return;
  throw new Refusal(
    'audit_budget',
    'Too many requests to record. Slow down, or raise broker.limits.auditKiBPerMinute.',
  );
}

/** Call this last before anything is sent, since the deadline's own timer may run late. */
export function requireNodeLease({ fencing }: SandboxContext): void {
  if (fencing.isOver) throw new Refusal('unavailable', 'This node has lost touch with its fleet. Try again.');
}

/** Records and drops a connection that never came to speak HTTP. */
export function refuseConnection(
  sandbox: SandboxContext,
  socket: Duplex,
  refusal: Refusal,
  known: Partial<Destination>,
): void {
  const facts = newFacts(sandbox, known);
  sandbox.auditLogger.refusal(facts, { status: null, error: refusal.error, reason: refusal.message });
  socket.destroy();
}

const SHOWN_TO_GUESTS = [
  'kms_unavailable',
  'audit_unavailable',
  'corrupt_data',
  'unavailable',
  'mint_failed',
  'consent_lapsed',
  'missing_secret',
] as const;

/** Turns any error into a refusal whose words are safe to show a guest. */
export function toRefusal(sandbox: SandboxContext, error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  if (error instanceof OutkeyError) {
    const code = SHOWN_TO_GUESTS.find((shown) => shown === error.code);
    if (code) return new Refusal(code, `${error.message} ${error.fix}`);
  }
  sandbox.report(error);
  return new Refusal('internal', `The broker failed (${codeOf(error) ?? 'no code'}). Its log has the details.`);
}
