// What the lifecycle must know about other nodes. A fleet implements these, and one machine has the plain answers.
import { hostname } from 'node:os';
import type { SandboxRecord } from '../store/schema.ts';
import type { Search } from '../store/store.ts';
import type { Sandbox } from './sandbox.ts';
import type { Isolation } from '../store/schema.ts';

/** This node's right to run its sandboxes. */
export interface Ownership {
  readonly nodeId: string;
  /** While this is false, no guest may run. */
  readonly isHeld: boolean;
  /** Throws `Moved` if another node has taken the sandbox since its record was read. */
  confirm(sandbox: Sandbox): Promise<void>;
}

export interface NodeInfo {
  readonly name: string;
  readonly runtime: string;
  readonly isolation: Isolation;
}

/** Finds sandboxes, whichever node owns them. */
export interface Directory {
  record(id: string): Promise<SandboxRecord | undefined>;
  /** The oldest comes first. */
  search(query: Search): Promise<SandboxRecord[]>;
  /** Gives undefined outside a fleet. */
  describeNode(id: string): Promise<NodeInfo | undefined>;
  /** Tells the other nodes to enforce what the store now says. */
  broadcastChange(): Promise<void>;
}

export function soleOwnership(): Ownership {
  return { nodeId: hostname(), isHeld: true, confirm: async () => {} };
}
