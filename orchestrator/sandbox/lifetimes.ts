// How the host's and a tenant's lifetimes bear on a sandbox.
import { formatDuration, formatRoughly } from '../../core/duration.ts';
import { invalidInput } from '../../core/errors.ts';
import type { Lifetimes } from '../../core/tenant.ts';
import type { SandboxRecord, Settings } from '../store/schema.ts';

type Timing = Pick<Settings, 'expiresAt' | 'idleSeconds'>;

/** A tenant's defaults come before the host's, and the shorter of two limits holds. */
export function combineLifetimes(host: Lifetimes, tenant: Lifetimes): Lifetimes {
  return {
    defaultSeconds: tenant.defaultSeconds ?? host.defaultSeconds,
    maxSeconds: least(tenant.maxSeconds, host.maxSeconds),
    defaultIdleSeconds: tenant.defaultIdleSeconds ?? host.defaultIdleSeconds,
    maxIdleSeconds: least(tenant.maxIdleSeconds, host.maxIdleSeconds),
  };
}

/** Fills in what a new sandbox lacks, and shortens what it has inherited from before a limit. */
export function withinLifetimes(given: Timing, lifetimes: Lifetimes, { hasOwnEnd = false }): Timing {
  const fromNow = (seconds: number | undefined): number | undefined => seconds && Date.now() + 1000 * seconds;
  const usualEnd = given.expiresAt === null ? fromNow(lifetimes.defaultSeconds) : Date.parse(given.expiresAt);
  const end = least(hasOwnEnd ? undefined : usualEnd, fromNow(lifetimes.maxSeconds));
  const idleSeconds = given.idleSeconds ?? (hasOwnEnd ? undefined : lifetimes.defaultIdleSeconds);
  return {
    expiresAt: end === undefined ? null : new Date(end).toISOString(),
    idleSeconds: least(idleSeconds, lifetimes.maxIdleSeconds) ?? null,
  };
}

/** A lifetime that is too long is refused and not shortened, since its sandbox would then be removed unexpectedly. */
export function requireLifetime(seconds: number, { maxSeconds = Infinity }: Lifetimes, ageSeconds = 0): void {
  if (ageSeconds + seconds <= maxSeconds) return;
  const left = Math.floor(maxSeconds - ageSeconds);
  const fix =
    left > 0
      ? `Ask for at most ${formatRoughly(left)}.`
      : 'Continue with `outkey create --from CHECKPOINT --lifetime TIME`.';
  throw invalidInput(`The longest lifetime here is ${formatDuration(maxSeconds)} from creation.`, fix);
}

export function hasExpired({ expiresAt }: Pick<SandboxRecord, 'expiresAt'>): boolean {
  return expiresAt !== null && Date.parse(expiresAt) <= Date.now();
}

function least(a: number | undefined, b: number | undefined): number | undefined {
  return a === undefined || b === undefined ? (a ?? b) : Math.min(a, b);
}
