// A guest from a shared template trusts the root of the tenant that built the template, and not its own tenant's.
import type { Trust } from './leaves.ts';

/** Gives the id by which `tenant` names the root that a guest trusts. */
export function rootFor(tenant: string, trusted: Trust): string | undefined {
  return trusted.tenant === tenant ? trusted.root : `${trusted.tenant} ${trusted.root ?? ''}`;
}

/** Reverses `rootFor`. */
export function trustOf(tenant: string, root: string | undefined): Trust {
  const [, lender, id] = /^(\S+) (.*)$/.exec(root ?? '') ?? [];
  return lender === undefined ? { tenant, root } : { tenant: lender, root: id || undefined };
}
