// Tells `AdminService` about sandboxes, whichever node owns them. That service has checked the caller's role.
import type { Tasks } from '../../broker/admin/tasks.ts';
import { applyOverrides } from '../../broker/policy/layers.ts';
import type { SandboxRecord } from '../store/schema.ts';
import type { Directory } from './ownership.ts';
import type { SandboxPolicies } from './policies.ts';
import { lineageOf } from './sandbox.ts';
import { taintNamesOf } from './taints.ts';

export function tasksIn(directory: Directory, policies: SandboxPolicies): Tasks {
  async function find(tenant: string, id: string): Promise<SandboxRecord | undefined> {
    const record = await directory.record(id);
    return record?.tenant === tenant ? record : undefined;
  }
  return {
    async describe(tenant, id) {
      const record = await find(tenant, id);
      return record && { name: record.name, taints: taintNamesOf(record) };
    },
    async policyInForce(tenant, id) {
      const record = await find(tenant, id);
      return record && applyOverrides(await policies.own({ record }), await policies.overrides({ record }));
    },
    async lineagesUnder(tenant, policy) {
      return new Set((await directory.search({ tenant, policies: [policy] })).flatMap(lineageOf));
    },
  };
}
