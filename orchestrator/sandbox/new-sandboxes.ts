// The steps that every way of making sandboxes shares.
import type { PendingAction } from '../../broker/audit/write/intent.ts';
import type { Actor } from '../../core/actor.ts';
import { newId } from '../../core/ids.ts';
import type { Resources } from '../runtime/runtime.ts';
import type { SandboxRecord, Settings } from '../store/schema.ts';
import type { SandboxAction } from './audit.ts';
import { untilStored } from './background.ts';
import type { Needs } from './deps.ts';
import { withinLifetimes } from './lifetimes.ts';
import { remove, type RemoveDeps } from './remove.ts';
import { lineageOf, type Sandbox } from './sandbox.ts';
import { type CreateOptions, newRecord } from './settings.ts';
import { addEnvironment } from '../runtime/guest/environment.ts';

/** `names` has one for each sandbox, in order. */
type Fields = Settings &
  Partial<SandboxRecord> &
  Pick<CreateOptions, 'hasOwnEnd'> & { names?: readonly (string | undefined)[] | undefined };

/** Stores the new sandboxes' records, which differ only in their ids and names. Each gets `entry` in the audit log. */
export type Insert = (fields: Fields, entry: SandboxAction) => Promise<Sandbox[]>;

export type BringUpDeps = RemoveDeps & Needs<'log' | 'tenancy'>;

/** The ids are in the order in which they will be listed. */
export function newSandboxIds(count: number): string[] {
  return Array.from({ length: count }, () => newId('sb')).sort();
}

/** Lets `make` insert sandboxes. The log has each one's intent before the store has its record, and then the outcome. */
export async function addSandboxes(
  { audit, registry, tenancy, vms }: Needs<'audit' | 'registry' | 'tenancy' | 'vms'>,
  actor: Actor,
  ids: readonly string[],
  make: (insert: Insert) => Promise<unknown>,
): Promise<Sandbox[]> {
  let pending: PendingAction[] = [];
  let inserted: Sandbox[] = [];
  const insert: Insert = async ({ names = [], hasOwnEnd, ...given }, entry) => {
    const fields = { ...given, ...withinLifetimes(given, await tenancy.lifetimes(actor.tenant), { hasOwnEnd }) };
    const eachMiB = fields.state === 'paused' ? 0 : await tenancy.memoryOf(fields.template);
    const growth = { added: ids.length, memoryMiB: ids.length * eachMiB };
    inserted = await tenancy.admit(actor.tenant, growth, async () => {
      const records = ids.map((id, index) =>
        newRecord(vms.ownership.nodeId, actor, id, { ...fields, name: names[index] ?? null }),
      );
      pending = await Promise.all(records.map((record) => audit.begin({ record }, actor, entry)));
      return registry.insert(records);
    });
    return inserted;
  };
  await make(insert).catch(async (error: unknown) => {
    for (const action of pending) await action.failed(error);
    throw error;
  });
  for (const action of pending) await action.done();
  return inserted;
}

/** Holds capacity for new sandboxes, and their locks, while `make` inserts and starts them. A failure undoes it all. */
export async function bringUp(
  deps: BringUpDeps,
  actor: Actor,
  { count, resources }: { count: number; resources: Resources },
  make: (insert: Insert) => Promise<void>,
): Promise<Sandbox[]> {
  const { capacity } = deps.vms;
  await deps.tenancy.requireRoom(actor.tenant, { added: count, memoryMiB: count * resources.memoryMiB });
  const ids = newSandboxIds(count);
  capacity.reserve(ids, resources);
  let inserted: Sandbox[] = [];
  let unlock = (): void => {};
  const over = new Promise<void>((resolve) => (unlock = resolve));
  try {
    return await addSandboxes(deps, actor, ids, (insert) =>
      make(async (fields, entry) => {
        inserted = await insert(fields, entry);
        for (const sandbox of inserted) void sandbox.withLock(() => over);
        return inserted;
      }),
    );
  } catch (error) {
    const discard = (sandbox: Sandbox): unknown =>
      remove(deps, sandbox).catch(() => void untilStored(deps, sandbox, () => remove(deps, sandbox)));
    await Promise.all(inserted.map(discard));
    for (const id of ids) capacity.release(id);
    throw error;
  } finally {
    unlock();
  }
}

/** Gives a new sandbox its variables. A later generation's layer sorts later, and so wins over what it inherited. */
export async function setVariables(sandbox: Sandbox, env: Readonly<Record<string, string>> = {}): Promise<void> {
  const agent = sandbox.machine?.agent;
  if (!agent || Object.keys(env).length === 0) return;
  await addEnvironment(agent, `sandbox-${String(lineageOf(sandbox.record).length).padStart(4, '0')}`, env);
  await agent.flush();
}
