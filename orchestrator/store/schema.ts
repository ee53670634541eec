import { CamelCasePlugin, type Kysely } from 'kysely';
import type { Database } from '../../core/database.ts';
import type { Role } from '../../core/actor.ts';
import type { State } from './states.ts';

/** A sandbox's branches inherit these settings. */
export interface Settings {
  policyName: string;
  /** This is the policy as it was at creation. With null, the sandbox follows the policy applied under `policyName`. */
  policyText: string | null;
  /** A JSON list of the texts that narrow the policy. */
  narrowing: string;
  template: string;
  maxProcesses: number;
  idleSeconds: number | null;
  expiresAt: string | null;
  checkpointSeconds: number | null;
  keepCheckpoints: number;
  /** A JSON object of text. */
  labels: string;
  /** The sandbox works for this end user. It never changes. */
  subject: string | null;
  /** This is a `RepositoryState` as JSON, once a repository has been sent into the guest. */
  repository: string | null;
  /** A JSON list of `Taint`. */
  taints: string;
  /** This is 1 for a branch whose writes wait for approval, until it is promoted. */
  holdsWrites: number;
}

export interface SandboxRecord extends Settings {
  id: string;
  /** A name is unique within its tenant. */
  name: string | null;
  tenant: string;
  /** This names the host that runs the sandbox. In a fleet, it is a node's id. */
  node: string;
  /** The epoch rises with each change of owner, so that an earlier owner's writes are refused. */
  epoch: number;
  state: State;
  createdAt: string;
  createdBy: string;
  /** Operators reach only their own sandboxes, and those of an earlier release, which have null here. */
  owner: string | null;
  /** A caller last worked in the guest at this time, if one ever did. */
  usedAt: string | null;
  /** This is 1 if the sandbox lasts only as long as its creator's connection. */
  ephemeral: number;
  /** This is the sandbox that this one was branched from, which may have been removed. */
  parent: string | null;
  /** A JSON list of ids, which ends with the parent's. */
  ancestors: string;
  machine: string | null;
  /** The sandbox resumes from this, its latest snapshot. */
  snapshot: string | null;
  /**
   * In a fleet, this is the latest snapshot that the bucket has. The sandbox comes back from it if its node is lost.
   */
  uploaded: string | null;
  /** This tells users of the last thing that happened to the sandbox unasked, such as a crash. */
  notice: string | null;
  /** This identifies the call that made it, if that had an Idempotency-Key. */
  callDigest?: string | null | undefined;
}

export interface SnapshotRecord {
  id: string;
  tenant: string;
  createdAt: string;
  /** The snapshot needs the files of these snapshots, which include itself. */
  layers: string[];
  /** The size of its own files, and the `Account` that they count for, as JSON. */
  bytes?: number | null;
  account?: string | null;
}

/** This is kept for a week, to tell a caller why its sandbox is gone. */
export interface ExpiredRecord extends Pick<SandboxRecord, 'id' | 'tenant' | 'name'> {
  /** The fields that say who could see the sandbox, as JSON. */
  viewers: string;
  expiresAt: string;
}

export interface DailyUsageRecord {
  tenant: string;
  /** The day is in UTC, such as 2026-01-31. */
  day: string;
  /** An account can be too long for an index, so its hash is the key. */
  digest: string;
  account: string;
  sandboxSeconds: number;
  cpuSeconds: number;
  requests: number;
}

/** A machine's use is counted up to this reading. */
export interface MeterReadingRecord {
  machine: string;
  readAt: number;
  cpuSeconds: number;
}

export interface CheckpointRecord {
  id: string;
  tenant: string;
  sandbox: string;
  snapshot: string;
  name: string | null;
  /** A rescue holds what a recovery would otherwise have discarded. */
  kind: 'manual' | 'rolling' | 'rescue';
  /**
   * This is 1 for a rescue that the sandbox has newer files than. Any other rescue may be the only copy of newer files.
   */
  isPrunable: number;
  /** The sandbox had these taints then. They come back with the checkpoint, even if they were lifted since. */
  taints: string;
  /** This identifies the call that took it, if that had an Idempotency-Key. */
  callDigest?: string | null | undefined;
  createdAt: string;
}

/** A machine, snapshot or template that no record names any more. Start-up deletes only these, and drafts. */
export interface ReleasedFolder {
  id: string;
  releasedAt: string;
  /** Both are set for a lost node's machine, until that node has saved its disk as a checkpoint of the sandbox. */
  node: string | null;
  sandbox: string | null;
}

export interface BackupRecord {
  id: string;
  /** The backup was written to this folder. */
  folder: string;
  takenAt: string;
}

export interface PortRecord {
  tenant: string;
  sandbox: string;
  port: number;
  listenHost: string;
  listenPort: number;
  protocol: 'http' | 'tcp';
  /** A raw TCP port's token was never given out, so a release that knows only HTTP lets nobody in. */
  tokenHash: string;
  /** In a fleet, the node that listens, which need not be the sandbox's. */
  node: string | null;
}

export interface NodeRecord {
  /** This is the id of the node's data directory. */
  id: string;
  name: string;
  /** The node serves other nodes at this host and port. */
  address: string;
  /** Memory restores only on a node with the same value here. */
  vmm: string;
  /** These two must be the same as well, unless they are empty. */
  snapshotFormat: string;
  hostKernel: string;
  isolation: Isolation;
  /**
   * This tells the daemon that holds the lease from one in a copy of its data directory. It is null after a clean stop.
   */
  occupant: string | null;
  /** This is in milliseconds, by the database's clock. */
  leaseUntil: number;
  isDraining: number;
  running: number;
  freeSandboxes: number;
  /** This is in MiB. */
  freeMemory: number;
  /** The level rises with each release that adds keys to policies. */
  policyLevel: number;
}

/** The one build of a template that a whole fleet uses. */
export interface SharedTemplateRecord {
  id: string;
  tenant: string;
  /** This is the object's name in the bucket. */
  object: string;
  manifest: string;
  /** A node last reported having a copy at this time. */
  usedAt: string;
}

/** Maps a template's name to its current build. */
export interface TemplateRecord {
  tenant: string;
  name: string;
  /** This names the build's folder, as a sandbox's `template` does. */
  id: string;
  /** This is the OCI image that the template was built from, or null for the built-in image. */
  image: string | null;
  imageDigest: string | null;
  createdAt: string;
  createdBy: string;
  /** This is 1 if every tenant may start from it. */
  isShared: number;
  /** A private template has the key of the caller that built it. No other operator sees it. */
  owner: string | null;
  /** Every sandbox of the template starts with its builder's taints. */
  taints: string;
}

/** A build that was started through E2B's API. */
export interface E2bBuildRecord {
  id: string;
  tenant: string;
  /** This is the key of the caller, within which `name` and `templateId` hold. */
  owner: string;
  name: string;
  templateId: string;
  /** This is the name of the private template that the build makes. */
  template: string;
  /** A JSON list. Until the build is ready, these are the tags that it will take. */
  tags: string;
  status: 'building' | 'ready' | 'error';
  /** Says as JSON why the build failed. */
  reason: string | null;
  /** The build's steps ended as this user of the guest. */
  guestUser: string | null;
  createdAt: string;
}

export interface TokenRecord {
  id: string;
  tenant: string;
  name: string;
  role: Role;
  /** These two are JSON lists. An empty list of subjects allows any. */
  policies: string;
  subjects: string;
  createdBy: string;
  expiresAt: string;
  /** This is 1 from a restore until an admin confirms the token, which may have been revoked after the backup. */
  isSuspended: number;
  /** This is 1 for an operator that reaches every sandbox under its policies, whoever owns it. */
  isShared: number;
}

/** This much is kept of a token that was revoked or has expired, so that what it left can still be found. */
export type TokenTrace = Pick<TokenRecord, 'id' | 'tenant' | 'name' | 'createdBy' | 'expiresAt'>;

export interface ReplyRecord {
  /** A hash of the caller and its Idempotency-Key. */
  key: string;
  tenant: string;
  /** A hash of the call. */
  fingerprint: string;
  status: number;
  body: string;
  expiresAt: string;
}

export interface Tables {
  apiTokens: TokenRecord;
  apiReplies: ReplyRecord;
  sandboxes: SandboxRecord;
  nodes: NodeRecord;
  sharedTemplates: SharedTemplateRecord;
  /** In a fleet, `holder` is the only node that has the snapshot, until it is uploaded. */
  snapshots: Omit<SnapshotRecord, 'layers'> & { holder: string | null };
  snapshotLayers: { tenant: string; snapshot: string; layer: string };
  checkpoints: CheckpointRecord;
  releasedFolders: ReleasedFolder;
  backups: BackupRecord;
  ports: PortRecord;
  templates: TemplateRecord;
  templateBuilds: E2bBuildRecord;
  templateSizes: { id: string; tenant: string; bytes: number };
  pastTokens: TokenTrace;
  expiredSandboxes: ExpiredRecord;
  dailyUsage: DailyUsageRecord;
  meterReadings: MeterReadingRecord;
}

/** `Store.open` must have created the tables. */
export function tablesOf(database: Database): Kysely<Tables> {
  return (database as Kysely<Tables>).withPlugin(new CamelCasePlugin());
}

/** Says what keeps a guest from the host: the CPU, a kernel in user space that is built for that, or only an emulator. */
export type Isolation = 'hardware' | 'software' | 'emulation';
