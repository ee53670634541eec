import { holderOf } from '../../core/actor.ts';
import type { SandboxRecord } from '../store/schema.ts';
import type { Account } from '../store/usage.ts';

/** Gives the `Account` that a sandbox's use counts for, as JSON. */
export function accountOf({ createdBy, policyName, subject, labels }: Readonly<SandboxRecord>): string {
  return JSON.stringify({
    owner: holderOf(createdBy),
    policy: policyName,
    subject: subject ?? undefined,
    labels: JSON.parse(labels) as Record<string, string>,
  } satisfies Account);
}
