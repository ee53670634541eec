// What the pool and its workers ask of each other.
import type { BrokerLimits, UpstreamConfig } from '../../core/config.ts';
import type { Descriptor } from '../../core/ipc-channel.ts';
import type { Approval, ApprovalRequest, ApprovalStatus } from '../access/approval.ts';
import type { LimitExceeded } from '../access/rate-limits.ts';
import type { TokenShare, TokensExceeded } from '../access/token-budgets.ts';
import type { Attribution } from '../audit/record.ts';
import type { Counts } from '../audit/write/counters.ts';
import type { ChainHead, WriterFiles, WriterStatus } from '../audit/write/writer.ts';
import type { RefusalCode } from '../net/refusal.ts';
import type { Identity } from '../pki/certificates.ts';
import type { Trust } from '../pki/leaves.ts';
import type { LimitClaim } from '../policy/limits.ts';
import type { PackedPolicy } from '../policy/pack.ts';
import type { Purpose } from '../proxy/admit/leases.ts';
import type { CredentialLease } from '../secrets/secrets.ts';
import type { GrantedShare } from '../proxy/admit/shares.ts';

export interface WorkerSettings {
  readonly auditChain: string;
  readonly upstream: UpstreamConfig;
  readonly limits: BrokerLimits;
  /** The worker's fencing deadline, as a `hostTime`. */
  readonly serveUntil: number;
}

export interface Assignment extends Attribution {
  readonly trust: Trust;
  readonly isNew: boolean;
  readonly policy: PackedPolicy;
  readonly sandbox: string;
  readonly proxyToken: string | undefined;
  /** Other processes can taint this client too. */
  readonly sharesTaints: boolean;
}

/** The descriptors of a sandbox's listener and DNS socket, as far as it has them. */
export type SandboxSockets = readonly [tcp: number, dns?: number];

/** A connection can be cut before it has sent a request, and one can carry many. */
export interface Cut {
  readonly requests: number;
  readonly connections: number;
}

export type WorkerCalls = {
  start(settings: WorkerSettings, files: WriterFiles): void;
  attach(assignment: Assignment, sockets: SandboxSockets | undefined): void;
  setPolicy(change: { sandbox: string; policy: PackedPolicy }): void;
  detach(sandbox: string): void;
  /** Leaves new connections in the listener's queue, and returns once the open ones have finished. DNS goes on. */
  drain(sandbox: string): void;
  /** Ends the open connections, and says what that cut. */
  hangUp(sandbox: string): Cut;
  isBusy(sandbox: string): boolean;
  serveUntil(hostTime: number): void;
  auditStatus(nothing: null): WriterStatus;
  /** This and `finish` return the last head of the chain that it closes. `finish` first detaches every sandbox. */
  rotateAudit(chain: string, files: WriterFiles): ChainHead;
  finish(nothing: null): ChainHead;
  takeCounters(nothing: null): Counts;
};

type RevealedLease = Omit<CredentialLease, 'value' | 'retired'> & { value: string; retired: string[] };

export type ParentCalls = {
  /** Returns once the worker's audit file has been looked at, and replaced if need be. */
  checkAudit(nothing: null): void;
  /** Returns a connected socket, which is a worker's only way to any network. */
  dial(origin: { sandbox: string; host: string; port: number }): Descriptor | { error: RefusalCode; reason: string };
  lease(wanted: { sandbox: string; source: string; purpose: Purpose }): RevealedLease | undefined;
  invalidateToken(token: { sandbox: string; source: string }): void;
  /** `sandbox` owns the listener on which the token was shown. */
  attachWorkload(shown: { sandbox: string; token: string }): string;
  reserve(request: { sandbox: string; limits: readonly LimitClaim[]; wanted: number }): LimitExceeded | GrantedShare;
  giveBack(share: { id: number; unused: number }): void;
  reserveTokens(request: {
    sandbox: string;
    limits: readonly LimitClaim[];
    needed: number;
    wanted: number;
  }): TokenShare | TokensExceeded;
  settleTokens(share: { id: string; used: number }): void;
  /** Returns once the taints are stored, and the worker has a policy that holds them. */
  taint(request: { sandbox: string; taints: readonly string[]; rule: string }): void;
  ask(request: {
    sandbox: string;
    fingerprint: string;
    question: ApprovalRequest;
  }): { id: string; holdMs: number } | undefined;
  claim(approval: { sandbox: string; id: string }): ApprovalStatus | undefined;
  release(approval: { sandbox: string; id: string }): void;
  leave(approval: { sandbox: string; id: string }): void;
  withdraw(approval: { sandbox: string; id: string; reason: string }): void;
  approvalStatus(approval: { sandbox: string; id: string }): ApprovalStatus | undefined;
  pendingApprovals(sandbox: string): Approval[];
  unanswered(sandbox: string): string[];
  placeholders(sandbox: string): Record<string, string>;
  issuer(trust: Trust): Identity;
};
