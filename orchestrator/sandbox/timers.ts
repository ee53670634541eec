// What happens to a sandbox with time: idle pauses, rolling checkpoints, the end of its lifetime, and suspension.
import { SILENCE_TIMEOUT_MS } from '../../broker/proxy/bounds.ts';
import { codeOf, messageOf } from '../../core/errors.ts';
import type { Machine } from '../runtime/machine.ts';
import { SYSTEM } from './audit.ts';
import { inBackground } from './background.ts';
import type { Needs } from './deps.ts';
import { hasExpired } from './lifetimes.ts';
import { LockedSandbox } from './locked.ts';
import type { RecoveryDeps } from './recovery.ts';
import type { Sandbox } from './sandbox.ts';
import { Suspensions } from './suspension.ts';

const TICK_MS = 500;
/** A task that has failed, as on a full disk, waits this long. */
const RETRY_MS = 30_000;
const NO_CHECKPOINTS = 'It gets no rolling checkpoints.';

export type Task = (sandbox: LockedSandbox) => Promise<unknown>;

interface Activity {
  packets: number;
  lastPacketAt: number;
  /** When the broker last said that a request was in flight. */
  lastBusyAt: number;
  lastCheckpointAt: number;
}

/** Keeps asking what is due for each sandbox, and runs that under its lock. Returns a function that stops it. */
export function schedule(deps: RecoveryDeps, due: (sandbox: Sandbox) => Task | undefined): () => void {
  const busyUntil = new WeakMap<Sandbox, number>();
  async function run(sandbox: Sandbox): Promise<void> {
    try {
      // It is asked again, since a caller may have come while this waited for the lock.
      await due(sandbox)?.(new LockedSandbox(deps, sandbox, SYSTEM));
      busyUntil.delete(sandbox);
    } catch (error) {
      busyUntil.set(sandbox, Date.now() + RETRY_MS);
      throw error;
    }
  }
  const timer = setInterval(() => {
    for (const sandbox of deps.registry.all()) {
      if (!due(sandbox) || Date.now() < (busyUntil.get(sandbox) ?? 0)) continue;
      busyUntil.set(sandbox, Infinity);
      void inBackground(deps, sandbox, () => run(sandbox));
    }
  }, TICK_MS);
  return () => clearInterval(timer);
}

/** Returns a function that stops the timers. */
export function startTimers(deps: RecoveryDeps & Needs<'network'>): () => void {
  const activities = new WeakMap<Machine, Activity>();

  function activityOf(machine: Machine): Activity {
    const now = Date.now();
    const activity = activities.get(machine) ?? { packets: 0, lastPacketAt: now, lastBusyAt: 0, lastCheckpointAt: now };
    activities.set(machine, activity);
    return activity;
  }

  const suspensions = new Suspensions(deps);
  // A thaw has a schedule of its own, so that it does not wait for the next try of the pause that failed.
  const stopThawing = schedule(deps, (sandbox) =>
    suspensions.isDueToThaw(sandbox) ? () => suspensions.thaw(sandbox) : undefined,
  );
  const stopTasks = schedule(deps, (sandbox) => {
    const { machine, record } = sandbox;
    if (hasExpired(record)) return (locked) => locked.expire();
    if (!machine || record.state !== 'running') return undefined;
    if (deps.tenancy.isSuspended(record.tenant)) return (locked) => suspensions.pause(sandbox, locked);
    const activity = activityOf(machine);
    if (isIdle(sandbox, machine, activity)) {
      return async (locked) => {
        await noteRequestsInFlight(deps, sandbox, activity);
        // A caller or a packet may also have come while the broker was asked.
        if (isIdle(sandbox, machine, activity)) await locked.pause({ cause: 'idle' });
      };
    }
    if (!hasPassed(record.checkpointSeconds, activity.lastCheckpointAt)) return undefined;
    return async (locked) => {
      await takeRollingCheckpoint(sandbox, locked);
      activity.lastCheckpointAt = Date.now();
    };
  });
  return () => {
    stopThawing();
    stopTasks();
  };
}

/** A full quota is no failure of the host's, so its sandbox's callers are told and not the log. */
async function takeRollingCheckpoint(sandbox: Sandbox, locked: LockedSandbox): Promise<void> {
  try {
    await locked.checkpoint('rolling');
    if (sandbox.trouble?.startsWith(NO_CHECKPOINTS)) sandbox.trouble = undefined;
  } catch (error) {
    if (codeOf(error) !== 'over_quota' && codeOf(error) !== 'too_large') throw error;
    sandbox.trouble ??= `${NO_CHECKPOINTS} ${messageOf(error)}`;
  }
}

/** A guest that waits for a reply or for an approval sends nothing, so only the broker knows that it is at work. */
async function noteRequestsInFlight(
  { network }: Needs<'network'>,
  sandbox: Sandbox,
  activity: Activity,
): Promise<void> {
  // No request outlasts this much silence. What does is an unused WebSocket or raw connection.
  const mayBeWaiting = Date.now() - activity.lastPacketAt < SILENCE_TIMEOUT_MS;
  if (mayBeWaiting && (await network.isBusy(sandbox))) activity.lastBusyAt = Date.now();
}

/** A guest that is calling APIs on its own is not idle, though nobody is attached to it. */
function isIdle({ record, idleSince }: Sandbox, machine: Machine, activity: Activity): boolean {
  if (record.idleSeconds === null) return false;
  const packets = machine.instance.packetsSent();
  if (packets !== activity.packets) Object.assign(activity, { packets, lastPacketAt: Date.now() });
  return hasPassed(record.idleSeconds, Math.max(idleSince, activity.lastPacketAt, activity.lastBusyAt));
}

function hasPassed(seconds: number | null, since: number): boolean {
  return seconds !== null && Date.now() - since >= 1000 * seconds;
}
