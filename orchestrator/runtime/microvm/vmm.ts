// What the microVM runtime needs of a virtual machine monitor. Firecracker and QEMU each have a driver.
import type { Extent } from '../../host/extents.ts';
import type { NetworkNamespace } from '../../host/namespace.ts';
import type { CapturedState } from '../../snapshots/files.ts';
import type { RuntimeKind } from '../../snapshots/runtime-kind.ts';
import type { Resources } from '../runtime.ts';

export interface VmSpec {
  /** The id has letters, digits and hyphens, and is unique on the host. It is among the VMM's arguments. */
  id: string;
  /** An empty private folder, for the driver's own files. The caller removes it. */
  directory: string;
  /** The VMM runs as this user, which owns `disk` and nothing else. */
  uid: number;
  resources: Resources;
  /** The namespace holds the TAP device. */
  namespace: NetworkNamespace;
  /** The VMM's launcher writes "0" to these files, to join its control groups. */
  cgroups: readonly string[];
  /** The guest's first drive, shared and read-only. */
  root: string;
  /** The guest's second drive, a raw file of its own. */
  disk: string;
}

export interface BootSource {
  kernel: string;
  initramfs: string;
  arguments: readonly string[];
}

export interface VmState {
  /** The devices and CPUs, in the driver's own format. */
  devices: string;
  /** A raw, sparse file as large as the guest's memory. */
  memory: string;
}

export interface Vmm extends RuntimeKind {
  readonly name: 'firecracker' | 'qemu';
  /** Whether the CPU keeps the guest apart from the host, or only software does. */
  readonly isolation: 'hardware' | 'emulation';
  /** Whether a guest's write waits when the host's disk is full. Otherwise it fails, which damages the guest's files. */
  readonly stallsOnFullDisk: boolean;
  /** Finds the VMM's program, and so its `version`. Only starting a guest needs that. It throws `not_set_up`. */
  locate(): Promise<void>;
  /** Starts a guest from its kernel. */
  boot(spec: VmSpec, source: BootSource): Promise<Vm>;
  /** Returns a frozen guest. It maps `state.memory` copy-on-write, so that file must not change while the guest lives. */
  restore(spec: VmSpec, state: VmState): Promise<Vm>;
  /** Takes over a VM that an earlier daemon started, frozen or not. It gives nothing if the guest has shut down. */
  adopt(spec: VmSpec, pid: number): Promise<Vm | undefined>;
  openFiles(pid: number): OpenFiles;
}

/** The files that a VMM has open, by paths that lead to them whatever has become of their names in the data directory. */
export interface OpenFiles {
  disk: string;
  /** The guest was restored from this file. For a guest that was booted, it is absent or all holes. */
  memory: string;
}

/** `changed` has at least every page that was written since the boot or the restore. */
export interface SavedMemory extends Pick<CapturedState, 'memory' | 'memoryOffset' | 'changed'> {
  /** If the driver can tell, these are the parts that differ from its previous capture. */
  recent?: readonly Extent[];
}

export interface Vm {
  /** The VMM's process on the host. */
  readonly pid: number;
  /** Resolves, with the reason, once the VMM has ended or its guest has shut down. */
  readonly ended: Promise<string>;
  /** Stops the CPUs and finishes the disk's I/O. This is harmless if the guest is frozen. */
  freeze(): Promise<void>;
  /** This is harmless if the guest runs. */
  thaw(): Promise<void>;
  /** Gives the disk's blocks that may have changed since the last call or the restore, or undefined if any may have. */
  takeDiskChanges(): Promise<Extent[] | undefined>;
  /** Copies from the running guest's memory, so that a capture that outlasts a thaw has less to do. */
  precopy?(): Promise<void>;
  /** Removes the copy that `precopy` and `capture` keep. */
  dropCopy?(): Promise<void>;
  /** Saves the state of a frozen guest. It holds until the next capture, or without `outlastsThaw` until the thaw. */
  capture(devices: string, options: { outlastsThaw: boolean }): Promise<SavedMemory>;
  /** Ends a VMM that is sound. The caller ends what is left in its control groups. */
  kill(): Promise<void>;
}
