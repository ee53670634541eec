import { newId } from '../../core/ids.ts';
import type { SandboxRecord } from '../store/schema.ts';
import type { Shape } from '../vmm/vmm.ts';
import { remove } from './remove.ts';
import type { Sandbox } from './sandbox.ts';
import type { Sandboxes } from './sandboxes.ts';

/** Holds room for new sandboxes, and each one's first turn, while `make` enters and starts them. Undoes it all on failure. */
export async function bringUp(
  sandboxes: Sandboxes,
  count: number,
  shape: Shape,
  make: (ids: string[], enter: (records: SandboxRecord[]) => Promise<Sandbox[]>) => Promise<void>,
): Promise<Sandbox[]> {
  const { ballast, capacity, store } = sandboxes.services;
  // In the order in which they will be listed.
  const ids = Array.from({ length: count }, () => newId('sb')).sort();
  capacity.reserve(ids, shape);
  ballast.trim().catch(() => {});
  let entered: Sandbox[] = [];
  let endTurns = (): void => {};
  const over = new Promise<void>((resolve) => (endTurns = resolve));
  try {
    await make(ids, async (records) => {
      await store.addSandboxes(records);
      entered = records.map((record) => sandboxes.admit(record));
      for (const sandbox of entered) void sandbox.serially(() => over);
      return entered;
    });
    return entered;
  } catch (error) {
    await Promise.allSettled(entered.map((sandbox) => remove(sandbox)));
    for (const id of ids) capacity.release(id);
    throw error;
  } finally {
    endTurns();
  }
}
