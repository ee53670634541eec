import { messageOf } from '../errors.ts';

const DEADLINE_MS = 10_000;

/** Bounds a call to AWS or Vault, retries included. `failure` is given the cause as a clause, to word its own error. */
export async function withDeadline<Result>(
  call: (signal: AbortSignal) => Promise<Result>,
  failure: (reason: string, cause: unknown) => Error,
): Promise<Result> {
  const signal = AbortSignal.timeout(DEADLINE_MS);
  try {
    return await call(signal);
  } catch (cause) {
    throw failure(signal.aborted ? `no answer in ${DEADLINE_MS / 1000} s` : messageOf(cause), cause);
  }
}
