import { OutkeyError } from '../../core/errors.ts';
import type { Actor } from './actor.ts';
import { recordLifecycle, SYSTEM } from './acts.ts';
import { collectSnapshots } from './collect.ts';
import type { Sandbox } from './sandbox.ts';

export function removeInTurn(sandbox: Sandbox, actor: Pick<Actor, 'name'>): Promise<void> {
  return sandbox.serially(() => remove(sandbox, actor), { evenIfDeleting: true });
}

/** The caller holds the sandbox's turn. It can be called again after a failure. */
export async function remove(sandbox: Sandbox, actor = SYSTEM): Promise<void> {
  const { services, machine, record } = sandbox;
  const reason = new OutkeyError('not_found', `Sandbox ${sandbox.id} was removed meanwhile.`, 'Create another.');
  await services.ballast.makeRoomFor(() => sandbox.advance('delete'));
  sandbox.endTimeline(reason);
  await sandbox.disconnect(reason);
  if (!machine && record.machine) await services.machines.discard(record.machine);
  await services.ballast.makeRoomFor(() => services.store.removeSandbox(sandbox.record));
  services.capacity.release(sandbox.id);
  sandbox.emit('removed');
  if (record.state !== 'deleting') await recordLifecycle(sandbox, actor, 'sandbox.remove');
  if (record.snapshot) await collectSnapshots(services);
  await services.namedTemplates.collect(record.template);
  await services.ballast.trim();
}
