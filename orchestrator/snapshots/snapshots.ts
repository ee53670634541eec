import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import { stepDone } from '../../core/step.ts';
import { folderBytes } from '../host/disk-space.ts';
import { removeFolder } from '../host/durable.ts';
import type { SnapshotRecord } from '../store/schema.ts';
import type { SnapshotId } from '../store/store.ts';
import type { BlockMap } from './block-map.ts';
import type { SnapshotBase, Unpacked } from './files.ts';
import { CorruptSnapshot, type SnapshotVersion } from './manifest.ts';
import { type SnapshotDir, SnapshotReader } from './reader.ts';
import { describeRuntime, isSameKind, kindOf, otherRuntime, type RuntimeKind } from './runtime-kind.ts';
import { type TakeCapture, writeSnapshot } from './writer.ts';

/** Has a snapshot's folders on this node for as long as `use` runs. On one machine they always are. */
export type Borrow = <T>(snapshot: SnapshotId, use: () => Promise<T>) => Promise<T>;

/** The template that a snapshot's guest came from. */
export interface SnapshotOrigin {
  readonly id: string;
  readonly tenant: string;
  readonly image: string;
  readonly base: SnapshotBase;
}

/** The runtime whose guests are saved and restored. */
export interface SnapshotRuntime extends RuntimeKind {
  /** The default is 1. */
  readonly snapshotVersion?: SnapshotVersion;
}

/** The folders of encrypted snapshots. The store knows which of them are in use. */
export class Snapshots {
  readonly #directory: string;
  readonly #keys: SnapshotDir['keys'];
  readonly #runtime: SnapshotRuntime;
  readonly #version: SnapshotVersion;
  readonly #borrow: Borrow;
  /** Snapshots that no record accounts for build on these. */
  readonly #kept = new Set<string>();

  constructor(
    directory: string,
    keys: SnapshotDir['keys'],
    runtime: SnapshotRuntime,
    borrow: Borrow = (_, use) => use(),
  ) {
    this.#directory = directory;
    this.#keys = keys;
    this.#runtime = runtime;
    this.#version = runtime.snapshotVersion ?? 1;
    this.#borrow = borrow;
  }

  /** The snapshot counts only once the caller has entered the result in the store. */
  async save(
    origin: SnapshotOrigin,
    parent: string | null,
    take: TakeCapture,
    id = newId('sn'),
  ): Promise<SnapshotRecord> {
    const provenance = {
      version: this.#version,
      id,
      parent,
      template: origin.id,
      templateBoot: await origin.base.digest(),
      image: origin.image,
      vmm: kindOf(this.#runtime),
    };
    const { tenant, createdAt, layers } = await writeSnapshot(this.#dirOf(origin.tenant), take, provenance);
    stepDone('snapshot.save');
    return { id, tenant, createdAt, layers: layers.map((layer) => layer.id) };
  }

  /** Decrypts a snapshot into the folder `into`. The disk comes first, so a fault in the memory vouches for it. */
  async unpack(origin: SnapshotOrigin, id: string, into: string, { diskOnly = false } = {}): Promise<Unpacked> {
    const unpacked = await this.#borrow({ tenant: origin.tenant, id }, () => this.#unpack(origin, id, into, diskOnly));
    stepDone('snapshot.unpack');
    return unpacked;
  }

  async #unpack(
    { tenant, id: template, base }: SnapshotOrigin,
    id: string,
    into: string,
    diskOnly: boolean,
  ): Promise<Unpacked> {
    const disk = join(into, 'disk');
    const reader = await this.#refusing('snapshot_unusable', id, async () => {
      const opened = await this.#openOwn({ tenant, id });
      await base.createBlank('disk', disk);
      await opened.unpack('disk', disk);
      return opened;
    });
    const { memoryBase, templateBoot, vmm } = reader.manifest;
    if (diskOnly || memoryBase === null) return { id, disk };

    const state = { devices: join(into, 'devices'), memory: join(into, 'memory') };
    await this.#refusing('memory_unusable', id, async () => {
      const [then, now] = [vmm, this.#runtime].map(describeRuntime);
      if (!isSameKind(vmm, this.#runtime))
        throw new CorruptSnapshot(`it was taken by ${then}, and this host runs ${now}`);
      if (reader.manifest.template !== template)
        throw new CorruptSnapshot(`it needs the template ${reader.manifest.template}, which was lost`);
      await writeFile(state.devices, await reader.read('devices'));
      if ((memoryBase === 'template' || this.#version === 2) && templateBoot !== (await base.digest()))
        throw new CorruptSnapshot(`it lies over the template ${template}, which has been built again or changed since`);
      if (this.#version === 2) return reader.unpackPages(state.memory);
      await (memoryBase === 'template' ? base.copyMemory?.(state.memory) : base.createBlank('memory', state.memory));
      await reader.unpack('memory', state.memory);
    });
    return { id, disk, state };
  }

  /** Gives false for a damaged snapshot, which may hold more. */
  async holdsOnlyDisk({ tenant, id }: SnapshotId): Promise<boolean> {
    const reader = await this.#borrow({ tenant, id }, () =>
      SnapshotReader.open(this.#dirOf(tenant), id).catch(() => undefined),
    );
    return reader?.manifest.memoryBase === null;
  }

  async haveSameDisk(tenant: string, first: string, second: string): Promise<boolean> {
    const [a, b] = await Promise.all([this.#diskMap({ tenant, id: first }), this.#diskMap({ tenant, id: second })]);
    const hashOf = (map: BlockMap, block: number): string | undefined => {
      const stored = map.get(block);
      return stored === 'zeros' ? undefined : stored?.hash;
    };
    return [...a.blocks(), ...b.blocks()].every((block) => hashOf(a, block) === hashOf(b, block));
  }

  /** This is for a snapshot whose template is lost. The file ends with the last block that the snapshot has. */
  async unpackDiskAlone(snapshot: SnapshotId, to: string): Promise<void> {
    await writeFile(to, '');
    await this.#borrow(snapshot, () =>
      this.#refusing('snapshot_unusable', snapshot.id, async () => (await this.#openOwn(snapshot)).unpack('disk', to)),
    );
  }

  /** The snapshot's folder must be on this node. */
  bytesOf({ tenant, id }: SnapshotId): Promise<number> {
    return folderBytes(join(this.#directory, tenant, id));
  }

  /** From now on, `remove` leaves these folders. */
  keep(ids: Iterable<string>): void {
    for (const id of ids) this.#kept.add(id);
  }

  async remove({ tenant, id }: SnapshotId): Promise<void> {
    if (!this.#kept.has(id)) await removeFolder(join(this.#directory, tenant, id));
  }

  /** A host that mounted a disk which a guest's kernel wrote would hand that guest its own file system driver. */
  async #openOwn({ tenant, id }: SnapshotId): Promise<SnapshotReader> {
    const reader = await SnapshotReader.open(this.#dirOf(tenant), id);
    const { version, vmm } = reader.manifest;
    if (version !== this.#version) throw otherRuntime(`Snapshot ${id}`, this.#runtime.name, vmm.name);
    return reader;
  }

  #diskMap(snapshot: SnapshotId): Promise<BlockMap> {
    return this.#borrow(snapshot, async () =>
      (await SnapshotReader.open(this.#dirOf(snapshot.tenant), snapshot.id)).map('disk'),
    );
  }

  #dirOf(tenant: string): SnapshotDir {
    return { directory: join(this.#directory, tenant), tenant, keys: this.#keys };
  }

  async #refusing<T>(code: keyof typeof WAYS_OUT, id: string, read: () => Promise<T>): Promise<T> {
    try {
      return await read();
    } catch (cause) {
      if (!(cause instanceof CorruptSnapshot)) throw cause;
      const subject = code === 'memory_unusable' ? `The memory of snapshot ${id}` : `Snapshot ${id}`;
      throw new OutkeyError(code, `${subject} cannot be used: ${cause.message}. It has been kept.`, WAYS_OUT[code], {
        cause,
      });
    }
  }
}

const WAYS_OUT = {
  snapshot_unusable: 'Restore its folder from a backup, or roll back to another checkpoint.',
  memory_unusable:
    'Its disk is sound. Add --from-disk to `outkey resume` or `outkey rollback` to boot from that, without its processes.',
};
