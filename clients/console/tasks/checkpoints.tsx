import { type ReactNode, useState } from 'react';
import type { RollbackView } from '../../../orchestrator/frontends/rest/checkpoints.ts';
import type { CheckpointView, SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { auditLink, CHANGES } from '../audit/filters.ts';
import { mayOpen } from '../lib/access.ts';
import { route } from '../lib/api.ts';
import { formatTime } from '../lib/format.ts';
import { useAction, useQuery } from '../lib/hooks.ts';
import { change, nameOf, REFRESH_MS } from '../sandboxes/calls.ts';
import { mayOperate } from '../sandboxes/controls.tsx';
import { Confirm } from '../ui/confirm.tsx';
import { Link } from '../ui/parts.tsx';
import { Empty, Loaded, Problem } from '../ui/states.tsx';
import { Code } from '../ui/text.tsx';
import { scopeOf } from './log.ts';

export function Checkpoints({ sandbox }: { sandbox: SandboxView }): ReactNode {
  const path = route`/v1/sandboxes/${sandbox.id}/checkpoints`;
  const query = useQuery<{ checkpoints: CheckpointView[] }>(path, { everyMs: REFRESH_MS, tenant: sandbox.tenant });
  const { isBusy, failure, run } = useAction();
  const [target, setTarget] = useState<CheckpointView>();
  const [outcome, setOutcome] = useState<ReactNode>();
  const act = (work: () => Promise<ReactNode>): void =>
    run(async () => {
      setOutcome(undefined);
      setOutcome(await work().finally(query.reload));
    });
  const take = (): Promise<ReactNode> =>
    change(sandbox, 'checkpoints').then(() => <p className="notice good">A checkpoint was taken.</p>);
  const rollBack = async ({ id }: CheckpointView): Promise<ReactNode> => (
    <RolledBack {...await change<RollbackView>(sandbox, 'rollback', { checkpoint: id })} />
  );
  const scope = scopeOf(sandbox, { withBranches: false });
  const row = (checkpoint: CheckpointView): ReactNode => (
    <tr key={checkpoint.id}>
      <th scope="row">
        <Code>{checkpoint.name ?? checkpoint.id}</Code>
      </th>
      <td>{checkpoint.kind}</td>
      <td className="muted">{formatTime(checkpoint.createdAt)} UTC</td>
      <td>
        <div className="row wide end">
          {mayOpen('audit') && (
            <Link href={auditLink({ ...scope, ...CHANGES, since: checkpoint.createdAt })}>Writes since</Link>
          )}
          {mayOperate() && (
            <button aria-disabled={isBusy} onClick={() => isBusy || setTarget(checkpoint)}>
              Roll back…
            </button>
          )}
        </div>
      </td>
    </tr>
  );
  return (
    <>
      {mayOperate() && (
        <div className="row">
          <button aria-disabled={isBusy} onClick={() => act(take)}>
            Take a checkpoint
          </button>
          {isBusy && <span className="spinner" role="status" aria-label="Working" />}
        </div>
      )}
      <div role="status">{outcome}</div>
      <Problem failure={failure} />
      <Loaded query={query}>
        {({ checkpoints }) => (
          <section className="card scrolls">
            {checkpoints.length === 0 ? (
              <Empty title="No checkpoints">A checkpoint keeps the files and the memory, to go back to.</Empty>
            ) : (
              <table className="stacks" aria-label="Checkpoints">
                <thead>
                  <tr>
                    <th>Checkpoint</th>
                    <th>Kind</th>
                    <th>Taken</th>
                    <th className="end">Actions</th>
                  </tr>
                </thead>
                <tbody>{checkpoints.toReversed().map(row)}</tbody>
              </table>
            )}
          </section>
        )}
      </Loaded>
      {target && (
        <Confirm
          title={`Roll ${nameOf(sandbox)} back to ${target.name ?? target.id}?`}
          action="Roll back"
          onConfirm={() => act(() => rollBack(target))}
          onClose={() => setTarget(undefined)}
        >
          <p>
            Its files and processes go back to {formatTime(target.createdAt)} UTC, and what came later is lost. Its
            taints stay, and so does all that it has written to other hosts.
          </p>
        </Confirm>
      )}
    </>
  );
}

function RolledBack({ writes, hasMoreWrites }: RollbackView): ReactNode {
  if (!writes) return <p className="notice warn">Rolled back. The writes since the checkpoint could not be listed.</p>;
  if (writes.length === 0)
    return <p className="notice good">Rolled back. The log has no later write that may have changed something.</p>;
  return (
    <div className="notice warn report">
      <strong>Rolled back. These writes are not undone, and the agent may send them again.</strong>
      <ul tabIndex={0} aria-label="Writes since the checkpoint">
        {writes.map(({ requestId, request, status, error }) => (
          <li key={requestId}>
            <Code>{`${request} (${error ?? status ?? 'no reply yet'})`}</Code>
          </li>
        ))}
        {hasMoreWrites && <li>There are more in the log.</li>}
      </ul>
    </div>
  );
}
