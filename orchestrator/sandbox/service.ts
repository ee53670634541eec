// The one way to act on a sandbox. Each method takes an actor, and authorises, acts and audits.
import type { Duplex, Writable } from 'node:stream';
import type { Actor } from '../../core/actor.ts';
import type { OutkeyError } from '../../core/errors.ts';
import type { CheckpointRecord, SandboxRecord } from '../store/schema.ts';
import type { SandboxAccess } from './access.ts';
import type { BranchOptions } from './branch.ts';
import type { SandboxCommands } from './commands.ts';
import type { SandboxFiles } from './files.ts';
import type { LockedSandbox } from './locked.ts';
import type { ListOptions, SandboxInfo } from './lookup.ts';
import type { CreateOptions } from './settings.ts';
import type { TemplateBuilds } from './template-build.ts';
import type { Task } from './timers.ts';
import type { TreeOptions, TreePage } from './tree.ts';
import type { SandboxRepositories } from './repositories.ts';

/** What a front end knows about the call that it serves. */
export interface CallContext {
  /** This aborts when the caller has gone, and so would never learn the id of what the call makes. */
  readonly callerLeft?: AbortSignal | undefined;
  /** This identifies the call across its repeats, and is stored with the sandboxes that it makes. */
  readonly digest?: string | undefined;
  /** New sandboxes must start on this node, or not at all. */
  readonly onlyHere?: boolean;
  /** Says how many nodes have passed the call on. */
  readonly hops?: number | undefined;
}

export interface RemoveOptions extends CallContext {
  readonly force?: boolean;
}

/** A connection to a port of a guest. */
export interface GuestConnection {
  readonly guest: Duplex;
  readonly end: () => void;
}

export interface PortChange {
  readonly action: 'port.open' | 'port.close';
  readonly port: number;
}

export interface Unsaved {
  readonly sandbox: string;
  readonly problem: string;
}

/** `LocalSandboxes` implements this for one node, and `FleetSandboxes` adds placement on other nodes. */
export interface SandboxService {
  readonly commands: SandboxCommands;
  readonly files: SandboxFiles;
  readonly repositories: SandboxRepositories;
  readonly access: SandboxAccess;
  readonly templates: TemplateBuilds;
  readonly node: NodeSandboxes;

  create(actor: Actor, options: CreateOptions, call?: CallContext): Promise<SandboxInfo>;
  /** Yields one new sandbox, and removes it when the caller leaves. */
  run(
    actor: Actor,
    options: CreateOptions,
    call: CallContext & { callerLeft: AbortSignal },
  ): AsyncGenerator<SandboxInfo, void>;
  /** All of the branches are made, or none is left. */
  branch(actor: Actor, id: string, options: BranchOptions, call?: CallContext): Promise<SandboxInfo[]>;
  /** Gives the sandboxes that a call with this digest has made within a day, even if a crash cut off its reply. */
  madeBy(actor: Actor, digest: string | undefined): Promise<SandboxInfo[]>;
  /** Without `force`, this refuses a sandbox whose repository has work that was not pulled. */
  remove(actor: Actor, id: string, call?: RemoveOptions): Promise<void>;
  /** Runs changes of the lifecycle, such as a pause or a rollback, under the sandbox's lock. */
  change<Result>(actor: Actor, id: string, work: (sandbox: LockedSandbox) => Promise<Result>): Promise<Result>;
  /** Unlike `change`, this reaches a sandbox of any node. */
  pause(actor: Actor, id: string): Promise<void>;

  /** Gives the cause, if a sandbox that the caller could see has expired. */
  explainAbsence(actor: Actor, reference: string): Promise<OutkeyError | undefined>;
  /** Gives the id of the sandbox that a name or a prefix means. Every other method takes an id. */
  resolve(actor: Actor, reference: string): Promise<string>;
  get(actor: Actor, id: string): Promise<SandboxInfo>;
  list(actor: Actor, options?: ListOptions): Promise<SandboxInfo[]>;
  tree(actor: Actor, options: TreeOptions): Promise<TreePage>;
  checkpoints(actor: Actor, id: string): Promise<CheckpointRecord[]>;

  /** Runs a change to the forwarding of a port. The port listens on this node, whichever owns the sandbox. */
  changePort<Result>(actor: Actor, id: string, change: PortChange, work: () => Promise<Result>): Promise<Result>;
  /** Wakes the sandbox, and connects to one of its ports for `client`. */
  connect(actor: Actor, id: string, port: number, call: CallContext & { client: Writable }): Promise<GuestConnection>;
}

/** What a front end or a job may do across this node's own sandboxes, with no caller behind it. */
export interface NodeSandboxes {
  records(): readonly Readonly<SandboxRecord>[];
  record(id: string): Readonly<SandboxRecord> | undefined;
  /** Hears of each sandbox that becomes this node's, or stops being so. */
  on(event: 'registered' | 'unregistered', listener: (record: Readonly<SandboxRecord>) => void): void;
  /** From now on, a call resumes a paused sandbox only if `condition` holds for it. */
  wakeOnlyIf(condition: (id: string) => boolean): void;
  /** Keeps asking what is due for each sandbox, and runs that under its lock. Returns a function that stops it. */
  schedule(due: (record: Readonly<SandboxRecord>) => Task | undefined): () => void;
  /** Runs a task under the sandbox's lock, and again for as long as the database is down. */
  inBackground(id: string, task: Task): void;
  /** Takes a snapshot of every running sandbox, for a backup. */
  saveAll(): Promise<Unsaved[]>;
}
