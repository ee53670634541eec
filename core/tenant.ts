// A tenant's name, and what the host's owner may set for it.
import { invalidInput } from './errors.ts';

export const TENANT_NAME = /^[a-z\d][a-z\d-]{0,31}$/;
export const TENANT_NAME_RULE = 'A tenant has up to 32 lower-case letters, digits and hyphens';

/** The host's owner names a tenant in this header. */
export const TENANT_HEADER = 'x-outkey-tenant';

/** No lifetime or idle time is longer. */
export const YEAR_SECONDS = 366 * 86_400;

export interface Lifetimes {
  readonly defaultSeconds?: number | undefined;
  readonly maxSeconds?: number | undefined;
  readonly defaultIdleSeconds?: number | undefined;
  readonly maxIdleSeconds?: number | undefined;
}

export interface Quotas {
  /** This counts paused sandboxes too. */
  readonly sandboxes?: number | undefined;
  readonly memoryMiB?: number | undefined;
  readonly storedMiB?: number | undefined;
}

export interface TenantSettings {
  readonly quotas: Quotas;
  readonly lifetimes: Lifetimes;
}

export function checkTenantName(name: string): string {
  if (TENANT_NAME.test(name)) return name;
  throw invalidInput('That is not a valid name for a tenant.', `${TENANT_NAME_RULE}.`);
}
