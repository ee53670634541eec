// The steps that every way of making sandboxes shares.
import type { Actor } from '../../core/actor.ts';
import { newId } from '../../core/ids.ts';
import type { Resources } from '../runtime/runtime.ts';
import type { SandboxRecord, Settings } from '../store/schema.ts';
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

/** Stores the new sandboxes' records, which differ only in their ids and names. */
export type Insert = (fields: Fields) => Promise<Sandbox[]>;

export type BringUpDeps = RemoveDeps & Needs<'log' | 'tenancy'>;

/** The ids are in the order in which they will be listed. */
export function newSandboxIds(count: number): string[] {
  return Array.from({ length: count }, () => newId('sb')).sort();
}

export async function insertSandboxes(
  { registry, tenancy, vms }: Needs<'registry' | 'tenancy' | 'vms'>,
  actor: Actor,
  ids: readonly string[],
  { names = [], hasOwnEnd, ...given }: Fields,
): Promise<Sandbox[]> {
  const fields = { ...given, ...withinLifetimes(given, await tenancy.lifetimes(actor.tenant), { hasOwnEnd }) };
  const eachMiB = fields.state === 'paused' ? 0 : await tenancy.memoryOf(fields.template);
  const growth = { added: ids.length, memoryMiB: ids.length * eachMiB };
  return tenancy.admit(actor.tenant, growth, () =>
    registry.insert(
      ids.map((id, index) => newRecord(vms.ownership.nodeId, actor, id, { ...fields, name: names[index] ?? null })),
    ),
  );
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
    await make(async (fields) => {
      inserted = await insertSandboxes(deps, actor, ids, fields);
      for (const sandbox of inserted) void sandbox.withLock(() => over);
      return inserted;
    });
    return inserted;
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
