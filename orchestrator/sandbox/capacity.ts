import { readFileSync } from 'node:fs';
import type { Config } from '../../core/config.ts';
import { OutkeyError } from '../../core/errors.ts';
import { freeBytes } from '../host/disk-space.ts';
import type { NodeRecord } from '../store/schema.ts';
import type { Resources } from '../runtime/runtime.ts';
import { MIB } from '../../core/units.ts';

/** A machine needs this much at its start. Guests share their template's memory, so it is far below their size. */
const START_MIB = 64;
/** This much is left for the sandboxes that already run, and for the audit log. */
export const RESERVE_MIB = 256;

export type FreeCapacity = Pick<NodeRecord, 'running' | 'freeSandboxes' | 'freeMemory'>;

/** Decides, without waiting for anything, whether the host can run more sandboxes. */
export class Capacity {
  /** A node that is being drained has no free capacity. */
  isDraining = false;
  /** The disk is so full that no guest may run. `watchDisk` sets it, and thaws them afterwards. */
  freezesGuests = false;
  readonly #limits: Config['capacity'];
  readonly #home: string;
  /** Maps each sandbox to its memory in MiB. */
  readonly #held = new Map<string, number>();

  constructor(limits: Config['capacity'], home: string) {
    this.#limits = limits;
    this.#home = home;
  }

  get free(): FreeCapacity {
    const { sandboxes, memoryMiB } = this.#limits;
    const running = this.#held.size;
    if (this.#shortage(1, 0)) return { running, freeSandboxes: 0, freeMemory: 0 };
    return { running, freeSandboxes: sandboxes - running, freeMemory: memoryMiB - this.#promisedMiB };
  }

  get freeDiskBytes(): number {
    return freeBytes(this.#home);
  }

  /** Whether the disk's reserve is being used up. */
  get isDiskLow(): boolean {
    return this.#diskShortage() !== undefined;
  }

  /** Reserves capacity for all of the sandboxes, or throws and reserves none. */
  reserve(ids: readonly string[], { memoryMiB }: Pick<Resources, 'memoryMiB'>): void {
    const wanted = ids.filter((id) => !this.#held.has(id)).length;
    const shortage = wanted > 0 && this.#shortage(wanted, memoryMiB);
    if (shortage)
      throw new OutkeyError(
        'at_capacity',
        `The host is full: ${shortage[0]}.`,
        `Pause or remove sandboxes, or ${shortage[1]}.`,
      );
    for (const id of ids) this.#held.set(id, memoryMiB);
  }

  /** Counts a sandbox that already runs, whatever the limits say. */
  hold(id: string, { memoryMiB }: Resources): void {
    this.#held.set(id, memoryMiB);
  }

  release(id: string): void {
    this.#held.delete(id);
  }

  get #promisedMiB(): number {
    return [...this.#held.values()].reduce((sum, each) => sum + each, 0);
  }

  #shortage(wanted: number, eachMiB: number): [cause: string, fix: string] | undefined {
    const { sandboxes, memoryMiB } = this.#limits;
    if (this.isDraining) return ['it is being drained', 'add a node'];
    if (this.#held.size + wanted > sandboxes) {
      return [
        `${this.#held.size} of ${sandboxes} sandboxes run, and ${wanted} more would be too many`,
        'raise capacity.sandboxes',
      ];
    }
    const promised = this.#promisedMiB;
    if (promised + wanted * eachMiB > memoryMiB) {
      return [
        `guests have ${promised} of ${memoryMiB} MiB, and ${wanted * eachMiB} more would be too much`,
        'raise capacity.memoryMiB',
      ];
    }
    const free = Math.floor(Number(readFileSync('/proc/meminfo', 'utf8').match(/MemAvailable: *(\d+)/)?.[1]) / 1024);
    if (free < RESERVE_MIB + wanted * START_MIB) return [`only ${free} MiB of memory is free`, 'add memory'];
    return this.#diskShortage();
  }

  #diskShortage(): [cause: string, fix: string] | undefined {
    const space = Math.floor(this.freeDiskBytes / MIB);
    return space < RESERVE_MIB ? [`only ${space} MiB is free under ${this.#home}`, 'free some disk space'] : undefined;
  }
}
