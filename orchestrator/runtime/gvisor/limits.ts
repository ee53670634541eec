import type { Limits } from '../../../core/cgroups.ts';
import { MIB } from '../../../core/units.ts';
import type { Resources } from '../runtime.ts';

/** What gVisor may use beyond its guest's share. Its kernel's own tables grow with the guest's files and processes. */
const OVERHEAD = { cores: 0.25, memoryMiB: 384, memoryShare: 1 / 8 };
/** Each of a guest's processes is a few of the host's. Memory runs out before this many are reached. */
const THREADS_PER_MIB = 8;
const MAX_THREADS = 65_536;

export function limitsFor(resources: Resources): Limits {
  const { cpus, memoryMiB } = resources;
  return {
    cores: cpus + OVERHEAD.cores,
    memoryBytes: memoryMiB * MIB + overheadBytes(resources),
    threads: Math.min(MAX_THREADS, memoryMiB * THREADS_PER_MIB),
  };
}

export function overheadBytes({ memoryMiB }: Resources): number {
  return (OVERHEAD.memoryMiB + Math.ceil(memoryMiB * OVERHEAD.memoryShare)) * MIB;
}
