// Keeps guests from using up the disk's reserve, which the store and the audit log need, and from meeting a full disk.
import { repeat } from '../../core/repeat.ts';
import type { Machine } from '../runtime/machine.ts';
import { MIB } from '../../core/units.ts';
import { RESERVE_MIB } from './capacity.ts';
import type { Sandbox } from './sandbox.ts';
import type { Needs } from './deps.ts';

/** Firecracker lets a guest write 512 MiB a second, so one cannot get through the reserve between two looks. */
const EVERY_MS = 100;
/** What a guest whose writes can wait may still take of the reserve. It covers a journal, and deleting files. */
const ALLOWANCE_BYTES = 4 * MIB;
/** A guest's cache counts against its control group, which allows it less than this many times its memory. */
const CACHE_PER_MEMORY = 3;
const FROZEN = "It is frozen, since the host's disk is nearly full. It goes on by itself when there is room.";

/** Freezes guests below the reserve, and thaws them when there is room again. Returns a function that stops it. */
export function watchDisk({ registry, vms, log }: Needs<'log' | 'registry' | 'vms'>): () => void {
  const { capacity, runtime } = vms;
  const stopping = new AbortController();
  /**
   * This holds how much each guest's disk took when the shortage was first seen. It is undefined while there is space.
   */
  let usedAtFirst: WeakMap<Machine, number> | undefined;

  function mustFreeze(machine: Machine, baseline: WeakMap<Machine, number>): boolean {
    if (capacity.freezesGuests) return true;
    const used = machine.instance.diskUsageBytes();
    if (!baseline.has(machine)) baseline.set(machine, used);
    return used - (baseline.get(machine) ?? used) > ALLOWANCE_BYTES;
  }

  function setFrozen(sandbox: Sandbox, machine: Machine, isFrozen: boolean): void {
    if (isFrozen) sandbox.trouble ??= FROZEN;
    else if (sandbox.trouble === FROZEN) sandbox.trouble = undefined;
    if (machine.isHeld('disk') === isFrozen) return;
    // Nobody waits for the freeze, so that one VMM that hangs holds up no other.
    (isFrozen ? machine.hold('disk') : machine.release('disk')).catch((error: unknown) =>
      log.error({ err: error, sandbox: sandbox.id, isFrozen }, 'a VM did not obey'),
    );
  }

  function beginShortage(): void {
    log.warn({ freeMiB: Math.floor(capacity.freeDiskBytes / MIB) }, 'the disk is nearly full');
    for (const sandbox of registry.withMachine()) {
      // A sandbox that is being removed frees more than this.
      sandbox.withLock(async () => sandbox.machine?.instance.dropCaptureCache()).catch(() => {});
    }
  }

  /** Asking each guest costs a little, so that is done only when all of their caches together could matter. */
  function isAboutToBeLow(): boolean {
    const caching = registry
      .withMachine()
      .flatMap(({ machine }) => (machine?.instance.unwrittenBytes ? machine.instance : []));
    if (caching.length === 0) return false;
    const room = capacity.freeDiskBytes - RESERVE_MIB * MIB;
    const most = caching.reduce((sum, { resources }) => sum + CACHE_PER_MEMORY * resources.memoryMiB * MIB, 0);
    return most > room && caching.reduce((sum, each) => sum + (each.unwrittenBytes?.() ?? 0), 0) > room;
  }

  async function look(): Promise<void> {
    const isLow = capacity.isDiskLow || isAboutToBeLow();
    if (!isLow && !usedAtFirst) return;
    if (!usedAtFirst) beginShortage();
    usedAtFirst = isLow ? (usedAtFirst ?? new WeakMap()) : undefined;
    capacity.freezesGuests = isLow && !runtime.stallsOnFullDisk;
    for (const sandbox of registry.withMachine()) {
      const { machine } = sandbox;
      if (!machine) continue;
      const isFrozen = usedAtFirst !== undefined && (machine.isHeld('disk') || mustFreeze(machine, usedAtFirst));
      setFrozen(sandbox, machine, isFrozen);
    }
  }

  const report = (error: unknown): void => log.error({ err: error }, "the disk's free space is not known");
  void repeat({ everyMs: EVERY_MS, signal: stopping.signal, report }, look);
  return () => stopping.abort();
}
