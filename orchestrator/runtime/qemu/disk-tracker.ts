// QEMU notes each block that the guest writes or discards in a bitmap, which lives as long as its process.
import { Socket } from 'node:net';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { MIB } from '../../../core/units.ts';
import type { Extent } from '../../host/extents.ts';
import { connectToAbstract } from '../../host/libc.ts';
import { BLOCK_BYTES } from '../../snapshots/block-map.ts';
import type { VmSpec } from '../microvm/vmm.ts';
import type { Monitor } from './monitor.ts';
import { readDirtyExtents } from './nbd.ts';

const DRIVE = 'disk';
const WRITTEN = { node: DRIVE, name: 'written' };
/** This is a still copy of the other, for as long as it is read. */
const TAKEN = { node: DRIVE, name: 'taken' };
/** An abstract socket belongs to the VM's network namespace, where the guest reaches only TCP and UDP. */
const SOCKET = 'outkey-changes';
const READ_DEADLINE_MS = scaledTimeout(10_000);

interface Drive {
  device: string;
  inserted: { 'node-name': string; 'dirty-bitmaps': { name: string; count: number }[] };
}

export class DiskTracker {
  readonly #spec: VmSpec;
  readonly #monitor: Monitor;
  #isTracking = false;

  constructor(spec: VmSpec, monitor: Monitor) {
    this.#spec = spec;
    this.#monitor = monitor;
  }

  async start(): Promise<void> {
    await this.#monitor.execute('block-dirty-bitmap-add', { ...WRITTEN, granularity: BLOCK_BYTES });
    this.#isTracking = true;
  }

  /** A failure only means that any block may have changed. So does a bitmap that an earlier daemon left. */
  async take(): Promise<Extent[] | undefined> {
    const changes = this.#isTracking ? await this.#readAndClear().catch(() => undefined) : undefined;
    if (!changes) await this.#startAgain();
    return changes;
  }

  async #readAndClear(): Promise<Extent[]> {
    const drive = (await this.#monitor.execute<Drive[]>('query-block')).find(({ device }) => device === DRIVE) as Drive;
    if (drive.inserted['dirty-bitmaps'].find(({ name }) => name === WRITTEN.name)?.count === 0) return [];
    await this.#monitor.execute('transaction', {
      actions: [
        { type: 'block-dirty-bitmap-add', data: { ...TAKEN, granularity: BLOCK_BYTES, disabled: true } },
        { type: 'block-dirty-bitmap-merge', data: { node: DRIVE, target: TAKEN.name, bitmaps: [WRITTEN.name] } },
        { type: 'block-dirty-bitmap-clear', data: WRITTEN },
      ],
    });
    const { name } = TAKEN;
    const node = drive.inserted['node-name'];
    await this.#monitor.execute('nbd-server-start', { addr: { type: 'unix', data: { path: SOCKET, abstract: true } } });
    await this.#monitor.execute('block-export-add', {
      type: 'nbd',
      id: name,
      name,
      'node-name': node,
      bitmaps: [name],
    });
    const changes = await this.#readExport(name);
    await this.#monitor.execute('nbd-server-stop');
    await this.#monitor.execute('block-dirty-bitmap-remove', TAKEN);
    return changes;
  }

  async #readExport(name: string): Promise<Extent[]> {
    const fd = this.#spec.namespace.enter(() => connectToAbstract(SOCKET));
    const socket = new Socket({ fd, readable: true, writable: true }).on('error', () => {});
    const bitmap = { name, diskBytes: this.#spec.resources.diskMiB * MIB, granularity: BLOCK_BYTES };
    return readDirtyExtents(socket, bitmap, AbortSignal.timeout(READ_DEADLINE_MS)).finally(() => socket.destroy());
  }

  async #startAgain(): Promise<void> {
    this.#isTracking = false;
    // Each of these fails if there is nothing to remove.
    await this.#monitor.execute('nbd-server-stop').catch(() => {});
    for (const bitmap of [TAKEN, WRITTEN])
      await this.#monitor.execute('block-dirty-bitmap-remove', bitmap).catch(() => {});
    await this.start().catch(() => {});
  }
}
