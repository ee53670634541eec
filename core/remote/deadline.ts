import { once } from 'node:events';
import { messageOf } from '../errors.ts';

export const DEADLINE_MS = 10_000;

/** Bounds a call to AWS or Vault, retries included. `failure` is given the cause as a clause, to word its own error. */
export async function withDeadline<Result>(
  call: (signal: AbortSignal) => Promise<Result>,
  failure: (reason: string, cause: unknown) => Error,
): Promise<Result> {
  const deadline = new AbortController();
  const { signal } = deadline;
  const timer = setTimeout(() => deadline.abort(), DEADLINE_MS);
  try {
    // AWS's SDK ignores the signal while it looks for credentials.
    return await Promise.race([call(signal), once(signal, 'abort').then(() => Promise.reject(signal.reason))]);
  } catch (cause) {
    throw failure(signal.aborted ? `no answer in ${DEADLINE_MS / 1000} s` : messageOf(cause), cause);
  } finally {
    clearTimeout(timer);
  }
}
