// What the policy engine answers.
import type { Effect } from './effect.ts';
import type { Credential, Limit, Permit, PolicyLayer, Rule } from './model.ts';
import type { Operation } from './operations/operation.ts';

export const HELD_WRITE = 'This branch holds its writes until it is promoted.';

export type Decision = Allowed | Denied;

export interface Allowed {
  readonly verdict: 'allow' | 'ask';
  readonly rule: Rule;
  /** The layer that `rule` belongs to, if it is not the policy's own. */
  readonly layer?: PolicyLayer | undefined;
  /** The taints because of which any rule asks. An approval does not reach beyond them. */
  readonly askingTaints?: readonly string[] | undefined;
  /** The operations that rules looked for. */
  readonly operations: readonly Operation[];
  readonly credential: Credential | undefined;
  readonly permits: readonly Permit[];
  /** The limits that the request counts against. Their keys are unique within a tenant. */
  readonly limits: readonly Limit[];
  /** The taints that the sandbox must have before the request is sent. */
  readonly taints: readonly string[];
  /** Is set only if a rule says so, or for a PostgreSQL session, which is otherwise a write. */
  readonly effect: Effect | undefined;
  /** The fields that rules ask the audit entry to keep, and the values of those that the request has. */
  readonly record: readonly string[];
  readonly fields: Record<string, string> | undefined;
  /** The rules allow the request, and it waits only because its sandbox holds its writes. */
  readonly isHeldWrite?: true;
}

export interface Denied {
  readonly verdict: 'deny';
  readonly rule: Rule | undefined;
  readonly layer?: PolicyLayer | undefined;
  readonly operations: readonly Operation[];
  readonly error: 'denied_by_rule' | 'no_matching_rule' | 'ambiguous_path' | 'unreadable_request' | 'revoked';
  readonly reason: string;
  readonly fields?: Record<string, string> | undefined;
}

export function denied(error: Denied['error'], reason: string): Denied {
  return { verdict: 'deny', rule: undefined, operations: [], error, reason };
}
