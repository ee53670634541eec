import type { ReactNode } from 'react';
import type { PolicyInForce } from '../../../broker/policy-tools/in-force.ts';
import { mayCall } from '../lib/access.ts';
import { call, route } from '../lib/api.ts';
import { formatShortTime } from '../lib/format.ts';
import { useAction } from '../lib/hooks.ts';
import { withParams } from '../lib/place.ts';
import { Link } from '../ui/parts.tsx';
import { Problem } from '../ui/states.tsx';
import { Code, Text } from '../ui/text.tsx';
import { WrittenRule } from './rules.tsx';

export function Grants({ grants, onChange }: Pick<PolicyInForce, 'grants'> & { onChange(): void }): ReactNode {
  return (
    <section className="card" aria-label="Grants">
      <header>
        <h2>Grants</h2>
        <span className="muted hint">
          {grants.length === 0 ? 'No sandbox of this policy has one.' : 'Each holds for one sandbox and its branches.'}
        </span>
      </header>
      {grants.length > 0 && (
        <ul className="ruled">
          {grants.map((grant) => (
            <GrantRow key={grant.id} grant={grant} onChange={onChange} />
          ))}
        </ul>
      )}
    </section>
  );
}

function GrantRow({ grant, onChange }: { grant: PolicyInForce['grants'][number]; onChange(): void }): ReactNode {
  const { id, rule, sandbox, actor, reason, expiresAt, fits } = grant;
  const { isBusy, failure, run } = useAction();
  const withdraw = (): void => run(() => call('DELETE', route`/v1/grants/${id}`).finally(onChange));
  return (
    <li>
      <div className="stack tight">
        <WrittenRule written={rule} verdict="allow" label={id} />
        <p className="muted">
          For{' '}
          <Link href={withParams('/sandboxes', { task: sandbox })}>
            <Code>{sandbox}</Code>
          </Link>{' '}
          until {formatShortTime(expiresAt)} UTC, by <Text>{`${actor}: ${reason}`}</Text>
        </p>
        {!fits && <p className="notice warn">This grant no longer fits the policy, and has no effect.</p>}
        <Problem failure={failure} />
      </div>
      {mayCall('DELETE /v1/grants/:id') && (
        <button className="danger" aria-label={`Withdraw ${id}`} aria-disabled={isBusy} onClick={withdraw}>
          Withdraw
        </button>
      )}
    </li>
  );
}
