// What was done, and by whom, for the audit log.
import type { Act } from '../../broker/audit/record.ts';
import type { ProcessSpec } from '../guest/agent.ts';
import type { Sandbox } from './sandbox.ts';
import type { Actor } from './actor.ts';
import type { Services } from './services.ts';

/** For what nobody asked for: timers and recovery. */
export const SYSTEM = { name: 'system' };

export function recordLifecycle(
  sandbox: Sandbox,
  actor: Pick<Actor, 'name'>,
  action: string,
  details?: Act['details'],
): Promise<void> {
  const { authority, machines } = sandbox.services;
  const ancestors = sandbox.standing.lineage.slice(0, -1);
  return authority.journal.record({
    kind: 'lifecycle',
    tenant: sandbox.record.tenant,
    sandbox: sandbox.id,
    vmm: machines.vmm.name,
    action,
    actor: actor.name,
    details,
    ancestors: ancestors.length > 0 ? ancestors : undefined,
  });
}

/** Only the program is recorded, since its arguments may hold anything. */
export function recordCommand(
  sandbox: Sandbox,
  actor: Actor,
  { command, user }: Pick<ProcessSpec, 'command' | 'user'>,
): Promise<void> {
  return recordLifecycle(sandbox, actor, 'sandbox.exec', { program: /^\S{0,128}/.exec(command[0] ?? '')?.[0], user });
}

export function recordAdmin(
  { authority }: Services,
  actor: Actor,
  act: Omit<Act, 'kind' | 'actor'> & { sandbox?: string },
): Promise<void> {
  return authority.journal.record({ kind: 'admin', tenant: actor.tenant, actor: actor.name, ...act });
}
