// What a node does for its fleet in the background. Two nodes that do the same job at once only waste the effort.
import { repeat } from '../../core/repeat.ts';
import type { Needs } from '../sandbox/deps.ts';
import type { RecoveryDeps } from '../sandbox/recovery.ts';
import type { Fleet } from './fleet.ts';
import { rescueLeftDisks } from './left-disks.ts';
import { runsKind } from './placement.ts';
import { objectOf } from './shared/snapshots.ts';
import { reconcileWithStore, takeOver } from './takeover.ts';

const SECOND = 1000;
/** A node takes few at a time, so that the other nodes get their share. */
const RESCUES_AT_ONCE = 8;

export function startBackgroundJobs(
  deps: RecoveryDeps,
  fleet: Fleet,
  followChanges: () => Promise<unknown>,
  signal: AbortSignal,
): void {
  const { log } = deps;
  const leaseMs = SECOND * fleet.config.leaseSeconds;
  function every(everyMs: number, name: string, work: () => Promise<unknown>): void {
    const report = (error: unknown): void => log.error({ err: error }, `${name} failed; it will be tried again`);
    void repeat({ everyMs, signal, report }, async () => fleet.lease.isHeld && fleet.requireSameStore().then(work));
  }
  every(SECOND, 'following policies and ports', followChanges);
  every(leaseMs / 6, "taking lost nodes' sandboxes", () => takeOverLost(deps, fleet));
  every(leaseMs / 6, 'saving the disks of sandboxes that were taken', () => rescueLeftDisks(deps, fleet));
  every(leaseMs / 6, 'uploading snapshots', () => uploadUnsent(deps, fleet));
  every(leaseMs, 'comparing sandboxes with the store', () => reconcileWithStore(deps, fleet));
  every(leaseMs, 'trimming the cache', () => fleet.snapshots.trim().then(() => trimTemplates(deps, fleet)));
  every(leaseMs, 'collecting garbage', () => collect(fleet));
}

async function takeOverLost(deps: RecoveryDeps, fleet: Fleet): Promise<boolean> {
  const { capacity, runtime } = deps.vms;
  const lost = (await fleet.nodes.list()).filter(({ id, isLive }) => !isLive && id !== fleet.id);
  if (!fleet.lease.mayJudgeOthers) return false;
  fleet.peers.hangUpOn(lost);
  let hasMore = false;
  for (const from of capacity.isDraining ? [] : lost.filter((node) => runsKind(node, runtime))) {
    const records = await fleet.nodes.movable(from.id, RESCUES_AT_ONCE);
    for (const each of await Promise.allSettled(records.map((record) => takeOver(deps, fleet, record, from)))) {
      if (each.status === 'fulfilled') hasMore ||= each.value;
      else deps.log.error({ err: each.reason, node: from.name }, 'a sandbox was not taken over');
    }
  }
  return hasMore;
}

/** This runs outside the sandboxes' locks, so that a bucket that hangs keeps none from resuming. */
async function uploadUnsent({ registry, snapshots }: Needs<'registry' | 'snapshots'>, fleet: Fleet): Promise<void> {
  const failures: unknown[] = [];
  const unsent = await fleet.snapshots.unsent();
  for (const snapshot of unsent) await fleet.snapshots.upload(snapshot).catch((error: unknown) => failures.push(error));
  if (failures.length > 0 && failures.length === unsent.length) throw failures[0];
  for (const sandbox of registry.all().filter(({ record }) => !snapshots.storage.has(record)))
    await sandbox.withLock(() => snapshots.makeDurable(sandbox)).catch((error: unknown) => failures.push(error));
  if (failures.length > 0) throw failures[0];
}

export async function trimTemplates(
  { namedTemplates, templates, vms }: Needs<'namedTemplates' | 'templates' | 'vms'>,
  fleet: Fleet,
): Promise<void> {
  await namedTemplates.refresh();
  for (const id of await templates.present()) {
    if (await fleet.templates.renew(templates.folderOf(id))) continue;
    await vms.pool.drop(id);
    await templates.remove(id);
  }
}

async function collect(fleet: Fleet): Promise<void> {
  if ((await fleet.nodes.list()).find(({ isLive, occupant }) => isLive && occupant !== null)?.id !== fleet.id) return;
  await fleet.collector.removeUnreachableSnapshots((tx, gone) => fleet.objects.discard(tx, gone.map(objectOf)));
  await fleet.snapshots.cancelDeletion();
  await fleet.templates.collect();
  while (await fleet.objects.sweep());
}
