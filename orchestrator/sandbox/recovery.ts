// After a VMM or the daemon has died.
import { setTimeout as sleep } from 'node:timers/promises';
import { DatabaseDown } from '../../core/errors.ts';
import { collectSnapshots } from './collect.ts';
import { remove } from './remove.ts';
import { wake } from './resume.ts';
import { markCrashed, salvage } from './salvage.ts';
import type { Sandbox } from './sandbox.ts';
import type { Sandboxes } from './sandboxes.ts';
import { Moved } from './states.ts';

/** A guest that dies this often within the window is left paused, until someone asks for it. */
const MAX_DEATHS = 3;
const DEATH_WINDOW_MS = 60_000;
/** One VMM that hangs must not keep the API from everyone. */
const SETTLE_WAIT_MS = 10_000;
const RETRY_MS = 2000;

export function reviveWhenItDies(sandbox: Sandbox): void {
  let deaths: number[] = [];
  sandbox.on('died', (machine, reason) => {
    deaths = [...deaths.filter((at) => at > Date.now() - DEATH_WINDOW_MS), Date.now()];
    void persistently(sandbox, async () => {
      // An operation that was under way may have dealt with it.
      if (sandbox.machine !== machine) return;
      if (sandbox.record.ephemeral) return remove(sandbox);
      await markCrashed(sandbox, reason);
      await (deaths.length < MAX_DEATHS ? wake(sandbox, 'recovery') : salvage(sandbox));
    });
  });
}

/** Reconciles the store with the processes and files that an earlier daemon left. */
export async function recover(sandboxes: Sandboxes): Promise<void> {
  const { services } = sandboxes;
  const records = await services.store.sandboxes();
  const machines = new Set(records.flatMap(({ machine }) => machine ?? []));
  await services.machines.requireAdoptable(machines);
  await services.machines.sweep(machines);
  await services.templates.sweep(new Set([...records.map(({ template }) => template), ...services.namedTemplates.ids]));
  await collectSnapshots(services);
  await (services.fleet?.snapshots.trim() ?? services.snapshots.sweep(new Set(await services.store.snapshotIds())));

  const all = records.map((record) => sandboxes.admit(record));
  const settled = Promise.all(all.map((sandbox) => persistently(sandbox, () => settle(sandbox))));
  // After a reboot all of them are crashed, so take them one at a time. One that is asked for goes ahead.
  void settled.then(async () => {
    for (const sandbox of all) {
      const revive = async (): Promise<void> =>
        sandbox.record.state === 'crashed' ? wake(sandbox, 'recovery') : undefined;
      if (sandbox.record.state === 'crashed') await inBackground(sandbox, revive);
    }
  });
  await Promise.race([settled, sleep(SETTLE_WAIT_MS, undefined, { ref: false })]);
}

/** An intent that was never acknowledged is undone, but for a removal, which is finished. */
export async function settle(sandbox: Sandbox): Promise<void> {
  const { state, ephemeral, expiresAt } = sandbox.record;
  const expired = expiresAt !== null && Date.parse(expiresAt) <= Date.now();
  if (state === 'creating' || state === 'deleting' || ephemeral || expired) return remove(sandbox);
  if (state === 'resuming') await sandbox.undo('undo resume');
  if (state === 'pausing') await sandbox.undo('undo pause');
  if (sandbox.record.state === 'running') await adopt(sandbox);
}

async function adopt(sandbox: Sandbox): Promise<void> {
  const { machines, capacity, fleet, log } = sandbox.services;
  try {
    // The store refuses this if the sandbox has changed hands since its record was read.
    if (fleet) await sandbox.amend({ state: 'running' });
    const template = await sandbox.template();
    const machine =
      sandbox.machine ??
      (await machines.adopt(sandbox.record.machine ?? '', template).catch((error: unknown) => {
        log.warn({ err: error, sandbox: sandbox.id }, 'its VM could not be adopted');
      }));
    if (!machine) return await markCrashed(sandbox, 'its VMM was found dead');
    capacity.hold(sandbox.id, template.shape);
    await sandbox.connect(machine).catch((error: unknown) => {
      if (error instanceof Moved || error instanceof DatabaseDown) throw error;
      // Without its broker it is merely offline, which is no reason to lose it.
      log.error({ err: error, sandbox: sandbox.id }, 'it has no network');
    });
    await machine.carryOn().catch(() => markCrashed(sandbox, 'its guest was found shut down'));
  } catch (error) {
    if (!(error instanceof Moved)) throw error;
    await sandbox.leave().then(() => sandbox.disconnect(error));
    capacity.release(sandbox.id);
  }
}

/** For work that no caller waits for. */
export function inBackground(sandbox: Sandbox, operation: () => Promise<unknown>): Promise<unknown> {
  return sandbox
    .serially(operation, { evenIfDeleting: true })
    .catch((error: unknown) =>
      sandbox.services.log.error({ err: error, sandbox: sandbox.id }, 'background work failed'),
    );
}

/** The same for work that nothing else would take up again. It waits out a database that is down. */
export async function persistently(sandbox: Sandbox, operation: () => Promise<unknown>): Promise<void> {
  const attempt = (): Promise<unknown> =>
    operation().catch((error: unknown) => (error instanceof DatabaseDown ? error : Promise.reject(error)));
  while ((await inBackground(sandbox, attempt)) instanceof DatabaseDown)
    await sleep(RETRY_MS, undefined, { ref: false });
}
