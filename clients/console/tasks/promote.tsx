import { type ReactNode, useState } from 'react';
import type { Approval } from '../../../broker/access/approval.ts';
import { printable } from '../../../core/text.ts';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { mayCall, mayOpen } from '../lib/access.ts';
import { call, route } from '../lib/api.ts';
import { plural } from '../lib/format.ts';
import { useAction, useQuery } from '../lib/hooks.ts';
import { nameOf, REFRESH_MS } from '../sandboxes/calls.ts';
import { Confirm } from '../ui/confirm.tsx';
import { Loaded, Problem } from '../ui/states.tsx';
import { Block } from '../ui/text.tsx';

/** Says that a branch's writes are held, and offers to free them. */
export function Promote({ sandbox, onChange }: { sandbox: SandboxView; onChange(): void }): ReactNode {
  const { id, tenant, holdsWrites } = sandbox;
  const { isBusy, failure, run } = useAction();
  const [isAsking, setAsking] = useState(false);
  const promote = (): Promise<void> => call('POST', route`/v1/sandboxes/${id}/promote`, { tenant }).finally(onChange);
  return (
    <>
      {holdsWrites && (
        <div className="notice warn">
          <p>Its writes wait until it is promoted.</p>
          {mayCall('POST /v1/sandboxes/:id/promote') && (
            <button aria-disabled={isBusy} onClick={() => setAsking(!isBusy)}>
              Promote…
            </button>
          )}
        </div>
      )}
      {holdsWrites && mayOpen('approvals') && <Waiting sandbox={sandbox} />}
      <Problem failure={failure} />
      {isAsking && (
        <Confirm
          title={`Promote ${nameOf(sandbox)}?`}
          action="Promote"
          onConfirm={() => run(promote)}
          onClose={() => setAsking(false)}
        >
          <p>
            Its writes, those that wait now included, will go out as its policy allows. What they change outside cannot
            be undone. The other branches stay as they are.
          </p>
          {mayOpen('approvals') && <Waiting sandbox={sandbox} />}
        </Confirm>
      )}
    </>
  );
}

function Waiting({ sandbox: { id, tenant } }: { sandbox: SandboxView }): ReactNode {
  const query = useQuery<{ approvals: Approval[] }>('/v1/approvals', { everyMs: REFRESH_MS, tenant });
  const list = (approvals: Approval[]): ReactNode => (
    <div className="stack close">
      <small>{plural(approvals.length, 'request waits', 'requests wait')} now.</small>
      {approvals.length > 0 && (
        <Block label="Waiting requests">
          {approvals.map(({ method, url }) => printable(`${method} ${url}`)).join('\n')}
        </Block>
      )}
    </div>
  );
  return <Loaded query={query}>{({ approvals }) => list(approvals.filter(({ sandbox }) => sandbox === id))}</Loaded>;
}
