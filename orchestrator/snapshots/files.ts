// The named files that a snapshot holds. Their content is the runtime's own, and nothing here reads it.
import type { Extent } from '../host/extents.ts';
import type { RuntimeKind } from './runtime-kind.ts';

/** These two files hold a guest's processes. */
export interface RunningState {
  /** This one is small, and is stored whole. */
  devices: string;
  /** This one is stored as the blocks that differ from the previous snapshot's. */
  memory: string;
}

/** Names the snapshot that a capture is for, and the earlier one that it may build on. */
export interface Lineage {
  id: string;
  parent: string | null;
}

export interface CapturedState extends RunningState {
  /** The guest's memory starts at this offset in `memory`. */
  memoryOffset?: number;
  /** Outside these parts, the memory is that of `baseMemory`. In format 2 there is one, of whole pages from 0. */
  changed: readonly Extent[];
  /** If it is given, the memory differs from the parent snapshot's only here. */
  sinceParent?: readonly Extent[] | undefined;
  baseMemory: string | undefined;
  /** An adopted guest may run under an earlier version than the daemon's own, which is the default. */
  savedBy?: RuntimeKind;
}

/** A guest at one instant, in plain files that nothing is changing. */
export interface Capture {
  /** This holds the guest's files, and is enough to boot from. */
  disk: string;
  /** If it is given, only these whole blocks of `disk` count, and the others are the parent snapshot's. */
  diskSinceParent?: readonly Extent[] | undefined;
  /** This is absent when only the disk could be saved. */
  running?: CapturedState;
}

/** A snapshot as plain files. Without a state, the guest must boot from the disk. */
export interface Unpacked {
  id: string;
  disk: string;
  state?: RunningState;
}

/** What the snapshots of one template's guests lie over. The runtime provides it. */
export interface SnapshotBase {
  /** Tells this build of the template from any other under the same id. */
  digest(): Promise<string>;
  /** Makes the file as it is before any of a snapshot's blocks are written into it. */
  createBlank(file: 'disk' | 'memory', path: string): Promise<void>;
  /** Makes `path` a private copy of the template's memory. It throws `CorruptSnapshot` if that is damaged. Format 2 has no use for it. */
  copyMemory?(path: string): Promise<void>;
}
