import type { Role } from '../sandbox/actor.ts';
import type { State } from '../sandbox/states.ts';

/** What a sandbox's branches inherit. */
export interface Settings {
  policyName: string;
  /** The policy as it was at creation, or null to follow the one applied under `policyName`. */
  policyText: string | null;
  /** A JSON list of the texts that narrow the policy. */
  narrowing: string;
  template: string;
  maxProcesses: number;
  idleSeconds: number | null;
  expiresAt: string | null;
  checkpointSeconds: number | null;
  keepCheckpoints: number;
}

export interface SandboxRecord extends Settings {
  id: string;
  tenant: string;
  /** The host that runs it. */
  node: string;
  /** Rises each time the sandbox gets a machine. */
  epoch: number;
  state: State;
  createdAt: string;
  createdBy: string;
  /** 1 if it lasts only as long as its creator's connection. */
  ephemeral: number;
  /** The sandbox that it was branched from, which may be gone. */
  parent: string | null;
  /** A JSON list of ids, which ends with the parent's. */
  ancestors: string;
  machine: string | null;
  /** Its latest snapshot: what it resumes from, and what it comes back to if its VMM dies. */
  snapshot: string | null;
  /** What last happened to it without anyone asking. */
  notice: string | null;
}

export interface SnapshotRecord {
  id: string;
  tenant: string;
  createdAt: string;
  /** The snapshots whose files it needs, itself among them. */
  layers: string[];
}

export interface CheckpointRecord {
  id: string;
  tenant: string;
  sandbox: string;
  snapshot: string;
  name: string | null;
  /** Only manual ones are kept for good. A rescue holds what a recovery would otherwise have discarded. */
  kind: 'manual' | 'rolling' | 'rescue';
  createdAt: string;
}

export interface PortRecord {
  tenant: string;
  sandbox: string;
  port: number;
  listenHost: string;
  listenPort: number;
  tokenHash: string;
}

/** What a template's name stands for today. */
export interface TemplateRecord {
  tenant: string;
  name: string;
  /** Its folder, which is what a sandbox's `template` holds. */
  id: string;
  /** The OCI image that it was built from, or null for the built-in one. */
  image: string | null;
  imageDigest: string | null;
  createdAt: string;
  createdBy: string;
}

export interface TokenRecord {
  id: string;
  tenant: string;
  name: string;
  role: Role;
  /** A JSON list of names. */
  policies: string;
  createdBy: string;
  expiresAt: string;
}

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
  snapshots: Omit<SnapshotRecord, 'layers'>;
  snapshotLayers: { tenant: string; snapshot: string; layer: string };
  checkpoints: CheckpointRecord;
  ports: PortRecord;
  templates: TemplateRecord;
}
