// Finding, making and pruning the records of checkpoints.
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import type { CheckpointRecord } from '../store/schema.ts';
import type { Needs } from './deps.ts';
import type { HasRecord } from './sandbox.ts';

const KEPT_RESCUES = 3;

export function newCheckpoint(
  { record }: HasRecord,
  snapshot: string,
  kind: CheckpointRecord['kind'],
  name?: string,
): CheckpointRecord {
  return {
    id: newId('cp'),
    tenant: record.tenant,
    sandbox: record.id,
    snapshot,
    kind,
    name: name ?? null,
    isPrunable: 0,
    taints: record.taints,
    createdAt: new Date().toISOString(),
  };
}

/** `reference` is an id or a name. */
export async function findCheckpoint(
  { store }: Needs<'store'>,
  id: string,
  reference: string,
): Promise<CheckpointRecord> {
  const found = (await store.checkpoints(id)).find((each) => each.id === reference || each.name === reference);
  if (found) return found;
  const fix = `List them with \`outkey checkpoints ${id}\`.`;
  throw new OutkeyError('not_found', `Sandbox ${id} has no checkpoint ${reference}.`, fix);
}

/** Drops the oldest rolling checkpoints, and the oldest rescues whose files the sandbox went on from. */
export async function pruneCheckpoints(
  { store, snapshots }: Needs<'store' | 'snapshots'>,
  { record }: HasRecord,
): Promise<void> {
  const all = await store.checkpoints(record.id);
  const surplus = [
    ...all.filter(({ kind }) => kind === 'rolling').slice(0, -record.keepCheckpoints),
    ...all.filter(({ isPrunable }) => isPrunable).slice(0, -KEPT_RESCUES),
  ];
  await store.removeCheckpoints(surplus.map((checkpoint) => checkpoint.id));
  await snapshots.collect();
}
