// What became of a request. A verdict of "allow" says only that the policy agreed.
import { isFailureToConnect } from '../../net/refusal.ts';
import type { AuditRecord } from '../record.ts';

/**
 * `rejected` is the origin's 4xx, or a database's failed login. After an `unknown` one, such as a 5xx or a lost reply, the origin may have acted.
 * A `pending` one is under way, unless its worker died.
 */
export const RESULTS = ['succeeded', 'rejected', 'unsent', 'unknown', 'pending'] as const;
export type Result = (typeof RESULTS)[number];

/** With these results, the request changed nothing. */
export const FAILED: readonly Result[] = ['rejected', 'unsent'];
export const NOT_FAILED = RESULTS.filter((result) => !FAILED.includes(result));
/** With these results, the origin may have seen the request and its secret. */
export const SENT = RESULTS.filter((result) => result !== 'unsent');

/** `last` is the entry's latest record. */
export function resultOf(last: AuditRecord): Result | undefined {
  if (last.type === 'start') return 'pending';
  if (last.type === 'refusal') return 'unsent';
  if (last.type !== 'end') return undefined;
  const { error, firstByteMs } = last;
  const status = last.status ?? 0;
  if (isFailureToConnect(error)) return 'unsent';
  // The server may have seen a proof of the password, so this is a use of the secret.
  if (error === 'login_failed') return 'rejected';
  // With an error, a failing status is the broker's own. A success is the origin's, whose reply was then cut.
  if (error) return firstByteMs !== undefined && status > 0 && status < 400 ? 'succeeded' : 'unknown';
  if (status >= 500) return 'unknown';
  return status >= 400 ? 'rejected' : 'succeeded';
}

/** Gives the causes in a `suppressed` record that are refusals, with their counts. */
export function refusalsIn(counts: Record<string, number>): [cause: string, total: number][] {
  return Object.entries(counts).filter(([cause]) => cause !== 'dns_query');
}
