// What the orchestrator needs of whatever runs guests. Nothing above this folder assumes a kernel, a network device, or
// the format of a disk or of memory.
import type { Socket as DatagramSocket } from 'node:dgram';
import type { Server } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Capture, SnapshotBase, Unpacked } from '../snapshots/files.ts';
import type { SnapshotRuntime } from '../snapshots/snapshots.ts';
import type { Isolation } from '../store/schema.ts';
import type { BuiltIn } from '../../guest-image/roots.ts';

/** The size of a guest. A snapshot restores only at the size at which it was taken. */
export interface Resources {
  cpus: number;
  memoryMiB: number;
  diskMiB: number;
}

/** A template as a runtime sees it: a folder of files that are the runtime's own. */
export interface TemplateFiles {
  readonly id: string;
  readonly directory: string;
  readonly resources: Resources;
  /** This is the runtime that saved it. */
  readonly runtime: { readonly name: string };
}

export type StartingPoint =
  /** The template's saved guest, or only that guest's files. */
  | { from: 'template' | 'template disk' }
  /** With `consume`, the disk is moved and not copied. */
  | { from: 'snapshot'; files: Unpacked; consume: boolean };

/** Says why there is no guest to adopt. */
export type Gone =
  'its VMM was found dead' | 'its guest was found shut down' | 'its VM belongs to another copy of this data directory';

export interface Runtime extends SnapshotRuntime {
  readonly isolation: Isolation;
  /** Whether a guest's write waits when the host's disk is full. Otherwise it fails, which damages the guest's files. */
  readonly stallsOnFullDisk: boolean;
  /** Gives an id that changes whenever the built-in template's image does. */
  imageIdOf(builtIn: BuiltIn): string;
  /** Builds the image, if that is left to its first use and it is not there yet. */
  ensureImage(builtIn: BuiltIn): Promise<void>;
  /** Finds the runtime's program, and so its `version`. Only starting a guest needs that. It throws `not_set_up`. */
  locate(): Promise<void>;

  /** Starts a new guest for a template that is being made, on a built-in root file system or an imported one. */
  boot(template: TemplateFiles, root: BuiltIn | { path: string }): Promise<Instance>;
  /** Fills the folder of `to` from a capture of a guest that came from `from`. The two may be the same. */
  saveTemplate(capture: Capture, from: TemplateFiles, to: TemplateFiles): Promise<void>;
  /** Whether a disk can still be booted under the template. It throws if the template is for another runtime's disks. */
  canBoot(template: TemplateFiles): boolean;
  snapshotBase(template: TemplateFiles): SnapshotBase;
  /** Drops whatever was prepared ahead for a template that is going. */
  forgetTemplate(id: string): Promise<void>;

  /** A guest that is restored with its memory is left frozen. It is a draft until the caller has entered it in the store. */
  launch(template: TemplateFiles, start: StartingPoint): Promise<Instance>;
  /** Takes over a guest that an earlier daemon left. If this throws, the guest may be sound, and it can be tried again. */
  adopt(id: string, template: () => Promise<TemplateFiles>): Promise<Instance | Gone>;
  /** Throws if one of these still runs under another runtime, since this one would take it for dead. */
  requireAdoptable(ids: Iterable<string>): Promise<void>;
  /** Whether the guest runs for another copy of this data directory. */
  isForeign(id: string): Promise<boolean>;

  /** Ends a guest that this daemon has no hold on, and leaves its disk. */
  kill(id: string): Promise<void>;
  /** Gives the disk of a guest that has ended, and the size that the guest saw. That is undefined if the disk is missing. */
  leftDisk(id: string): { path: string; bytes: number | undefined };
  /** Gives the size that a guest saw of a disk that was unpacked without its template. */
  measureDisk(path: string): Promise<number>;
  /** Ends a guest that this daemon has no hold on, and removes all that it had. */
  discard(id: string): Promise<void>;
  close(): Promise<void>;
}

export interface CaptureOrder {
  /** Without this, the capture may refer to files that the guest goes on to change. */
  outlastsThaw: boolean;
  /** Whether the parent snapshot is this guest's previous capture, or else what it was restored from. */
  isIncremental: boolean;
  /** The runtime calls this once it has copied what it can from the running guest. */
  freeze(): Promise<void>;
}

/** One life of a guest. `Machine` adds what is the same for every runtime. */
export interface Instance {
  readonly id: string;
  readonly resources: Resources;
  /** Resolves, with the reason, once the guest has ended. */
  readonly ended: Promise<string>;
  dialAgent(): Duplex;
  /** Opens the sockets at which all of the guest's traffic arrives. */
  openBrokerSockets(): Promise<{ tcp: Server; dns: DatagramSocket }>;
  /** Stops the CPUs and finishes the disk's I/O. This is harmless when frozen, as `thaw` is when running. */
  freeze(): Promise<void>;
  thaw(): Promise<void>;
  /** Saves the guest into `folder`, and leaves it frozen. */
  capture(folder: string, order: CaptureOrder): Promise<Capture>;
  /** Frees the disk space that only makes the next capture quicker. No capture may be in use. */
  dropCaptureCache(): Promise<void>;
  /** This rises whenever the guest sends anything. */
  packetsSent(): number;
  /** Says how much of the host's CPU time the guest has had. It gives 0 once the guest has ended. */
  cpuSeconds(): number;
  /** Says how much of the host's disk the guest's own takes. */
  diskUsageBytes(): number;
  /** Where the host caches a guest's writes before they take any of its disk, this says how much is yet to come. */
  unwrittenBytes?(): number;
  /** Ends every process of the guest, and leaves its disk. */
  kill(): Promise<void>;
  /** Removes what is left after `kill`. */
  cleanUp(): Promise<void>;
}
