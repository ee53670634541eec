import type { Duplex, Transform } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { Refusal } from './refusal.ts';

/**
 * Joins two connections until both directions have ended, or either fails. A side that hangs up is no fault, so it
 * throws only what `filter`, which sees what the origin sends, refuses.
 */
export async function splice(guest: Duplex, origin: Duplex, filter?: Transform): Promise<void> {
  guest.allowHalfOpen = origin.allowHalfOpen = true;
  try {
    await Promise.all([pipeline(guest, origin), filter ? pipeline(origin, filter, guest) : pipeline(origin, guest)]);
  } catch {
    if (filter?.errored instanceof Refusal) throw filter.errored;
  } finally {
    guest.destroy();
    origin.destroy();
  }
}
