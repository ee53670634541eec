import { userInfo } from 'node:os';
import { checkTenantName } from '../../core/tenant.ts';

/** Names the user who runs this process, for the audit log. */
export function localActor(): string {
  try {
    return `local:${process.env.SUDO_USER || userInfo().username}`.replace(/[^\w.@:-]/g, '_').slice(0, 70);
  } catch {
    return `local:${process.getuid?.()}`;
  }
}

/** Gives the tenant of `OUTKEY_TENANT`, which `outkey --tenant` sets. */
export function namedTenant(): string | undefined {
  const { OUTKEY_TENANT: name } = process.env;
  return name === undefined ? undefined : checkTenantName(name);
}
