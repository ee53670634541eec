// What the audit log holds. No field may carry a secret or a header's value. Of a body or a query it has only what a
// rule's `record` names.
import type { Effect } from '../policy/effect.ts';

export const AUDIT_VERSION = 1;

/** Whose traffic a record is about. It comes from the socket, never from the guest. */
export interface Attribution {
  readonly tenant: string;
  /** Null for an administrative action that concerns no sandbox. */
  readonly sandbox: string | null;
  /** Null when the broker runs alone. */
  readonly vmm: string | null;
  /** The end user that the sandbox or the action is for. */
  readonly subject?: string | undefined;
}

export const FINDINGS = [
  'foreign_key',
  'echoed_secret',
  'misplaced_placeholder',
  'audit_file_displaced',
  'audit_chain_broken',
] as const;
export type Finding = (typeof FINDINGS)[number];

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
  /** Is set if the rule, or the lack of one, is not the policy's own. */
  layer?: 'guardrails' | 'narrowing' | undefined;
  /** The protocol's operations, such as "git push refs/heads/main". */
  operations?: string[] | undefined;
  /** `by` is missing if nobody answered. */
  approval?: { id: string; by?: string };
  findings?: Finding[] | undefined;
  /** The request asks for a WebSocket, inside which anything can be sent. */
  websocket?: true | undefined;
  /** The policy expects this request, so listings leave it out unless it has a finding. */
  quiet?: true | undefined;
  /** Is set if the policy says so, and then outweighs the method and the operations. */
  effect?: Effect | undefined;
  /** The values that the rules' `record` names, as the guest sent them. */
  fields?: Record<string, string> | undefined;
  /** The rules allow the request, and it had to wait because its sandbox holds its writes. */
  heldWrite?: true | undefined;
  /** The taints that the sandbox had when the request was judged, and those that the request added. */
  tainted?: readonly string[] | undefined;
  taints?: readonly string[] | undefined;
  /** These two describe a PostgreSQL session. */
  database?: string | undefined;
  role?: string | undefined;
  secret: string | null;
  secretVersion: number | null;
  /** The secret that a refused request would have been sent with. */
  withheldSecret?: string | undefined;
  /** The subject's own secret that the request needed: the secret itself, or the refresh token behind it. */
  subjectSecret?: string | undefined;
}

export interface Outcome {
  /** What the guest was answered, or null if it got no HTTP reply. */
  status: number | null;
  error?: string;
  reason?: string;
  /** Overrides the `start` record's verdict when the address guard refuses what the policy allowed. */
  verdict?: 'allow' | 'deny';
  /** The byte counts cover bodies and streams, and not heads. */
  bytesSent?: number;
  bytesReceived?: number;
  firstByteMs?: number | undefined;
  durationMs?: number;
  vendorRequestId?: string | undefined;
  findings?: Finding[] | undefined;
  /** The operations that were seen in the request, if no rule looked for any. */
  operations?: string[] | undefined;
  /** How many echoes of a secret were replaced. */
  scrubbed?: number;
  /** These describe a model call. `inputTokens` includes cached tokens. */
  model?: string | undefined;
  inputTokens?: number | undefined;
  outputTokens?: number | undefined;
  /** The reply was cut or reported no usage, so the counts are a budget's estimate, or else incomplete. */
  tokensEstimated?: true | undefined;
}

/** How a command ended. The exit code is the guest's word, and is missing if `error` says why it is not known. */
export interface CommandEnd {
  exitCode?: number;
  outOfMemory?: true | undefined;
  durationMs?: number;
  /** Is set if a poll found the exit, which then came between this and `durationMs`. */
  minDurationMs?: number;
  error?: string;
  reason?: string;
}

/** The action whose `act` record is written as it starts, and is followed by an `end`. */
export const COMMAND_ACTION = 'sandbox.exec';

/** Something that a person, a program or Outkey itself did. */
export interface AuditAction {
  kind: 'lifecycle' | 'admin';
  /** The action's name, such as "sandbox.pause" or "secret.set". */
  action: string;
  actor: string;
  /** The name or id of the action's object, if that is not the sandbox. */
  target?: string | undefined;
  details?: Record<string, string | number | boolean | undefined> | undefined;
  /** These three are the sandbox's own. Its owner is the holder that made it, such as "token:nightly". */
  owner?: string | undefined;
  name?: string | undefined;
  labels?: Record<string, string> | undefined;
  /** The sandbox's ancestors, ending with its parent. */
  ancestors?: string[] | undefined;
  findings?: Finding[] | undefined;
}

export type AuditEvent =
  /** A `start` record is written before anything is sent. */
  | ({ type: 'start' } & RequestFacts)
  | ({ type: 'end'; requestId: string } & Outcome & CommandEnd)
  /** A request or connection that the broker answered itself. */
  | ({ type: 'refusal' } & RequestFacts & Outcome)
  /** Refusals past the sandbox's audit budget, counted by their error. */
  | { type: 'suppressed'; requestId: string; verdict: 'deny'; counts: Record<string, number>; findings?: Finding[] }
  | { type: 'dns'; requestId: string; host: string }
  /**
   * An `intent` is written before an action. An `act` with the same id follows if the action was done, and an `end` if
   * it failed.
   */
  | ({ type: 'intent'; requestId: string } & AuditAction)
  | ({ type: 'act'; requestId: string } & AuditAction);

/** One line of a chain. Its last field, `hash`, is the SHA-256 of the line as it is without that field. */
export type AuditRecord = { v: number; seq: number; prev: string; time: string; hash: string } & Attribution &
  AuditEvent;
