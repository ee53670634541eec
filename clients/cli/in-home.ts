import type { Act } from '../../broker/audit/record.ts';
import type { Authority } from '../../broker/authority/authority.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { localActor } from '../sdk/actor.ts';
import { reportFailure } from './output.ts';

/** For commands that work on the home's store directly, and so need neither root nor the daemon. */
export async function inHome<Result>(work: (authority: Authority) => Promise<Result>): Promise<Result> {
  const { withAuthority } = await import('../../broker/authority/open-home.ts');
  return withAuthority(({ authority }) => work(authority));
}

/** The same, for a change, which goes into the audit log as `describe` has it. */
export function administer<Result>(
  work: (authority: Authority) => Promise<Result>,
  describe: (result: Result) => Omit<Act, 'kind' | 'actor'> & { sandbox?: string },
): Promise<Result> {
  return inHome(async (authority) => {
    const result = await work(authority);
    authority.journal.report = reportFailure;
    await authority.journal.record({ kind: 'admin', tenant: DEFAULT_TENANT, actor: localActor(), ...describe(result) });
    return result;
  });
}
