import { type ReactNode, useEffect } from 'react';
import type { ApprovalView } from '../../../broker/admin/views.ts';
import { TENANT_NAME } from '../../../core/tenant.ts';
import { useAction } from '../lib/hooks.ts';
import { type Params, replacePlace } from '../lib/place.ts';
import { currentSession } from '../lib/session.ts';
import { useStore } from '../lib/store.ts';
import { chooseTenant, shownTenant } from '../lib/tenant.ts';
import { Link, moveBetweenRows, PageHeader } from '../ui/parts.tsx';
import { Empty, Loaded, Problem } from '../ui/states.tsx';
import { Age, Code, Text } from '../ui/text.tsx';
import { chooseNotifications, wantsNotifications } from './notifications.ts';
import { HeldRequest } from './request.tsx';
import type { WaitingQuery } from './waiting.ts';
import { approvalLink, taskNameOf } from './wording.ts';

/** The address names the request on show, so that no other can slip under a click on Approve. */
export function ApprovalsPage({ query, params }: { query: WaitingQuery; params: Params }): ReactNode {
  const { id, tenant = shownTenant() } = params;
  const session = currentSession();
  const isElsewhere = tenant !== shownTenant();
  const first = query.data?.approvals[0]?.id;
  const { isBusy, failure, run } = useAction();
  const isNotifying = useStore(wantsNotifications);

  useEffect(() => {
    if (id === undefined && first !== undefined) replacePlace(approvalLink(first));
  }, [id, first]);
  // A webhook's link names the tenant. It is taken out of the address, so that the owner can choose another afterwards.
  useEffect(() => {
    if (id === undefined || params.tenant === undefined || !session?.isOwner) return;
    // Any site can link here. A name that no header can hold would fail every call, and hide the way to choose again.
    if (!TENANT_NAME.test(params.tenant)) return;
    replacePlace(approvalLink(id));
    if (isElsewhere) chooseTenant(params.tenant === session.tenant ? '' : params.tenant);
  }, [id, params.tenant, isElsewhere, session]);

  return (
    <>
      <PageHeader title="Approvals" about="Requests that wait for a person. An approval lets one request pass.">
        <label className="check">
          <input
            type="checkbox"
            checked={isNotifying}
            aria-busy={isBusy}
            onChange={({ target: { checked } }) => run(() => chooseNotifications(checked))}
          />
          Notify me of new requests
        </label>
      </PageHeader>
      <Problem failure={failure} />
      {id === undefined ? (
        <Loaded query={query}>
          {() => (
            <section className="card">
              <Empty title="Nothing is waiting">
                A request that matches an `ask` rule appears here, with its headers and body.
              </Empty>
            </section>
          )}
        </Loaded>
      ) : (
        <div className="split with-queue">
          {isElsewhere ? (
            <section className="card">
              <Empty title="This request is another tenant's">{`The link is for \`${tenant}\`, and you are signed in to \`${shownTenant()}\`.`}</Empty>
            </section>
          ) : (
            <HeldRequest key={id} id={id} waiting={query} />
          )}
          <section className="stack queue" aria-label="Waiting">
            <Loaded query={query}>{({ approvals }) => <Queue approvals={approvals} shown={id} />}</Loaded>
          </section>
        </div>
      )}
    </>
  );
}

function Queue({ approvals, shown }: { approvals: readonly ApprovalView[]; shown: string }): ReactNode {
  return (
    <nav className="card choices" aria-label="Waiting requests" onKeyDown={moveBetweenRows}>
      <h2>{approvals.length === 0 ? 'Nothing is waiting' : `Unanswered (${approvals.length})`}</h2>
      {approvals.map((approval) => (
        <Link key={approval.id} data-row href={approvalLink(approval.id)} aria-current={approval.id === shown}>
          <Code>{`${approval.method} ${approval.url.replace(/^https:\/\//, '').slice(0, 200)}`}</Code>
          <small>
            <Text>{taskNameOf(approval)}</Text> · <Age time={approval.createdAt} />
          </small>
          <small className="mono">{approval.id}</small>
        </Link>
      ))}
    </nav>
  );
}
