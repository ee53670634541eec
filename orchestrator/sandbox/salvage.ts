// What becomes of a sandbox whose VMM died.
import { existsSync } from 'node:fs';
import { OutkeyError } from '../../core/errors.ts';
import { newCheckpoint, pruneCheckpoints } from './retention.ts';
import { recordLifecycle, SYSTEM } from './acts.ts';
import type { Sandbox } from './sandbox.ts';
import { saveSnapshot } from './save.ts';

/** Records the death. The dead machine's disk stays until `salvage` has saved it. */
export async function markCrashed(sandbox: Sandbox, reason: string): Promise<void> {
  const notice = `At ${new Date().toISOString()}, ${reason}.`;
  const error = new OutkeyError(
    'guest_failure',
    `The VM stopped: ${reason}.`,
    'See what became of it with `outkey ls`.',
  );
  await sandbox.advance('crash', { notice });
  await recordLifecycle(sandbox, SYSTEM, 'sandbox.crash', { reason });
  sandbox.endTimeline(error);
  await sandbox.disconnect(error, { keepDisk: true });
  sandbox.services.capacity.release(sandbox.id);
}

/**
 * Turns a crashed sandbox into one that is paused at its last snapshot, and leaves any other as it is. The disk is
 * saved too, since it may hold days of work: as a checkpoint, or as the place to go on from if no memory was saved.
 */
export async function salvage(sandbox: Sandbox): Promise<void> {
  const { state, tenant, machine, snapshot: last, notice } = sandbox.record;
  if (state !== 'crashed' || machine === null) return;
  const { machines, snapshots } = sandbox.services;
  const disk = machines.diskOf(machine);
  await machines.kill(machine);

  if (last !== null && !existsSync(disk)) {
    await sandbox.advance('rewind', { machine: null, notice: `${notice} It came back from its last checkpoint.` });
  } else {
    // Going back to an older disk, such as that of an earlier crash, would lose files and regain no process.
    const boots = last === null || (await snapshots.holdsOnlyDisk({ tenant, id: last }));
    await saveSnapshot(
      sandbox,
      async () => ({ disk: existsSync(disk) ? disk : (await sandbox.template()).disk }),
      (snapshot) => {
        if (boots) {
          const changes = {
            snapshot: snapshot.id,
            notice: `${notice} It had no checkpoint of its memory, so it was booted from its disk.`,
          };
          return sandbox.advance('rewind', { machine: null, ...changes }, { snapshot });
        }
        const checkpoint = newCheckpoint(sandbox, snapshot.id, 'rescue');
        const outcome = `It came back from its last checkpoint. Its disk at the crash is the checkpoint ${checkpoint.id}.`;
        return sandbox.advance('rewind', { machine: null, notice: `${notice} ${outcome}` }, { snapshot, checkpoint });
      },
    );
  }
  await machines.discard(machine);
  await pruneCheckpoints(sandbox);
}
