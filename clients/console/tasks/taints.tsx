import { type ReactNode, useState } from 'react';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import type { Taint } from '../../../orchestrator/sandbox/taints.ts';
import { mayCall } from '../lib/access.ts';
import { call, route } from '../lib/api.ts';
import { useAction, useQuery } from '../lib/hooks.ts';
import { nameOf, REFRESH_MS, taskPage } from '../sandboxes/calls.ts';
import { Confirm } from '../ui/confirm.tsx';
import { Badge, Link } from '../ui/parts.tsx';
import { Loaded, Problem } from '../ui/states.tsx';
import { Age, Code, Text } from '../ui/text.tsx';

export function Taints({ sandbox, onChange }: { sandbox: SandboxView; onChange(): void }): ReactNode {
  const { id, tenant } = sandbox;
  const query = useQuery<{ taints: Taint[] }>(route`/v1/sandboxes/${id}/taints`, { everyMs: REFRESH_MS, tenant });
  const { isBusy, failure, run } = useAction();
  const [lifting, setLifting] = useState<{ taint: string; reason: string }>();
  const lift = (): Promise<void> =>
    call('POST', route`/v1/sandboxes/${id}/untaint`, { json: lifting, tenant }).finally(
      () => (query.reload(), onChange()),
    );
  const item = ({ name, since, rule, source }: Taint): ReactNode => (
    <li key={name} className="row">
      <p className="grows">
        <Badge tone="warn">{name}</Badge> <Age time={since} />
        <small className="line">
          by <Code>{rule}</Code>
          {source !== id && (
            <>
              , in <Link href={taskPage({ id: source, tenant })}>{source}</Link>
            </>
          )}
        </small>
      </p>
      {mayCall('POST /v1/sandboxes/:id/untaint') && (
        <button
          aria-label={`Lift ${name}`}
          aria-disabled={isBusy}
          onClick={() => isBusy || setLifting({ taint: name, reason: '' })}
        >
          Lift…
        </button>
      )}
    </li>
  );
  return (
    <section className="card padded" aria-label="Taints">
      <h2>Taints</h2>
      <Problem failure={failure} />
      <Loaded query={query}>
        {({ taints }) =>
          taints.length === 0 ? <p className="muted">It has none.</p> : <ul className="items">{taints.map(item)}</ul>
        }
      </Loaded>
      {lifting && (
        <Confirm
          title="Lift this taint?"
          action="Lift"
          onConfirm={() => run(lift)}
          onClose={() => setLifting(undefined)}
        >
          <p>
            <Text>{nameOf(sandbox)}</Text> still holds whatever it has read, and the rules for{' '}
            <Code>{lifting.taint}</Code> will no longer keep it from sending that.
          </p>
          <label className="field">
            Reason, for the log
            <input
              required
              maxLength={1000}
              value={lifting.reason}
              onChange={({ target }) => setLifting({ ...lifting, reason: target.value })}
            />
          </label>
        </Confirm>
      )}
    </section>
  );
}
