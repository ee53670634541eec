import { OutkeyError } from '../../core/errors.ts';
import type { Settings } from '../store/schema.ts';

export const ROLES = ['admin', 'operator', 'approver', 'auditor'] as const;
export type Role = (typeof ROLES)[number];

/** Who makes a call. */
export interface Actor {
  tenant: string;
  name: string;
  role: Role;
  /** The applied policies that an operator may use. */
  policies?: readonly string[] | undefined;
  /** Without one, the caller came through the socket, and owns the host. */
  token?: { id: string; expiresAt: string } | undefined;
}

/** An operator has no business with a sandbox under a policy that it could not have chosen. */
export function mayUse(
  { policies }: Pick<Actor, 'policies'>,
  { policyName, policyText }: Pick<Settings, 'policyName' | 'policyText'>,
): boolean {
  return !policies || (policyText === null && policies.includes(policyName));
}

export function requireHostOwner({ token }: Actor, what: string): void {
  if (token)
    throw new OutkeyError(
      'permission_denied',
      `No token may ${what}.`,
      "Do it on the host, through the daemon's socket.",
    );
}
