// A daemon may die after a call has made something, and before its reply is kept. So what is made names its call.
import { DAY_MS } from '../../core/units.ts';

/** An Idempotency-Key holds for this long. */
export const REPEAT_WINDOW_MS = DAY_MS;
/** A node that places a new sandbox on another passes the call's digest on in this header. */
export const DIGEST_HEADER = 'x-outkey-call-digest';

export function isWithinRepeatWindow(madeAtMs: number): boolean {
  return madeAtMs > Date.now() - REPEAT_WINDOW_MS;
}
