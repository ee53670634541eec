import { Fragment, type ReactNode } from 'react';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { mayOpen } from '../lib/access.ts';
import { route } from '../lib/api.ts';
import { formatTime } from '../lib/format.ts';
import { useQuery } from '../lib/hooks.ts';
import { currentSession } from '../lib/session.ts';
import { nameOf, type SandboxRef, taskPage } from '../sandboxes/calls.ts';
import { listPage } from '../sandboxes/filters.tsx';
import { Labels } from '../sandboxes/marks.tsx';
import { Facts, Link } from '../ui/parts.tsx';
import { Age, Text } from '../ui/text.tsx';
import { Promote } from './promote.tsx';
import { Taints } from './taints.tsx';
import { Tokens } from './tokens.tsx';

/** Each ancestor that is shown costs a call. */
const MAX_ANCESTORS = 5;

export function Overview({ sandbox, onChange }: { sandbox: SandboxView; onChange(): void }): ReactNode {
  const { id, labels, subject, owner, createdAt, lastUsedAt, expiresAt, notice, revoked } = sandbox;
  return (
    <>
      {revoked !== null && (
        <p className="notice bad">
          <Text>{`Revoked, so it reaches nothing: ${revoked}`}</Text>
        </p>
      )}
      {notice && (
        <p className="notice warn">
          <Text>{notice}</Text>
        </p>
      )}
      <Promote sandbox={sandbox} onChange={onChange} />
      <div className="columns">
        <section className="card padded" aria-label="About">
          <h2>About</h2>
          <Facts>
            {{
              Id: id,
              Labels: Object.keys(labels).length > 0 && (
                <Labels labels={labels} linkTo={(label) => listPage({ label })} />
              ),
              Subject: subject && (
                <Link href={listPage({ subject })}>
                  <Text>{subject}</Text>
                </Link>
              ),
              Lineage: sandbox.ancestors.length > 0 && <Lineage sandbox={sandbox} />,
              Policy: sandbox.policy,
              Created: (
                <>
                  <Age time={createdAt} /> by <Text>{owner}</Text>
                </>
              ),
              'Last used': lastUsedAt && <Age time={lastUsedAt} />,
              Expires: expiresAt && `${formatTime(expiresAt)} UTC`,
            }}
          </Facts>
        </section>
        <Taints sandbox={sandbox} onChange={onChange} />
        {mayOpen('audit') && <Tokens task={sandbox} />}
      </div>
    </>
  );
}

function Lineage({ sandbox }: { sandbox: SandboxView }): ReactNode {
  const { ancestors, tenant } = sandbox;
  return (
    <>
      {ancestors.length > MAX_ANCESTORS && `${ancestors.length - MAX_ANCESTORS} more › `}
      {ancestors.slice(-MAX_ANCESTORS).map((id) => (
        <Fragment key={id}>
          <Ancestor id={id} tenant={tenant} /> ›{' '}
        </Fragment>
      ))}
      <Text>{nameOf(sandbox)}</Text>
    </>
  );
}

function Ancestor({ id, tenant }: SandboxRef): ReactNode {
  const { data, failure } = useQuery<SandboxView>(route`/v1/sandboxes/${id}`, { tenant, everyMs: 10_000 });
  // The daemon answers alike for a sandbox that is gone and for one beyond an operator's reach.
  const absence = currentSession()?.role === 'operator' ? ' (removed or hidden)' : ' (removed)';
  return (
    <Link className="underlined" href={taskPage({ id, tenant }, { view: 'branches' })}>
      <Text>{data?.name ?? id}</Text>
      {failure?.code === 'not_found' && absence}
    </Link>
  );
}
