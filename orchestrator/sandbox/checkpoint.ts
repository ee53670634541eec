// Taking checkpoints, and rolling back to them. The caller of each function holds the sandbox's lock.
import { OutkeyError } from '../../core/errors.ts';
import type { CheckpointRecord } from '../store/schema.ts';
import { repair } from './adopt.ts';
import { findCheckpoint, newCheckpoint, pruneCheckpoints } from './checkpoint-records.ts';
import type { CrashDeps } from './crash.ts';
import type { Needs } from './deps.ts';
import { isWithinRepeatWindow } from './repeats.ts';
import { giveUpMemory, resumeFrom, type ResumeOptions } from './resume.ts';
import type { Sandbox } from './sandbox.ts';
import { addTaints, taintsOf } from './taints.ts';

const MAX_CHECKPOINTS = 1000;

export interface CheckpointOptions {
  name?: string | undefined;
  /** A repeat of the call with this digest gets the same checkpoint. */
  callDigest?: string | undefined;
}

export type CheckpointDeps = CrashDeps & Needs<'log'>;

/** Gives a durable snapshot of the sandbox as it is now. A running sandbox runs on, with its connections. */
export async function snapshotNow(deps: CheckpointDeps, sandbox: Sandbox): Promise<string> {
  const snapshot = await capturePresent(deps, sandbox);
  await deps.snapshots.makeDurable(sandbox);
  return snapshot;
}

async function capturePresent(deps: CheckpointDeps, sandbox: Sandbox): Promise<string> {
  await repair(deps, sandbox);
  const { machine, record } = sandbox;
  if (!machine && record.snapshot !== null) return record.snapshot;
  if (!machine) throw new OutkeyError('conflict', `Sandbox ${record.id} is ${record.state}.`, 'Check `outkey ls`.');
  const saving = deps.snapshots.save(sandbox, {
    async capture(folder, lineage) {
      const { stoppedMs, ...capture } = await machine.captureLive(folder, lineage);
      deps.log.info({ sandbox: record.id, stoppedMs }, 'captured while running');
      return capture;
    },
    commit: (snapshot) => sandbox.advance('checkpoint', { snapshot: snapshot.id }, { snapshot }),
  });
  return saving.catch(async (error: unknown) => {
    // The failure may be for want of space.
    await machine.instance.dropCaptureCache();
    throw error;
  });
}

export async function checkpoint(
  deps: CheckpointDeps & Needs<'tenancy'>,
  sandbox: Sandbox,
  kind: 'manual' | 'rolling',
  { name, callDigest }: CheckpointOptions = {},
): Promise<CheckpointRecord> {
  const existing = await deps.store.checkpoints(sandbox.id);
  const earlier = callDigest && existing.findLast((other) => other.callDigest === callDigest);
  if (earlier && isWithinRepeatWindow(Date.parse(earlier.createdAt))) return earlier;
  if (existing.some((other) => other.name === name)) {
    const message = `Sandbox ${sandbox.id} has a checkpoint named "${name}".`;
    throw new OutkeyError('conflict', message, 'Choose another name, or remove that one.');
  }
  if (kind === 'manual' && existing.length >= MAX_CHECKPOINTS) {
    const message = `Sandbox ${sandbox.id} has ${MAX_CHECKPOINTS} checkpoints.`;
    throw new OutkeyError('conflict', message, 'Remove some with `outkey checkpoints --rm`.');
  }
  await deps.tenancy.requireStorage(sandbox.record.tenant);
  // The guest runs on while its capture is stored, and a rollback lists its writes from this time on.
  const createdAt = new Date().toISOString();
  const record = { ...newCheckpoint(sandbox, await snapshotNow(deps, sandbox), kind, name), createdAt, callDigest };
  await deps.store.addCheckpoint(record);
  await pruneCheckpoints(deps, sandbox);
  return record;
}

export async function removeCheckpoint(
  deps: Needs<'snapshots' | 'store'>,
  { id }: Sandbox,
  reference: string,
): Promise<void> {
  await deps.store.removeCheckpoints([(await findCheckpoint(deps, id, reference)).id]);
  await deps.snapshots.collect();
}

/** Discards the present for a checkpoint, once that has proved whole. A running sandbox runs on from there. */
export async function rollBack(
  deps: Needs<'snapshots' | 'store' | 'templates' | 'tenancy' | 'vms'>,
  sandbox: Sandbox,
  reference: string,
  { fromDisk }: ResumeOptions = {},
): Promise<CheckpointRecord> {
  const { snapshots, vms } = deps;
  const { machine, record } = sandbox;
  const target = await findCheckpoint(deps, sandbox.id, reference);
  const { snapshot } = target;
  try {
    await snapshots.withUnpacked(sandbox, { id: snapshot, diskOnly: fromDisk }, async (unpacked) => {
      const reason = new OutkeyError(
        'conflict',
        `Sandbox ${sandbox.id} was rolled back meanwhile.`,
        'Start the command again.',
      );
      await sandbox.changeTaints((stored) => addTaints(stored, taintsOf(target)));
      await sandbox.advance('set snapshot', { snapshot, machine: null, notice: null });
      sandbox.endTimeline(reason);
      await vms.disconnect(sandbox, reason);
      if (!machine && record.machine) await vms.runtime.discard(record.machine);
      if (fromDisk) await giveUpMemory(deps, sandbox, unpacked, snapshot);
      if (record.state === 'running') await resumeFrom(deps, sandbox, unpacked);
    });
  } finally {
    vms.releaseIfStopped(sandbox);
  }
  await snapshots.makeDurable(sandbox);
  await snapshots.collect();
  return target;
}
