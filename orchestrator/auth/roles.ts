import { type Actor, requireHostOwner, type Role } from '../../core/actor.ts';
import { OutkeyError } from '../../core/errors.ts';

/** Lists the roles that may make a call, beside admins. `host` is for the socket's owner alone, and `anyone` needs no token. */
export type Callers = readonly Role[] | 'host' | 'anyone';

/** These are the usual values of `Callers`. An admin is always among them. */
export const ADMINS: Callers = [];
export const OPERATORS: Callers = ['operator'];
export const AUDITORS: Callers = ['auditor'];
export const READERS: Callers = ['operator', 'auditor'];

export function mayCall({ kind, role }: Actor, callers: Callers): boolean {
  if (callers === 'host') return kind === 'owner';
  return callers === 'anyone' || role === 'admin' || callers.includes(role);
}

/** `SandboxService` asks this of every caller. A route asks it too, so that it refuses before it reads a body. */
export function requireRole(actor: Actor, callers: Callers): void {
  if (callers === 'host') return requireHostOwner(actor, 'call this route');
  if (mayCall(actor, callers)) return;
  const roles = ['admin', ...callers].join(', ');
  const fix = actor.kind === 'person' ? `Join a group with one of the roles: ${roles}.` : `Use a token for: ${roles}.`;
  throw new OutkeyError('permission_denied', `The role ${actor.role} may not call this route.`, fix);
}
