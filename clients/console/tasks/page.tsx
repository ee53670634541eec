// One sandbox and its branches. What the log has of it outlasts the sandbox, so the page does too.
import { Fragment, type ReactNode } from 'react';
import { mayOpen } from '../lib/access.ts';
import type { Params } from '../lib/place.ts';
import { shownTenant } from '../lib/tenant.ts';
import { type SandboxRef, taskPage, useSandbox } from '../sandboxes/calls.ts';
import { mayOperate } from '../sandboxes/controls.tsx';
import { Link } from '../ui/parts.tsx';
import { Loaded } from '../ui/states.tsx';
import { Prose } from '../ui/text.tsx';
import { Branches } from './branches.tsx';
import { Checkpoints } from './checkpoints.tsx';
import { Diff } from './diff.tsx';
import { TaskHeader } from './header.tsx';
import { Overview } from './overview.tsx';
import { Terminals } from './terminals.tsx';
import { Timeline } from './timeline.tsx';

export function TaskPage({ params }: { params: Params }): ReactNode {
  const asked = { id: params.task ?? '', tenant: params.tenant || shownTenant() };
  const query = useSandbox(asked);
  const absence = query.failure?.code === 'not_found' ? query.failure : undefined;
  const sandbox = absence ? undefined : query.data;
  // The address may hold a name.
  const task: SandboxRef = query.data ?? asked;
  const views = Object.entries({
    Timeline: mayOpen('audit') && <Timeline task={task} params={params} />,
    Branches: <Branches task={task} params={params} />,
    Checkpoints: sandbox && <Checkpoints sandbox={sandbox} />,
    Diff: sandbox && mayOperate() && <Diff sandbox={sandbox} />,
    Terminals: sandbox && mayOperate() && <Terminals sandbox={sandbox} />,
  }).filter(([, view]) => view);
  const wanted = views.find(([title]) => title.toLowerCase() === params.view);
  // The view that is wanted may be one that waits for the sandbox.
  const shown = wanted ?? (params.view && !query.data && !query.failure ? undefined : views[0]);

  return (
    <>
      <TaskHeader task={task} sandbox={sandbox} onChange={query.reload} />
      {absence ? (
        <p className="notice warn" role="status">
          <span>
            <Prose>{absence.message}</Prose> If it was removed, its branches and its entries in the log remain.
          </span>
        </p>
      ) : (
        <Loaded query={query}>{(found) => <Overview key={found.id} sandbox={found} onChange={query.reload} />}</Loaded>
      )}
      <nav className="tabs" aria-label="Views">
        {views.map(([title]) => (
          <Link key={title} href={taskPage(asked, { view: title.toLowerCase() })} aria-current={title === shown?.[0]}>
            {title}
          </Link>
        ))}
      </nav>
      <Fragment key={task.id}>{shown?.[1]}</Fragment>
    </>
  );
}
