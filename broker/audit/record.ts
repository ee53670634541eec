// What the audit log holds. No field may carry a secret, a body, a header's value or any part of a query.

export const AUDIT_VERSION = 1;

/** Whose traffic a record is about. It comes from the socket, never from the guest. */
export interface Subject {
  readonly tenant: string;
  readonly sandbox: string;
  /** Null when the broker runs alone. */
  readonly vmm: string | null;
}

/** What is known of a request when it is judged. What could not be read is null. */
export interface RequestFacts {
  requestId: string;
  policy: string;
  policyHash: string;
  method: string | null;
  scheme: string | null;
  host: string | null;
  port: number | null;
  path: string | null;
  verdict: 'allow' | 'deny';
  rule: string | null;
  /** Set if the rule, or the lack of one, is not the policy's own. */
  layer?: 'guardrails' | 'narrowing' | undefined;
  /** Such as "git push refs/heads/main". */
  operations?: string[] | undefined;
  /** `by` is missing if nobody answered. */
  approval?: { id: string; by?: string };
  secret: string | null;
  secretVersion: number | null;
}

export interface Outcome {
  /** What the guest was answered, or null if it got no HTTP reply. */
  status: number | null;
  error?: string;
  reason?: string;
  /** Overrides the start's, when the address guard refuses what the policy allowed. */
  verdict?: 'allow' | 'deny';
  durationMs?: number;
  /** How many echoes of a secret were replaced. */
  scrubbed?: number;
}

export type AuditEvent =
  /** Written before anything is sent. */
  | ({ type: 'start' } & RequestFacts)
  | ({ type: 'end'; requestId: string } & Outcome)
  /** A request or connection that the broker answered itself. */
  | ({ type: 'refusal' } & RequestFacts & Outcome)
  /** Refusals past the sandbox's audit budget, counted by their error. */
  | { type: 'suppressed'; verdict: 'deny'; counts: Record<string, number> };

/** One line of a chain, less its last field, `hash`: the SHA-256 of the line as it is without that field. */
export type AuditRecord = { v: number; seq: number; prev: string; time: string } & Subject & AuditEvent;
