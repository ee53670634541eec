import { type ReactNode, useEffect, useRef, useState } from 'react';
import type { ApprovalView } from '../../../broker/admin/views.ts';
import { formatTimeUntil } from '../../../core/duration.ts';
import { printable } from '../../../core/text.ts';
import { mayOpen } from '../lib/access.ts';
import { route } from '../lib/api.ts';
import { formatTime, plural } from '../lib/format.ts';
import { useQuery } from '../lib/hooks.ts';
import { withParams } from '../lib/place.ts';
import { Badge, Facts, Link } from '../ui/parts.tsx';
import { Empty, Loaded } from '../ui/states.tsx';
import { Block, Code, Text } from '../ui/text.tsx';
import { Answer } from './answer.tsx';
import type { WaitingQuery } from './waiting.ts';
import { STATES } from './wording.ts';

export function HeldRequest({ id, waiting }: { id: string; waiting: WaitingQuery }): ReactNode {
  const query = useQuery<ApprovalView>(route`/v1/approvals/${id}`, { everyMs: 1500 });
  const [answered, setAnswered] = useState<ApprovalView>();
  const card = useRef<HTMLElement>(null);
  // On a phone the list is below the request, which would otherwise change out of sight.
  useEffect(() => {
    scrollTo(0, 0);
    if (document.activeElement?.closest('main a') ?? document.activeElement === document.body)
      card.current?.focus({ preventScroll: true });
  }, []);
  const settle = (reply: ApprovalView | undefined): void => {
    if (reply) setAnswered(reply);
    query.reload();
    waiting.reload();
  };

  return (
    <section ref={card} className="card padded held" aria-label="Held request" tabIndex={-1}>
      {query.failure?.code === 'not_found' ? (
        <Empty title="There is no such request">
          {`\`${id}\` is not known here. A request is forgotten an hour after its end. The audit log keeps each answer.`}
        </Empty>
      ) : (
        <Loaded query={query}>
          {(read) => {
            // No request becomes pending again, so the reply to an answer is newer than a read that says so.
            const approval = (read.state === 'pending' && answered) || read;
            const others = waiting.failure ? [] : (waiting.data?.approvals.filter((each) => each.id !== id) ?? []);
            return (
              <>
                <Summary approval={approval} />
                <Contents approval={approval} />
                <Answer approval={approval} readAt={query.askedAt} others={others} onSettled={settle} />
              </>
            );
          }}
        </Loaded>
      )}
    </section>
  );
}

function Summary({ approval }: { approval: ApprovalView }): ReactNode {
  const { id, state, method, url, sandbox, task, operations, rule, reason, secret, createdAt } = approval;
  const named = <Code>{task?.name ? `${task.name} (${sandbox})` : sandbox}</Code>;
  return (
    <>
      <div className="row wraps">
        <Badge tone={STATES[state].tone}>{STATES[state].name}</Badge>
        <Code>{id}</Code>
        {state === 'pending' && <span className="muted hint">{formatTimeUntil(approval.expiresAt)} left</span>}
      </div>
      <h2 className="request-line" tabIndex={0}>
        <Code>{`${method} ${url}`}</Code>
      </h2>
      <Facts>
        {{
          Task:
            task && mayOpen('sandboxes') ? (
              <Link href={withParams('/sandboxes', { task: sandbox })}>{named}</Link>
            ) : (
              named
            ),
          Taints: <Taints task={task} />,
          Operations: operations.join(', '),
          [approval.isHeldWrite ? 'Allowed by' : 'Held by']: rule,
          Why: reason && <Text>{reason}</Text>,
          'Secret to add': secret ?? <>None</>,
          Asked: <time dateTime={createdAt}>{formatTime(createdAt)} UTC</time>,
        }}
      </Facts>
    </>
  );
}

function Taints({ task }: Pick<ApprovalView, 'task'>): ReactNode {
  if (!task) return 'Not known: it is a workload, or a sandbox that was removed';
  if (task.taints.length === 0) return 'None';
  return (
    <span className="row wraps">
      {task.taints.map((taint) => (
        <Badge key={taint} tone="warn">
          {taint}
        </Badge>
      ))}
    </span>
  );
}

function Contents({
  approval: { state, url, headers, body, isBodyCut, hasPack },
}: {
  approval: ApprovalView;
}): ReactNode {
  if (state !== 'pending' && headers.length === 0 && !body && !url.includes('?'))
    return <p className="muted">Any query, headers and body that it had are no longer kept.</p>;
  return (
    <>
      <h3>Headers</h3>
      {headers.length > 0 ? (
        <Block label="Headers">{headers.map(([name, value]) => printable(`${name}: ${value}`)).join('\n')}</Block>
      ) : (
        <p className="muted">The request has none to show.</p>
      )}
      <h3>
        {hasPack === undefined ? 'Body' : 'Refs'}{' '}
        {body && (
          <small>
            {plural(body.split('\n').length, 'line')}, {plural([...body].length, 'character')}
          </small>
        )}
      </h3>
      {/* The body is shown as sent, since formatting could change its apparent meaning. */}
      {body ? <Block label="Body">{body}</Block> : <p className="muted">The request has no body.</p>}
      {hasPack && <p className="notice warn">A pack with the commits of these refs follows. It is not shown.</p>}
      {isBodyCut && <p className="notice warn">Only the start of the body is shown. An approval covers all of it.</p>}
      {body.includes('\ufffd') && <p className="notice warn">Bytes that are not text are shown as {'\ufffd'}.</p>}
    </>
  );
}
