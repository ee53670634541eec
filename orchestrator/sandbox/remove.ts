import { OutkeyError } from '../../core/errors.ts';
import { sandboxExpired } from '../store/states.ts';
import { type Author, SYSTEM } from './audit.ts';
import type { Needs } from './deps.ts';
import type { Sandbox } from './sandbox.ts';

export type RemoveDeps = Needs<'audit' | 'namedTemplates' | 'registry' | 'snapshots' | 'vms'>;

export function lockAndRemove(deps: RemoveDeps, sandbox: Sandbox, author: Author): Promise<void> {
  return sandbox.withLock(() => remove(deps, sandbox, author), { evenIfDeleting: true });
}

/** The caller holds the sandbox's lock. This can be called again, after a failure or by a second caller. */
export async function remove(
  deps: RemoveDeps,
  sandbox: Sandbox,
  author: Author = SYSTEM,
  reason = new OutkeyError('not_found', `Sandbox ${sandbox.id} was removed meanwhile.`, 'Create another.'),
): Promise<void> {
  const { audit, namedTemplates, registry, snapshots, vms } = deps;
  const { machine, record } = sandbox;
  if (sandbox.isRemoved) return;
  const entry = await audit.beginOnce(sandbox, author, 'sandbox.remove');
  await registry.markDeleting(sandbox);
  sandbox.endTimeline(reason);
  await vms.disconnect(sandbox, reason);
  if (!machine && record.machine) await vms.runtime.discard(record.machine);
  // The outcome is recorded while the record stands, so that a crash cannot leave it unknown for good.
  await entry.done();
  await registry.delete(sandbox);
  vms.capacity.release(sandbox.id);
  if (record.snapshot) await snapshots.collect();
  await namedTemplates.collect(record.template);
  await registry.restoreBallast();
}

/** Removes a sandbox whose lifetime has ended, and leaves word of that for its callers. The caller holds its lock. */
export async function expire(deps: RemoveDeps & Needs<'store'>, sandbox: Sandbox): Promise<void> {
  const { id, state, expiresAt } = sandbox.record;
  if (expiresAt === null) return;
  if (state !== 'deleting')
    await deps.audit.record(sandbox, SYSTEM, 'sandbox.expire', { cause: 'lifetime', at: expiresAt });
  // A full disk must not keep the sandbox, whose removal makes room.
  await deps.store.expired.add(sandbox.record, expiresAt).catch(() => {});
  await remove(deps, sandbox, SYSTEM, sandboxExpired(id, expiresAt));
}
