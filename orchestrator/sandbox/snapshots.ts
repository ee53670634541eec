// Saves and restores sandboxes' snapshots, and keeps the store and the folders in step.
import { join } from 'node:path';
import type { Logger } from 'pino';
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import type { Drafts } from '../host/drafts.ts';
import type { Scratch } from '../host/scratch.ts';
import type { Runtime } from '../runtime/runtime.ts';
import type { Capture, Lineage, Unpacked } from '../snapshots/files.ts';
import type { SnapshotOrigin, Snapshots } from '../snapshots/snapshots.ts';
import type { SandboxRecord, SnapshotRecord } from '../store/schema.ts';
import type { SnapshotId, Store } from '../store/store.ts';
import type { Templates } from '../templates/templates.ts';
import { accountOf } from './account.ts';
import { type SandboxAudit, SYSTEM } from './audit.ts';
import type { HasRecord, Sandbox } from './sandbox.ts';

/** Where snapshots rest for good: this machine's disk, or a fleet's bucket. */
export interface SnapshotStore {
  /** Whether the sandbox's latest snapshot rests there. */
  has(record: Pick<SandboxRecord, 'snapshot' | 'uploaded'>): boolean;
  /** Resolves once the snapshot rests there, with what a record notes of that. */
  persist(snapshot: SnapshotId): Promise<Pick<SandboxRecord, 'uploaded'>>;
  /** Keeps these folders on this node until the result is called. */
  pin(ids: readonly string[]): () => void;
  /** Removes the snapshots that nothing needs any more, now or later. */
  collect(): Promise<void>;
}

export function localSnapshotStore(store: Store, folders: Snapshots): SnapshotStore {
  return {
    has: () => true,
    persist: async () => ({ uploaded: null }),
    pin: () => () => {},
    async collect() {
      for (const snapshot of await store.removeUnreachableSnapshots()) await folders.remove(snapshot);
    },
  };
}

interface Deps {
  runtime: Pick<Runtime, 'locate' | 'measureDisk' | 'snapshotBase'>;
  folders: Snapshots;
  storage: SnapshotStore;
  scratch: Scratch;
  drafts: Drafts;
  templates: Pick<Templates, 'get'>;
  audit: SandboxAudit;
  log: Logger;
}

interface SaveSteps {
  /** Writes the guest's state into a scratch folder. */
  capture(folder: string, lineage: Lineage): Promise<Capture>;
  /** Enters the snapshot in the store. It counts only from then on. */
  commit(snapshot: SnapshotRecord): Promise<void>;
  /** The snapshot that the new one builds on. The default is the sandbox's latest. */
  parent?: string | null;
}

export class SandboxSnapshots {
  readonly folders: Snapshots;
  readonly storage: SnapshotStore;
  readonly #deps: Deps;

  constructor(deps: Deps) {
    this.folders = deps.folders;
    this.storage = deps.storage;
    this.#deps = deps;
  }

  /** Gives the new snapshot's id. */
  async save({ record }: HasRecord, { capture, commit, parent = record.snapshot }: SaveSteps): Promise<string> {
    const { scratch, drafts } = this.#deps;
    const template = await this.#originOf(record);
    const id = newId('sn');
    drafts.add(id);
    const unpin = this.storage.pin([id]);
    try {
      const saved = await scratch.withFolder((folder) =>
        this.folders.save(template, parent, (lineage) => capture(folder, lineage), id),
      );
      await commit({ ...saved, bytes: await this.folders.bytesOf(saved), account: accountOf(record) });
      return id;
    } catch (error) {
      await this.folders.remove({ tenant: template.tenant, id });
      throw error;
    } finally {
      drafts.remove(id);
      unpin();
    }
  }

  /** Decrypts one of the sandbox's snapshots into plain files, which last until `use` settles. */
  async withUnpacked<T>(
    { record }: HasRecord,
    { id, diskOnly }: { id: string; diskOnly?: boolean | undefined },
    use: (unpacked: Unpacked) => Promise<T>,
  ): Promise<T> {
    // Until the runtime's program is found, the version that the memory is compared with is a guess.
    if (!diskOnly) await this.#deps.runtime.locate();
    const template = await this.#originOf(record);
    return this.#deps.scratch.withFolder(async (folder) =>
      use(await this.folders.unpack(template, id, folder, { diskOnly })),
    );
  }

  /** Gives the size of the disk in a snapshot whose template is lost. */
  diskBytes(snapshot: SnapshotId): Promise<number> {
    return this.#deps.scratch.withFolder(async (folder) => {
      const disk = join(folder, 'disk');
      await this.folders.unpackDiskAlone(snapshot, disk);
      return this.#deps.runtime.measureDisk(disk);
    });
  }

  /** Resolves once the sandbox's latest snapshot would outlast this node. The caller holds its lock. */
  async makeDurable(sandbox: Sandbox): Promise<void> {
    const { tenant, snapshot, state } = sandbox.record;
    if (snapshot === null || this.storage.has(sandbox.record)) return;
    try {
      await sandbox.amend(await this.storage.persist({ tenant, id: snapshot }));
    } catch (cause) {
      if (!(cause instanceof OutkeyError)) throw cause;
      await this.#deps.audit.record(sandbox, SYSTEM, 'snapshot.unsent', { snapshot, state });
      const message = `Sandbox ${sandbox.id} is ${state}, but only its node has its snapshot. ${cause.message}`;
      throw new OutkeyError(cause.code, message, `${cause.fix} The upload is tried again until it works.`, { cause });
    }
  }

  /** A failure only leaves unused snapshots for later, so it fails no operation. */
  collect(): Promise<void> {
    return this.storage
      .collect()
      .catch((error: unknown) => this.#deps.log.warn({ err: error }, 'unreachable snapshots were not removed'));
  }

  async #originOf(record: Pick<SandboxRecord, 'template' | 'tenant'>): Promise<SnapshotOrigin> {
    const template = await this.#deps.templates.get(record.template);
    // A shared template is another tenant's, whose key must not seal this one's snapshots.
    return { ...template, tenant: record.tenant, base: this.#deps.runtime.snapshotBase(template) };
  }
}
