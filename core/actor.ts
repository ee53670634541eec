import { OutkeyError } from './errors.ts';

export const ROLES = ['admin', 'operator', 'approver', 'auditor'] as const;
export type Role = (typeof ROLES)[number];

interface Identity {
  tenant: string;
  name: string;
  role: Role;
  /** The applied policies that an operator may use. */
  policies?: readonly string[] | undefined;
  /** An operator acts only for these subjects. */
  subjects?: readonly string[] | undefined;
  /** An operator reaches only this owner's sandboxes. */
  owner?: string | undefined;
  /** The host's owner has named this tenant, and so means neither the whole host nor any other. */
  isTenantNamed?: boolean | undefined;
}

/** Who makes a call. Only `kind` says whether that is the host's owner. */
export type Actor =
  /** Whoever opened the daemon's socket, or signed in to the console with a link from it. */
  | (Identity & { kind: 'owner'; token?: undefined })
  | (Identity & { kind: 'token'; token: { id: string; expiresAt: string } })
  /** Someone who signed in to the console through its identity provider. */
  | (Identity & { kind: 'person'; token?: undefined })
  /** Outkey itself, acting within one tenant. */
  | (Identity & { kind: 'system'; token?: undefined });

export function systemActor(tenant: string, name = 'system'): Actor {
  return { kind: 'system', tenant, name, role: 'admin' };
}

/** An operator has no business with a sandbox under a policy that it could not have chosen. */
export function mayUse(
  { policies }: Pick<Actor, 'policies'>,
  { policyName, policyText }: { policyName: string; policyText: string | null },
): boolean {
  return !policies || (policyText === null && policies.includes(policyName));
}

export function mayActFor({ subjects }: Pick<Actor, 'subjects'>, subject: string | null | undefined): boolean {
  return !subjects || subjects.some((each) => each === subject);
}

/** Throws unless the caller may put this policy to work for this subject. */
export function requireUse(actor: Actor, policy: Parameters<typeof mayUse>[1], subject: string | undefined): void {
  if (!mayUse(actor, policy)) {
    const fix = `Use one of: ${actor.policies?.join(', ')}.`;
    throw new OutkeyError('permission_denied', 'This token may only name certain applied policies.', fix);
  }
  requireSubjectUse(actor, subject);
}

export function requireSubjectUse(actor: Actor, subject: string | undefined): void {
  if (mayActFor(actor, subject)) return;
  const fix = 'Name a subject that the token was issued for.';
  throw new OutkeyError('permission_denied', 'This token may only act for certain subjects.', fix);
}

/** Gives the actor within the tenant that a call names. Only the host's owner may name another. */
export function inTenant(actor: Actor, tenant = actor.tenant): Actor {
  if (tenant !== actor.tenant) requireHostOwner(actor, 'reach into another tenant');
  return { ...actor, tenant };
}

/** The host's owner means every tenant, or the whole host, unless it has named a tenant. */
export function spansTenants({ kind, isTenantNamed }: Actor): boolean {
  return kind === 'owner' && !isTenantNamed;
}

export function requireHostOwner({ kind }: Actor, what: string): void {
  if (kind === 'owner') return;
  const fix = "Do it on the host, through the daemon's socket.";
  if (kind === 'token') throw new OutkeyError('permission_denied', `No token may ${what}.`, fix);
  if (kind === 'person') throw new OutkeyError('permission_denied', `Only the host's owner may ${what}.`, fix);
  const upgrade = 'If an older node passed the call on, upgrade that node.';
  throw new OutkeyError('permission_denied', `Only the host's owner may ${what}.`, `${fix} ${upgrade}`);
}

/** A token's caller is named `token:HOLDER:ID`, after the prefix of a front end that has one. */
const TOKEN_ACTOR = /^(?:\w+:)?(token:[^:]+):([^:]+)$/;

/** Gives who stands behind an actor's name. A token's holder outlasts the token, so the token's id is left out. */
export function holderOf(actorName: string): string {
  return TOKEN_ACTOR.exec(actorName)?.[1] ?? actorName;
}

export function tokenIdOf(actorName: string): string | undefined {
  return TOKEN_ACTOR.exec(actorName)?.[2];
}
