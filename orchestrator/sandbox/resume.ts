// Makes paused sandboxes run. The caller of each function holds the sandbox's lock.
import { DatabaseDown, OutkeyError } from '../../core/errors.ts';
import type { Unpacked } from '../snapshots/files.ts';
import { adopt, isUnadopted, repair } from './adopt.ts';
import { SYSTEM } from './audit.ts';
import { newCheckpoint, pruneCheckpoints } from './checkpoint-records.ts';
import { type CrashDeps, markCrashed } from './crash.ts';
import type { Needs } from './deps.ts';
import { type LostTemplateDeps, replaceLostTemplate } from './lost-template.ts';
import type { Sandbox } from './sandbox.ts';
import type { Growth } from './tenancy.ts';

export type ResumeDeps = CrashDeps & LostTemplateDeps & Needs<'tenancy'>;

export interface ResumeOptions {
  /** Boots from the snapshot's disk, and gives up its memory and processes. */
  fromDisk?: boolean | undefined;
}

/** The sandbox runs under today's policy and secrets. With `wasRunning`, it only gets back what its tenant had. */
export async function resume(
  deps: ResumeDeps,
  sandbox: Sandbox,
  { fromDisk, wasRunning }: ResumeOptions & { wasRunning?: boolean } = {},
): Promise<void> {
  const { snapshots, templates, tenancy, vms } = deps;
  if (fromDisk) await clearWayToDisk(deps, sandbox);
  await repair(deps, sandbox);
  const { tenant, snapshot, template } = sandbox.record;
  if (sandbox.machine || snapshot === null) return;
  const { resources } = await templates.get(template);
  const growth = wasRunning ? undefined : { added: 0, memoryMiB: resources.memoryMiB };
  if (growth) await tenancy.requireRoom(tenant, growth);
  // The memory that is given up stays, as one more checkpoint.
  if (fromDisk) await tenancy.requireStorage(tenant);
  vms.capacity.reserve([sandbox.id], resources);
  try {
    await snapshots.withUnpacked(sandbox, { id: snapshot, diskOnly: fromDisk }, async (unpacked) => {
      if (fromDisk) await giveUpMemory(deps, sandbox, unpacked, snapshot);
      await resumeFrom(deps, sandbox, unpacked, growth);
    });
  } finally {
    vms.releaseIfStopped(sandbox);
  }
}

/** Resumes a sandbox although nobody asked for that, and tells the audit log why. */
export async function wake(deps: ResumeDeps, sandbox: Sandbox, cause: 'a call' | 'recovery'): Promise<void> {
  const before = sandbox.machine;
  await resume(deps, sandbox, { wasRunning: cause === 'recovery' });
  if (sandbox.machine !== before) await deps.audit.record(sandbox, SYSTEM, 'sandbox.resume', { cause });
}

/** `unpacked` is the sandbox's latest snapshot, and is used up. Without `growth`, no quota applies. */
export async function resumeFrom(
  { templates, tenancy, vms }: Needs<'templates' | 'tenancy' | 'vms'>,
  sandbox: Sandbox,
  unpacked: Unpacked,
  growth?: Growth,
): Promise<void> {
  const template = await templates.get(sandbox.record.template);
  const begin = (): Promise<void> => sandbox.advance('resume');
  await (growth ? tenancy.admit(sandbox.record.tenant, growth, begin) : begin());
  try {
    await vms.start([sandbox], () => vms.launch(template, { from: 'snapshot', files: unpacked, consume: true }));
  } catch (error) {
    await sandbox.undo('undo resume');
    const refused = error instanceof OutkeyError && (error.code === 'guest_failure' || error.code === 'host_failure');
    if (!unpacked.state || !refused) throw error;
    // The same memory would fail again, and the usual advice, to remove the sandbox, would cost its files.
    const fix = `Try again, or boot from its disk with \`outkey resume ${sandbox.id} --from-disk\`.`;
    throw new OutkeyError(error.code, error.message, fix, { cause: error });
  }
}

/** A booted guest's later snapshots must not build on the old memory. That memory stays, as a checkpoint. */
export async function giveUpMemory(
  deps: Needs<'snapshots' | 'store'>,
  sandbox: Sandbox,
  { disk }: Unpacked,
  previous: string,
): Promise<void> {
  // This checkpoint is never pruned, since writes that the guest had not synced are nowhere else.
  const checkpoint = newCheckpoint(sandbox, previous, 'rescue');
  await deps.snapshots.save(sandbox, {
    capture: async () => ({ disk }),
    commit: (snapshot) => sandbox.advance('set snapshot', { snapshot: snapshot.id }, { snapshot, checkpoint }),
  });
  await pruneCheckpoints(deps, sandbox);
}

/** The user wants the files, so neither a VM that cannot be adopted nor a lost template may stand in the way. */
async function clearWayToDisk(deps: ResumeDeps, sandbox: Sandbox): Promise<void> {
  if (isUnadopted(sandbox)) {
    await adopt(deps, sandbox).catch((error: unknown) => {
      if (!isUnadopted(sandbox) || sandbox.hasMoved || error instanceof DatabaseDown) throw error;
      return markCrashed(deps, sandbox, 'its VM could not be reached, and was ended on request');
    });
  }
  if (!sandbox.machine) await replaceLostTemplate(deps, sandbox);
}
