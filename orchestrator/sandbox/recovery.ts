// Brings sandboxes back after a VMM or the daemon has died.
import { setTimeout as sleep } from 'node:timers/promises';
import { DatabaseDown } from '../../core/errors.ts';
import type { SandboxRecord } from '../store/schema.ts';
import { Moved } from '../store/states.ts';
import { adopt } from './adopt.ts';
import { inBackground, untilStored } from './background.ts';
import { markCrashed, recoverCrashed } from './crash.ts';
import type { Needs } from './deps.ts';
import { hasExpired } from './lifetimes.ts';
import { expire, remove, type RemoveDeps } from './remove.ts';
import { type ResumeDeps, wake } from './resume.ts';
import type { Sandbox } from './sandbox.ts';

/** A guest that dies this often within the window is left paused, until someone asks for it. */
const MAX_DEATHS = 3;
const DEATH_WINDOW_MS = 60_000;
/** One VMM that hangs must not keep the API from everyone. */
const START_WAIT_MS = 10_000;
const FIRST_RETRY_MS = 2000;
const LONGEST_RETRY_MS = 30_000;

export type RecoveryDeps = ResumeDeps & RemoveDeps & Needs<'log'>;

/** From now on, each sandbox whose VMM dies is brought back. */
export function superviseVms(deps: RecoveryDeps): void {
  deps.registry.on('registered', (sandbox) => {
    let deaths: number[] = [];
    sandbox.on('died', (machine, reason) => {
      deaths = [...deaths.filter((at) => at > Date.now() - DEATH_WINDOW_MS), Date.now()];
      void untilStored(deps, sandbox, async () => {
        // An operation that was under way may have dealt with it.
        if (sandbox.machine !== machine) return;
        if (sandbox.record.ephemeral) return remove(deps, sandbox);
        await markCrashed(deps, sandbox, reason);
        await (deaths.length < MAX_DEATHS ? wake(deps, sandbox, 'recovery') : recoverCrashed(deps, sandbox));
      });
    });
  });
}

/** Registers the sandboxes that an earlier daemon left, and reconciles each with its processes and files. */
export async function recover(deps: RecoveryDeps & Needs<'network'>, records: readonly SandboxRecord[]): Promise<void> {
  const closeUnclaimed = deps.network.inheritSockets();
  const all = records.map((record) => deps.registry.register(record));
  const reconciled = Promise.all(all.map((sandbox) => untilStored(deps, sandbox, () => reconcile(deps, sandbox))));
  // After a reboot all of them are crashed, so they start one at a time. One that is asked for goes ahead.
  void reconciled.then(async () => {
    closeUnclaimed();
    for (const sandbox of all)
      if (sandbox.record.state === 'crashed') await inBackground(deps, sandbox, () => revive(deps, sandbox));
  });
  await Promise.race([reconciled, sleep(START_WAIT_MS, undefined, { ref: false })]);
}

/** Undoes an intent that was never acknowledged, except that a removal is finished. The caller holds the lock. */
export async function reconcile(deps: RecoveryDeps, sandbox: Sandbox): Promise<void> {
  const { state, ephemeral } = sandbox.record;
  if (hasExpired(sandbox.record)) return expire(deps, sandbox);
  if (state === 'creating' || state === 'deleting' || ephemeral) return remove(deps, sandbox);
  if (state === 'resuming') await sandbox.undo('undo resume');
  if (state === 'pausing') await sandbox.undo('undo pause');
  if (sandbox.record.state !== 'running') return;
  await adoptAndLog(deps, sandbox).catch((error: unknown) => {
    if (error instanceof Moved) return;
    if (!(error instanceof DatabaseDown)) void keepAdopting(deps, sandbox);
    throw error;
  });
}

async function adoptAndLog(deps: RecoveryDeps, sandbox: Sandbox): Promise<void> {
  await adopt(deps, sandbox);
  const { id, machine } = sandbox;
  if (machine) deps.log.info({ sandbox: id, machine: machine.id }, 'adopted a running sandbox');
  else deps.log.warn({ sandbox: id }, 'a sandbox was not adopted, since its VM is gone');
}

/** The cause may pass, as a lack of descriptors does, or someone may fix it. */
async function keepAdopting(deps: RecoveryDeps, sandbox: Sandbox): Promise<void> {
  const { machine } = sandbox.record;
  const isPending = (): boolean =>
    sandbox.trouble !== undefined &&
    !sandbox.hasMoved &&
    sandbox.record.state === 'running' &&
    sandbox.record.machine === machine;
  for (let delayMs = FIRST_RETRY_MS; isPending(); delayMs = Math.min(2 * delayMs, LONGEST_RETRY_MS)) {
    await sleep(delayMs, undefined, { ref: false });
    await inBackground(deps, sandbox, async () => {
      if (!isPending()) return;
      await adoptAndLog(deps, sandbox);
      await revive(deps, sandbox);
    });
  }
}

async function revive(deps: ResumeDeps, sandbox: Sandbox): Promise<void> {
  if (sandbox.record.state === 'crashed') await wake(deps, sandbox, 'recovery');
}
