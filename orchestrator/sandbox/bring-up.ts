// Starting several new sandboxes as one step.
import { availableParallelism } from 'node:os';
import { newId } from '../../core/ids.ts';
import type { Machine } from '../machines/machine.ts';
import type { SandboxRecord } from '../store/schema.ts';
import type { Shape } from '../vmm/vmm.ts';
import { remove } from './remove.ts';
import type { Sandbox } from './sandbox.ts';
import type { Sandboxes } from './sandboxes.ts';
import { start } from './start.ts';

/** More at once would only make each one's greeting slower. */
const STARTS_AT_ONCE = availableParallelism() * 2;

/** Holds room for new sandboxes, and each one's first turn, while `make` enters and starts them. Undoes it all on failure. */
export async function bringUp(
  sandboxes: Sandboxes,
  count: number,
  shape: Shape,
  make: (ids: string[], enter: (records: SandboxRecord[]) => Promise<Sandbox[]>) => Promise<void>,
): Promise<Sandbox[]> {
  const { capacity, store } = sandboxes.services;
  const ids = Array.from({ length: count }, () => newId('sb'));
  capacity.reserve(ids, shape);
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
    await Promise.allSettled(entered.map(remove));
    for (const id of ids) capacity.release(id);
    throw error;
  } finally {
    endTurns();
  }
}

export async function startAll(sandboxes: readonly Sandbox[], launch: () => Promise<Machine>): Promise<void> {
  const waiting = [...sandboxes];
  const failures: unknown[] = [];
  async function work(): Promise<void> {
    for (let next = waiting.shift(); next && failures.length === 0; next = waiting.shift())
      await start(next, await launch());
  }
  await Promise.all(
    Array.from({ length: STARTS_AT_ONCE }, () => work().catch((error: unknown) => failures.push(error))),
  );
  if (failures.length > 0) throw failures[0];
}
