// Which checkpoints are kept.
import { newId } from '../../core/ids.ts';
import type { CheckpointRecord } from '../store/schema.ts';
import { collectSnapshots } from './collect.ts';
import type { Sandbox } from './sandbox.ts';

const KEPT_RESCUES = 3;

export function newCheckpoint(
  sandbox: Sandbox,
  snapshot: string,
  kind: CheckpointRecord['kind'],
  name?: string,
): CheckpointRecord {
  const { id, tenant } = sandbox.record;
  return {
    id: newId('cp'),
    tenant,
    sandbox: id,
    snapshot,
    kind,
    name: name ?? null,
    createdAt: new Date().toISOString(),
  };
}

/** Drops the oldest of the checkpoints that nobody asked for, and whatever only they needed. */
export async function pruneCheckpoints({ id, record, services }: Sandbox): Promise<void> {
  const all = await services.store.checkpoints(id);
  const surplus = (kind: CheckpointRecord['kind'], kept: number): string[] =>
    all
      .filter((checkpoint) => checkpoint.kind === kind)
      .slice(0, -kept)
      .map((checkpoint) => checkpoint.id);
  await services.store.removeCheckpoints([
    ...surplus('rolling', record.keepCheckpoints),
    ...surplus('rescue', KEPT_RESCUES),
  ]);
  await collectSnapshots(services);
}
