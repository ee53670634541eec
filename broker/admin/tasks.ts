// What `AdminService` needs to know of sandboxes, which only a daemon has.
import type { Policy } from '../policy/model.ts';

/** What an approver may know of the sandbox that asks. */
export interface Task {
  readonly name: string | null;
  readonly taints: readonly string[];
}

/** The first two give undefined for a removed sandbox, and for a workload. */
export interface Tasks {
  describe(tenant: string, sandbox: string): Promise<Task | undefined>;
  policyInForce(tenant: string, sandbox: string): Promise<Policy | undefined>;
  /** Gives the ids of the sandboxes that follow an applied policy, and of their ancestors. */
  lineagesUnder(tenant: string, policy: string): Promise<ReadonlySet<string>>;
}

export const NO_TASKS: Tasks = {
  describe: async () => undefined,
  policyInForce: async () => undefined,
  lineagesUnder: async () => new Set(),
};
