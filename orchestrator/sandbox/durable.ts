import { OutkeyError } from '../../core/errors.ts';
import { recordLifecycle, SYSTEM } from './acts.ts';
import type { Sandbox } from './sandbox.ts';

/** Whether its latest snapshot would outlast this host. A machine that stands alone promises only its own disk. */
export function isDurable({ record, services }: Sandbox): boolean {
  return !services.fleet || record.snapshot === record.uploaded;
}

/** In a fleet, returns once the bucket has the sandbox's latest snapshot. The caller holds its turn. */
export async function makeDurable(sandbox: Sandbox): Promise<void> {
  const { tenant, snapshot, state } = sandbox.record;
  if (isDurable(sandbox) || snapshot === null) return;
  try {
    await sandbox.services.fleet?.snapshots.upload({ tenant, id: snapshot });
    await sandbox.amend({ uploaded: snapshot });
  } catch (cause) {
    if (!(cause instanceof OutkeyError)) throw cause;
    await recordLifecycle(sandbox, SYSTEM, 'snapshot.unsent', { snapshot, state });
    const message = `Sandbox ${sandbox.id} is ${state}, but only its node has its snapshot. ${cause.message}`;
    throw new OutkeyError(cause.code, message, `${cause.fix} The upload is tried again until it works.`, { cause });
  }
}
